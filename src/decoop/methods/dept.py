"""DePt (Zhou et al., ICML 2024): a tuned model answers for base images, and zero-shot CLIP for the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.inputs.classes import Classes
from decoop.methods.zeroshot import ZeroShot
from decoop.training.data import PLAIN_TEMPLATE
from decoop.training.method import Method, MethodOptions, Pass, Prediction, Scorer, scorer_of
from decoop.training.vectors import Vectors, first

ZERO_SHOT = ZeroShot((PLAIN_TEMPLATE,))
# How a group's zero-shot log-probabilities become that group's evidence.
DETECTORS = {"max": torch.amax, "sum": torch.logsumexp}


class DePt(Method):
    """It learns nothing itself, so it can also go around a model that exists."""

    tuned: Method
    detector: str

    learns = False

    class Options(MethodOptions):
        tuned: str = "CoOp"
        detector: Literal["max", "sum"] = "max"  # compare the two groups' best probabilities, or their totals

    @classmethod
    def title_around(cls, tuned: str, options: Options) -> str:
        unusual = [detail for detail in (tuned, options.detector) if detail not in ("CoOp", "max")]
        return f"DePt ({', '.join(unusual)})" if unusual else "DePt"

    @property
    def needs_whole_batch(self) -> bool:
        return self.tuned.needs_whole_batch

    def image_passes(self, clip: Backbone) -> list[Pass]:
        return Vectors(clip, self.tuned.image_passes(clip)).passes

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        return self.router(scorer_of(self.tuned, clip, classes), clip, classes)

    def router(self, tuned: Scorer, clip: Backbone, classes: Classes) -> "Router":
        vectors = Vectors(clip, self.tuned.image_passes(clip))
        return Router.of(lambda features: tuned(vectors.own(features)), clip, classes, self.detector)


@dataclass(frozen=True)
class Router:
    """DePt's scorer, around any other."""

    tuned: Scorer
    zero_shot: Scorer
    num_base: int
    detector: str
    observe: Callable[[Tensor, Tensor], None] = lambda *_: None  # is shown both models' log-probabilities

    @classmethod
    def of(cls, tuned: Scorer, clip: Backbone, classes: Classes, detector: str) -> "Router":
        return cls(tuned, ZERO_SHOT.scorer(clip, classes), len(classes.base), detector)

    def __call__(self, features: Tensor) -> Prediction:
        tuned, zero_shot = self.tuned(features).log_probs, self.zero_shot(first(features)).log_probs
        self.observe(tuned, zero_shot)
        return route(tuned, zero_shot, self.num_base, self.detector)


def route(tuned: Tensor, zero_shot: Tensor, num_base: int, detector: str) -> Prediction:
    """Chooses between two models' log-probabilities [images, classes], image by image."""
    base, new = (
        DETECTORS[detector](group, 1) if group.shape[1] else group.new_full(group.shape[:1], -torch.inf)
        for group in zero_shot.tensor_split([num_base], dim=1)
    )
    return Prediction(torch.where((base >= new)[:, None], tuned, zero_shot), (base - new).sigmoid())
