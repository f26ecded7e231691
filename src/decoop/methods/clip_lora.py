"""CLIP-LoRA (Zanella and Ben Ayed, CVPR Workshops 2024): low-rank terms on every block's queries, keys and values."""

import dataclasses
import math
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.towers.tuning import Layer, Tower, Tuning
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.depths import TOWERS, check_towers
from decoop.training.gradients import Batch
from decoop.training.method import Method, MethodOptions, Scorer, without_detector
from decoop.training.recipe import Recipe
from decoop.util.fields import tensors_in

TEMPLATE = "a photo of a {}."  # the authors use it on every dataset


class CLIPLoRA(Method, Tuning):
    down: dict[Tower, Tensor]  # [blocks, 3, width, rank]; the three are the query's, the key's and the value's
    up: dict[Tower, Tensor]  # [blocks, 3, rank, width]
    scale: float
    dropout: float

    # N_ITERS sets the length of training, and the epochs only limit it. These are enough for two classes.
    recipe = Recipe(
        epochs=8000,
        batch_size=32,
        optimizer="adamw",
        lr=2e-4,
        weight_decay=0.01,
        schedule="cosine_over_steps",
        transforms=("random_resized_crop", "random_flip", "normalize"),
    )

    class Options(MethodOptions):
        r: PositiveInt = 2  # the rank
        alpha: PositiveFloat = 1.0  # a term is scaled by ALPHA / sqrt(R)
        dropout_rate: float = Field(0.25, ge=0, lt=1)  # of a term's input
        n_iters: PositiveInt = 500  # steps for each shot that a class has, rounded up to whole epochs

        def check(self, data: TrainingData) -> None:
            check_towers(data)
            data.clip.check_names(TEMPLATE, data.classes.names)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        assert data.recipe
        clip, rng, images = data.clip, data.rng("terms"), len(data.shots.labels)
        model = cls({}, {}, options.alpha / options.r**0.5, options.dropout_rate)
        for tower in TOWERS:
            depth, width = clip.depth(tower), clip.width(tower)
            uniform = 2 * torch.rand(depth, 3, width, options.r, generator=rng) - 1
            model.down[tower] = uniform.to(clip.device) / width**0.5
            model.up[tower] = torch.zeros(depth, 3, options.r, width, device=clip.device)
        tuned = clip.tuned(model)
        texts = tuned.name_encoder(TEMPLATE, data.classes.base)

        def loss(batch: Batch) -> Tensor:
            return F.cross_entropy(clip.logit_scale * tuned.encode_images(batch.pixels) @ texts().T, batch.labels)

        steps = options.n_iters * images / len(data.classes.base)
        epochs = min(data.recipe.epochs, math.ceil(steps / data.recipe.steps_per_epoch(images)))
        recipe = dataclasses.replace(data.recipe, epochs=epochs)
        data.minimise("terms", loss, tensors_in(model), recipe, pixels=True, replayable=True, model=model)
        return model

    def linear_term(self, tower: Tower, block: int, layer: Layer, x: Tensor) -> Tensor | None:
        if layer != "qkv":
            return None
        inputs = F.dropout(x.flatten(0, -2).expand(3, -1, -1), self.dropout, training=torch.is_grad_enabled())
        narrow = self.scale * (inputs @ self.down[tower][block])  # [3, tokens, rank]
        return narrow.transpose(0, 1).reshape(*x.shape[:-1], -1) @ torch.block_diag(*self.up[tower][block])

    def name_features(self, clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
        return clip.encode_names(TEMPLATE, names)

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        weights = clip.logit_scale * clip.encode_names(TEMPLATE, classes.names).T
        return lambda features: without_detector(features @ weights, len(classes.base))
