"""How a stage is optimised: Dassl's optimisers and schedules, and those of the papers."""

import math
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from decoop.backbone.embedding.augmentation import View

Beta = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(gt=0, le=1)]
# The first four are Dassl's. The half-period of cosine_per_batch is `epochs` steps.
Schedule = Literal["constant", "single_step", "multi_step", "cosine", "cosine_over_steps", "cosine_per_batch"]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Recipe:
    """Each field is a config key, named as in Dassl: see `RECIPE_KEYS`."""

    epochs: PositiveInt
    batch_size: PositiveInt
    lr: PositiveFloat
    optimizer: Literal["sgd", "adam", "amsgrad", "adamw"] = "sgd"
    momentum: NonNegativeFloat = 0.0
    nesterov: bool = False
    weight_decay: NonNegativeFloat = 0.0
    beta1: Beta = 0.9
    beta2: Beta = 0.999
    eps: PositiveFloat = 1e-8
    schedule: Schedule = "constant"
    milestones: Annotated[tuple[int, ...], Field(min_length=1)] = (-1,)
    gamma: NonNegativeFloat = 0.1
    warmup_epochs: int = 0
    warmup_type: Literal["linear", "constant"] = "linear"
    warmup_constant_lr: NonNegativeFloat = 1e-5
    warmup_min_lr: NonNegativeFloat = 1e-5
    drop_last: bool = False
    transforms: tuple[Literal["random_resized_crop", "random_flip", "normalize"], ...] = ("normalize",)
    crop_scale: tuple[Share, Share] = (0.08, 1.0)  # of the image's area
    cached_views: NonNegativeInt = 0  # 0 encodes a fresh view in every epoch; N cycles through N cached ones

    AUGMENTATION: ClassVar = ("transforms", "crop_scale", "cached_views")

    def __post_init__(self) -> None:
        if self.nesterov and not self.momentum:
            raise ValueError("Nesterov's method needs a momentum above 0")
        if "normalize" not in self.transforms:
            raise ValueError("the transforms must include normalize")
        if self.cached_views and not self.augments:
            raise ValueError("cached views need random_resized_crop or random_flip among the transforms")
        if self.crop_scale[0] > self.crop_scale[1]:
            raise ValueError("the crop's scale takes the smaller share first")

    @property
    def augments(self) -> bool:
        return set(self.transforms) != {"normalize"}

    def view(self, seed: int, epoch: int) -> View | None:
        """That epoch's random crops and flips."""
        if not self.augments:
            return None
        number = epoch % self.cached_views if self.cached_views else epoch
        crop_scale = self.crop_scale if "random_resized_crop" in self.transforms else None
        return View(f"{seed} {number}", crop_scale, "random_flip" in self.transforms)

    def steps_per_epoch(self, images: int) -> int:
        if self.drop_last:  # as in Dassl, an only batch is kept however short
            return max(1, images // self.batch_size)
        return math.ceil(images / self.batch_size)

    def rate(self, step: int, steps_per_epoch: int) -> float:
        """A function of the step alone, so that a resumed run has no scheduler to restore."""
        epoch = step // steps_per_epoch
        if epoch < self.warmup_epochs:
            if self.warmup_type == "constant":
                return self.warmup_constant_lr
            return self.lr * epoch / self.warmup_epochs if epoch else self.warmup_min_lr
        # As in Dassl, the schedule starts from its beginning when the warm-up ends, and -1 epochs are none.
        step -= max(0, self.warmup_epochs) * steps_per_epoch
        epoch = step // steps_per_epoch
        match self.schedule:
            case "constant":
                return self.lr
            case "single_step":
                period = self.milestones[-1]
                return self.lr * self.gamma ** (epoch // period if period > 0 else 0)
            case "multi_step":
                return self.lr * self.gamma ** sum(0 <= milestone <= epoch for milestone in self.milestones)
        elapsed = {
            "cosine": epoch,
            "cosine_over_steps": step / steps_per_epoch,
            # DeCoOp's authors step an epoch schedule after every batch, so the rate falls and rises again.
            "cosine_per_batch": step,
        }[self.schedule]
        return self.lr * (1 + math.cos(math.pi * elapsed / self.epochs)) / 2


# CoOp's published config, with Dassl's values for what it leaves unsaid and without augmentation. Later papers vary it.
COOP_RECIPE = Recipe(
    epochs=200,
    batch_size=32,
    lr=0.002,
    momentum=0.9,
    weight_decay=5e-4,
    schedule="cosine",
    warmup_epochs=1,
    warmup_type="constant",
    drop_last=True,
)
