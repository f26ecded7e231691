"""An accuracy estimate from held-out training images, for data that is seldom a fair sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

NO_ESTIMATE = "No accuracy estimate: {}. `decoop evaluate` measures the accuracy on other images."
# On a fair sample, the model and zero-shot CLIP together are seldom this many points surer than they are right.
FAIR_SHORTFALL = 15
SAFE_ACCURACY = 0.85  # an estimate this high cannot be far too low
REVIEWED_SHARE = 0.05  # of the images, which may be known to have been picked by a model
UNSEEN_SHARE = 0.25  # of the classes with images, which may have none held out


class Estimate(NamedTuple):
    """Percent of held-out images that got their own label among all names. Every class counts the same."""

    accuracy: float
    zero_shot: float
    images: int
    margin: float  # two standard errors of `accuracy`


class Answers(NamedTuple):
    """A model's answers for the held-out images."""

    right: np.ndarray  # [images]
    confidence: np.ndarray  # [images], the probability of the answer

    @classmethod
    def of(cls, best: Sequence[tuple[Tensor, Tensor]], labels: Sequence[int]) -> "Answers":
        """From batches of the top classes' log-probabilities and numbers."""
        log_probs, predicted = (np.concatenate(column) for column in zip(*best, strict=True))
        return cls(predicted == labels, np.exp(log_probs))

    def shortfall(self) -> float:
        return 100 * float(self.confidence.mean() - self.right.mean()) if len(self.right) else 0.0


def objection(labels: np.ndarray, fitted: Answers, zero_shot: Answers, unnamed: np.ndarray) -> str | None:
    """Why these answers would give a misleading estimate, if they would. `unnamed` is a mask of the base classes."""
    if (unseen := len(unnamed) - len(set(labels.tolist()))) > UNSEEN_SHARE * len(unnamed):
        return f"{unseen} of the {len(unnamed)} classes with images have none that could be held out"
    # Images that were picked because a model got them wrong also fool related models, and these do not notice.
    by_name = Answers(*(column[~unnamed[labels]] for column in zero_shot))
    if fitted.right.mean() < SAFE_ACCURACY and fitted.shortfall() + by_name.shortfall() > FAIR_SHORTFALL:
        return "CLIP is surer of these images than it is right, as with corrected mistakes, so it could be far too low"
    return None


def estimate(labels: np.ndarray, fitted: Answers, zero_shot: Answers) -> Estimate:
    """A mean over classes, so that a few large ones do not hide how the small ones do."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    right, right_by_name = (np.bincount(classes, answers.right) for answers in (fitted, zero_shot))
    # Two images that are both right do not show that a class is always right.
    overall = (right.sum() + 1) / (counts.sum() + 2)
    smoothed = (right + 2 * overall) / (counts + 2)
    error = np.sqrt((smoothed * (1 - smoothed) / counts).sum()) / len(counts)
    accuracy, by_name = (100 * float((hits / counts).mean()) for hits in (right, right_by_name))
    return Estimate(accuracy, by_name, len(labels), 200 * float(error))
