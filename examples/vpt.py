"""VPT, deep (Jia et al., ECCV 2022), as MaPLe's authors run it on CLIP: each block of the image tower gets new tokens.

decoop train --trainer examples/vpt.py:VPT --dataset demo --backbone ViT-B/32
"""

from dataclasses import replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from decoop.api import (
    COOP_RECIPE,
    Backbone,
    Batch,
    Classes,
    Field,
    Method,
    MethodOptions,
    Scorer,
    Tokens,
    Tower,
    TrainingData,
    Tuning,
    without_detector,
)

CROP_AND_FLIP = ("random_resized_crop", "random_flip", "normalize")


class VPT(Method, Tuning):  # as a tuning, it is what the test images go through
    tokens: Tensor  # [blocks, count, width]
    template: str

    recipe = replace(COOP_RECIPE, epochs=5, batch_size=4, lr=0.0025, transforms=CROP_AND_FLIP)
    uses_template = True
    any_backbone = True

    class Options(MethodOptions):
        n_ctx: int = Field(8, ge=1)  # tokens for each block

    def tokens_before(self, tower: Tower, block: int) -> Tokens | None:
        return Tokens(self.tokens[block]) if tower == "image" else None

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        clip = data.clip
        shape = clip.depth("image"), options.n_ctx, clip.width("image")
        model = cls(0.02 * torch.randn(shape, generator=data.rng("tokens")).to(clip.device), data.template)
        tuned = clip.tuned(model)
        texts = clip.logit_scale * clip.encode_names(data.template, data.classes.base).T  # [dim, base]

        def loss(batch: Batch) -> Tensor:
            return F.cross_entropy(tuned.encode_images(batch.pixels) @ texts, batch.labels)

        data.minimise("tokens", loss, [model.tokens], pixels=True, replayable=True, model=model)
        return model

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        texts = clip.logit_scale * clip.encode_names(self.template, classes.names).T
        return lambda features: without_detector(features @ texts, len(classes.base))
