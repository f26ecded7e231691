"""Skip Tuning (Wu et al., CVPR 2025): the upper blocks of both towers are tuned whole.

A batch holds images of one class, and its loss skips most of the classes that they are least like.
"""

import dataclasses
import math
from functools import partial
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.towers.tuning import Tower, Tuning
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.depths import TOWERS, check_towers
from decoop.training.gradients import Batch
from decoop.training.method import Method, MethodOptions, Scorer, without_detector
from decoop.training.optimizers import Group
from decoop.training.recipe import COOP_RECIPE

TOP_WEIGHTS = ("visual.ln_post", "visual.proj", "ln_final", "text_projection")


class SkipTuning(Method, Tuning):
    own: dict[str, Tensor]  # the upper blocks, the last norms and the projections
    template: str

    uses_template = True
    recipe = dataclasses.replace(
        COOP_RECIPE,
        epochs=20,
        batch_size=4,
        lr=2e-5,
        warmup_constant_lr=1e-6,
        transforms=("random_resized_crop", "random_flip", "normalize"),
    )
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "caltech101": {"template": "itap of a {}."},
        "dtd": {"template": "itap of a {}."},
        "fgvc_aircraft": {"template": "a bright photo of a {}, a type of aircraft."},
        "food101": {"template": "a photo of the nice {}.", "epochs": 5},
        "imagenet": {"epochs": 5},
        "oxford_flowers": {"template": "a close-up photo of a {}."},
        "oxford_pets": {"template": "a bad photo of a {}, a type of pet."},
        "stanford_cars": {"template": "a photo of the {}, a type of car."},
        "sun397": {"epochs": 5},
        "ucf101": {"template": "a photo of a {}, a type of sport."},
    }

    class Options(MethodOptions):
        start_layer: NonNegativeInt = 6  # how many blocks stay frozen
        image_lr: PositiveFloat = 5e-6  # OPTIM.LR is the text tower's
        top_ratio: float = Field(0.5, gt=0, le=1)  # the share of the classes that is never skipped; 1 skips none
        max_top: PositiveInt = 50  # a limit on their number
        lambda_: PositiveFloat = 0.3  # the larger, the more of the others are kept

        def check(self, data: TrainingData) -> None:
            check_towers(data, "START_LAYER", self.start_layer + 1)
            super().check(data)

        def kept_ranks(self, classes: int, rng: torch.Generator) -> Tensor:
            """A mask [classes]. Below the top ranks, the chance to be kept falls exponentially from 1 to 0."""
            top = classes if self.top_ratio == 1 else min(math.ceil(self.top_ratio * classes), self.max_top)
            falling, last = (-torch.linspace(0, 5, classes - top) / self.lambda_).exp(), math.exp(-5 / self.lambda_)
            return torch.rand(classes, generator=rng) < F.pad((falling - last) / (1 - last), (top, 0), value=1)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        assert data.recipe
        clip, names = data.clip, data.classes.base
        image, text = (upper_weights(clip, tower, options.start_layer) for tower in TOWERS)
        model = cls(image | text, data.template)
        tuned, frozen_texts = clip.tuned(model), clip.encode_names(data.template, names)
        texts = tuned.name_encoder(data.template, names)
        kept_ranks = options.kept_ranks(len(names), data.rng("ranks")).to(clip.device)  # drawn once for all steps

        def loss(batch: Batch) -> Tensor:
            images = tuned.encode_images(batch.pixels)
            likeness = (images.detach() @ frozen_texts.T).amax(dim=0).index_fill(0, batch.labels, torch.inf)
            kept = kept_ranks[likeness.argsort(descending=True).argsort()].index_fill(0, batch.labels, True)
            return F.cross_entropy((clip.logit_scale * images @ texts().T).where(kept, -torch.inf), batch.labels)

        parameters = [Group(image.values(), lr=options.image_lr), Group(text.values())]
        order = partial(order_by_class, data.shots.labels.cpu(), data.recipe.batch_size)
        data.minimise("blocks", loss, parameters, pixels=True, replayable=True, order=order, model=model)
        return model

    def own_weights(self) -> dict[str, Tensor]:
        return self.own

    def name_features(self, clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
        return clip.encode_names(self.template, names)

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        weights = clip.logit_scale * clip.encode_names(self.template, classes.names).T
        return lambda features: without_detector(features @ weights, len(classes.base))


def upper_weights(clip: Backbone, tower: Tower, first_block: int) -> dict[str, Tensor]:
    top = {name: weight for name, weight in clip.copy_weights(tower).items() if name.startswith(TOP_WEIGHTS)}
    return clip.copy_weights(tower, range(first_block, clip.depth(tower))) | top


def order_by_class(labels: Tensor, batch_size: int, rng: torch.Generator) -> Tensor:
    """The shots as batches of one class each, in random order. Those that fill no such batch come last, mixed."""
    shuffled = torch.randperm(len(labels), generator=rng)
    classes = shuffled[labels[shuffled].argsort(stable=True)].split(labels.bincount().tolist())
    batches = torch.cat([rows[len(rows) % batch_size :] for rows in classes]).view(-1, batch_size)
    whole = batches[torch.randperm(len(batches), generator=rng)].flatten()
    return torch.cat([whole, shuffled[~torch.isin(shuffled, whole)]])
