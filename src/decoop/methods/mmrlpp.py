"""MMRL++ (Guo and Gu, 2025): tokens from one learned space join the upper blocks of both towers.

An image has two features: the class token's, and that of the learned tokens. Among base classes their logits are
mixed, and among new ones the first stands alone. The authors are told an image's group; here the first picks it.
"""

import dataclasses
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.towers.tuning import Tokens, Top, Tower, Tuning
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.dense import Dense
from decoop.training.depths import TOWERS, check_towers
from decoop.training.gradients import Batch
from decoop.training.groups import joined
from decoop.training.method import Method, MethodOptions, Prediction, Scorer, without_detector
from decoop.training.recipe import COOP_RECIPE
from decoop.util.fields import tensors_in


@dataclasses.dataclass(frozen=True)
class Aligner:
    """Maps the learned space into one tower. Each block adds a low-rank term and a bias to one shared weight."""

    weight: Tensor  # [width, space]
    down: Tensor  # [blocks, rank, space]
    up: Tensor  # [blocks, width, rank]
    bias: Tensor  # [blocks, width]

    def __call__(self, x: Tensor, number: int) -> Tensor:
        return F.linear(x, self.weight, self.bias[number]) + x @ self.down[number].T @ self.up[number].T


class MMRLpp(Method, Tuning):
    space: Tensor  # [tokens, space]
    aligners: dict[Tower, Aligner]
    down: Tensor  # [width, rank] and [rank, dim]: what the second feature's projection has beyond CLIP's
    up: Tensor
    blocks: tuple[int, ...]
    alpha: float
    beta: float
    template: str

    uses_template = True
    recipe = dataclasses.replace(
        COOP_RECIPE,
        epochs=10,
        batch_size=4,
        optimizer="adamw",
        lr=0.001,
        transforms=("random_resized_crop", "random_flip", "normalize"),
        crop_scale=(0.5, 1.0),
    )
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "caltech101": {"beta": 0.6, "reg_weight": 3.0},
        "dtd": {"reg_weight": 7.0},
        "eurosat": {"beta": 0.2, "reg_weight": 0.01},
        "fgvc_aircraft": {"reg_weight": 2.0},
        "food101": {"beta": 0.1},
        "imagenet": {"reg_weight": 0.2, "epochs": 5, "batch_size": 32},
        "oxford_flowers": {"beta": 0.4, "reg_weight": 7.0},
        "oxford_pets": {"beta": 0.7, "reg_weight": 0.01},
        "stanford_cars": {"beta": 0.7, "reg_weight": 6.0},
        "sun397": {"beta": 0.5, "reg_weight": 3.0},
        "ucf101": {"reg_weight": 3.0},
    }

    class Options(MethodOptions):
        alpha: float = Field(0.7, ge=0, le=1)  # the first feature's share, in the loss and in the mixed logits
        beta: float = Field(0.9, ge=0, le=1)  # the share of a block's own tokens; the rest comes from the block below
        reg_weight: NonNegativeFloat = 1.0  # of the distances from the frozen features
        n_rep_tokens: PositiveInt = 5
        rep_layers: tuple[PositiveInt, ...] = Field(tuple(range(6, 13)), min_length=1)  # blocks, counted from 1
        rep_dim: PositiveInt = 512
        res_lora_dim: PositiveInt = 4
        proj_lora_dim: PositiveInt = 64

        def check(self, data: TrainingData) -> None:
            check_towers(data, "REP_LAYERS", max(self.rep_layers))
            super().check(data)

    @classmethod
    def title(cls, options: Options) -> str:
        return "MMRL++"

    @classmethod
    def start(cls, data: TrainingData, options: Options) -> Self:
        clip, rng, blocks = data.clip, data.rng("space"), tuple(sorted({layer - 1 for layer in options.rep_layers}))
        space = 0.02 * torch.randn(options.n_rep_tokens, options.rep_dim, generator=rng).to(clip.device)
        aligners, count, rank = {}, len(blocks), options.res_lora_dim
        for tower in TOWERS:
            shared = Dense.uniform(options.rep_dim, clip.width(tower), rng, clip.device)
            up = torch.stack([Dense.uniform(rank, clip.width(tower), rng, clip.device).weight for _ in blocks])
            down = space.new_zeros(count, rank, options.rep_dim)
            aligners[tower] = Aligner(shared.weight, down, up, shared.bias.repeat(count, 1))
        down = Dense.uniform(options.proj_lora_dim, clip.width("image"), rng, clip.device).weight
        up = space.new_zeros(options.proj_lora_dim, clip.dim)
        return cls(space, aligners, down, up, blocks, options.alpha, options.beta, data.template)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        clip, names, model = data.clip, data.classes.base, cls.start(data, options)
        tuned, frozen_texts = clip.tuned(model), clip.encode_names(data.template, names)
        encode_texts = tuned.name_encoder(data.template, names)

        def loss(batch: Batch) -> dict[str, Tensor]:
            images, texts = tuned.encode_images(batch.pixels), encode_texts()  # [batch, 2, dim], [base, dim]
            first, second = (clip.logit_scale * images @ texts.T).unbind(1)
            return {
                "class token": model.alpha * F.cross_entropy(first, batch.labels),
                "learned tokens": (1 - model.alpha) * F.cross_entropy(second, batch.labels),
                "image": options.reg_weight * (1 - (images[:, 0] * clip.encode_images(batch.pixels)).sum(1).mean()),
                "text": options.reg_weight * (1 - (texts * frozen_texts).sum(1).mean()),
            }

        data.minimise("tokens", loss, tensors_in(model), pixels=True, replayable=True, model=model)
        return model

    def tokens_before(self, tower: Tower, block: int) -> Tokens | None:
        if block not in self.blocks:
            return None
        values = self.aligners[tower](self.space, self.blocks.index(block))
        return Tokens(values, insert=True) if block == self.blocks[0] else Tokens(self.beta * values, 1 - self.beta)

    def image_features(self, top: Top) -> Tensor:
        return torch.stack([top.feature, top.token_feature + top.tokens.mean(dim=1) @ self.down @ self.up], dim=1)

    def name_features(self, clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
        return clip.encode_names(self.template, names)

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        weights, num_base = clip.logit_scale * clip.encode_names(self.template, classes.names).T, len(classes.base)

        def score(features: Tensor) -> Prediction:
            base, new = (features[:, 0] @ weights).tensor_split([num_base], dim=1)
            mixed = self.alpha * base + (1 - self.alpha) * features[:, 1] @ weights[:, :num_base]
            if classes.base and classes.new:
                return without_detector(joined(mixed, new, base.amax(dim=1) - new.amax(dim=1)), num_base)
            return without_detector(mixed if classes.base else new, num_base)

        return score
