"""MMA (Yang et al., CVPR 2024): a narrow branch beside the upper blocks, whose middle layer the two towers share."""

import dataclasses
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.towers.tuning import Tower, Tuning
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.dense import Dense
from decoop.training.depths import TOWERS, check_towers
from decoop.training.gradients import Batch
from decoop.training.method import Method, MethodOptions, Scorer, without_detector
from decoop.training.recipe import COOP_RECIPE
from decoop.util.fields import tensors_in


class MMA(Method, Tuning):
    down: dict[Tower, list[Dense]]  # a layer for each block that has a branch
    shared: list[Dense]
    up: dict[Tower, list[Dense]]
    first_block: int
    scale: float
    template: str

    recipe = dataclasses.replace(
        COOP_RECIPE,
        epochs=5,
        batch_size=16,
        lr=0.0015,
        warmup_epochs=0,
        transforms=("random_resized_crop", "random_flip", "normalize"),
    )
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {"imagenet": {"batch_size": 128}}

    class Options(MethodOptions):
        text_ctx_init: str = "a photo of a"  # the words before the class name, which are not learned
        adapter_start: PositiveInt = 5  # the first and the last block with a branch, counted from 1
        adapter_end: PositiveInt = 12
        adapter_dim: PositiveInt = 32
        adapter_scale: PositiveFloat = 0.001

        def template(self) -> str:
            return self.text_ctx_init + " {}."

        def check(self, data: TrainingData) -> None:
            check_towers(data, "ADAPTER_END", self.adapter_end)
            if self.adapter_start > self.adapter_end:
                raise DecoopError(f"ADAPTER_START is {self.adapter_start}, after ADAPTER_END, {self.adapter_end}.")
            data.clip.check_names(self.template(), data.classes.names)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        clip, rng, narrow = data.clip, data.rng("branches"), options.adapter_dim
        blocks = range(options.adapter_start - 1, options.adapter_end)

        def layers(inputs: int, outputs: int) -> list[Dense]:
            """He's initialisation, by the number of outputs."""
            weights = ((2 / outputs) ** 0.5 * torch.randn(outputs, inputs, generator=rng) for _ in blocks)
            return [Dense(weight.to(clip.device), torch.zeros(outputs, device=clip.device)) for weight in weights]

        down = {tower: layers(clip.width(tower), narrow) for tower in TOWERS}
        up = {tower: layers(narrow, clip.width(tower)) for tower in TOWERS}
        model = cls(down, layers(narrow, narrow), up, blocks.start, options.adapter_scale, options.template())
        tuned, parameters = clip.tuned(model), tensors_in(model)
        texts = tuned.name_encoder(model.template, data.classes.base)

        def step(batch: Batch) -> tuple[Tensor, list[Tensor]]:
            """The scale shrinks the branches' outputs but not their gradients, or they would learn almost nothing."""
            loss = F.cross_entropy(clip.logit_scale * tuned.encode_images(batch.pixels) @ texts().T, batch.labels)
            return loss, [gradient / model.scale for gradient in torch.autograd.grad(loss, parameters)]

        data.minimise("branches", step, parameters, pixels=True, replayable=True, model=model)
        return model

    def branch_beside(self, tower: Tower, block: int, x: Tensor, normed: Tensor) -> Tensor | None:
        if not 0 <= (number := block - self.first_block) < len(self.shared):
            return None
        narrow = self.shared[number](self.down[tower][number](normed).relu()).relu()
        return self.scale * self.up[tower][number](narrow)

    def name_features(self, clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
        return clip.encode_names(self.template, names)

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        weights = clip.logit_scale * clip.encode_names(self.template, classes.names).T
        return lambda features: without_detector(features @ weights, len(classes.base))
