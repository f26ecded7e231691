"""MaPLe (Khattak et al., CVPR 2023): learned tokens in the first blocks of both towers.

Each block has text tokens of its own, and a linear map that makes its image tokens from them.
"""

import dataclasses
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.towers.tuning import Tokens, Tower, Tuning
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.dense import Dense
from decoop.training.depths import check_towers
from decoop.training.gradients import Batch
from decoop.training.method import Method, MethodOptions, Scorer, without_detector
from decoop.training.prompts import ContextOptions, Prompts
from decoop.training.recipe import COOP_RECIPE
from decoop.util.fields import tensors_in


class MaPLe(Method, Tuning):
    text_tokens: list[Tensor]  # [length, width] for each block; the first block's are the context
    maps: list[Dense]  # for each block
    template: str  # the words that follow the context

    recipe = dataclasses.replace(
        COOP_RECIPE, epochs=5, batch_size=4, lr=0.0035, transforms=("random_resized_crop", "random_flip", "normalize")
    )

    class Options(MethodOptions):
        n_ctx: PositiveInt = 2
        ctx_init: str = "a photo of a"  # its first N_CTX words are learned, and the others stay
        prompt_depth: PositiveInt = 9

        def prompt(self) -> tuple[ContextOptions, str]:
            words = self.ctx_init.replace("_", " ").split()
            context = ContextOptions(n_ctx=self.n_ctx, ctx_init=" ".join(words[: self.n_ctx]))
            return context, " ".join([*words[self.n_ctx :], "{}."])

        def check(self, data: TrainingData) -> None:
            check_towers(data, "PROMPT_DEPTH", self.prompt_depth)
            context, template = self.prompt()
            context.check(data)
            data.clip.check_names("x " * self.n_ctx + template, data.classes.names)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        clip, rng, (context, template) = data.clip, data.rng("tokens"), options.prompt()
        first = context.start(clip, rng)[0]
        deeper = [
            0.02 * torch.randn(first.shape, generator=rng).to(clip.device) for _ in range(1, options.prompt_depth)
        ]
        # The deeper blocks' maps start alike, since each has a generator with the same seed.
        rngs = [rng, *(data.rng("deeper maps") for _ in deeper)]
        maps = [Dense.uniform(clip.width("text"), clip.width("image"), own, clip.device) for own in rngs]
        model = cls([first, *deeper], maps, template)
        tuned = clip.tuned(model)
        prompts = Prompts(tuned, data.classes.base, len(first), template=template)

        def loss(batch: Batch) -> Tensor:
            return F.cross_entropy(tuned.encode_images(batch.pixels) @ prompts.weights(first[None])[0], batch.labels)

        data.minimise("prompts", loss, tensors_in(model), pixels=True, replayable=True, model=model)
        return model

    def tokens_before(self, tower: Tower, block: int) -> Tokens | None:
        if block >= len(self.maps) or (tower, block) == ("text", 0):  # the context enters in place of words
            return None
        text = self.text_tokens[block]
        return Tokens(text if tower == "text" else self.maps[block](text))

    def name_features(self, clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
        context = self.text_tokens[0]
        return Prompts(clip, names, len(context), template=self.template)(context[None])[0]

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        weights = clip.logit_scale * self.name_features(clip, self.template, classes.names).T
        return lambda features: without_detector(features @ weights, len(classes.base))
