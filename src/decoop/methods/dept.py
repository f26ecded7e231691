"""DePt (Zhou et al., ICML 2024): a tuned model answers for base images, and zero-shot CLIP for the rest."""

from typing import Literal

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.inputs.classes import Classes
from decoop.methods.zeroshot import ZeroShot
from decoop.training.data import PLAIN_TEMPLATE
from decoop.training.method import Method, MethodOptions, Prediction, Scorer

ZERO_SHOT = ZeroShot((PLAIN_TEMPLATE,))
# How a group's zero-shot log-probabilities become that group's evidence.
DETECTORS = {"max": torch.amax, "sum": torch.logsumexp}


class DePt(Method):
    """It has no `fit`: the tuned method is fitted, with its own options and recipe, and then wrapped."""

    tuned: Method
    detector: str

    class Options(MethodOptions):
        tuned: str = "CoOp"
        detector: Literal["max", "sum"] = "max"  # compare the two groups' best probabilities, or their totals

    @property
    def needs_whole_batch(self) -> bool:
        return self.tuned.needs_whole_batch

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        tuned, zero_shot = self.tuned.scorer(clip, classes), ZERO_SHOT.scorer(clip, classes)
        num_base = len(classes.base)
        return lambda x: route(tuned(x).log_probs, zero_shot(x).log_probs, num_base, self.detector)


def route(tuned: Tensor, zero_shot: Tensor, num_base: int, detector: str) -> Prediction:
    """Chooses between two models' log-probabilities [images, classes], image by image."""
    base, new = (
        DETECTORS[detector](group, 1) if group.shape[1] else group.new_full(group.shape[:1], -torch.inf)
        for group in zero_shot.tensor_split([num_base], dim=1)
    )
    return Prediction(torch.where((base >= new)[:, None], tuned, zero_shot), (base - new).sigmoid())
