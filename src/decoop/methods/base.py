"""What every method takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from decoop.backbone.clip import Backbone


@dataclass(frozen=True)
class Classes:
    """The names to choose among. Columns and labels count the base classes first."""

    base: tuple[str, ...]
    new: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.base + self.new


@dataclass(frozen=True)
class Shots:
    """The training images, all of base classes."""

    features: Tensor  # [shots, dim], unit length
    labels: Tensor  # [shots]
    augmented: Callable[[int], Tensor] | None = None  # epoch -> features of that epoch's random views

    def at_epoch(self, epoch: int) -> Tensor:
        return self.augmented(epoch) if self.augmented else self.features


class Prediction(NamedTuple):
    log_probs: Tensor  # [images, classes]
    base_score: Tensor  # [images], in [0, 1]; higher means more likely of a base class


Scorer = Callable[[Tensor], Prediction]  # takes unit features [images, dim]


class Method:
    """A fitted method. Subclasses are dataclasses of tensors and JSON values, which a model file stores."""

    @property
    def needs_whole_batch(self) -> bool:
        """Whether the answer for one image depends on the others, so that a batch must not be split."""
        return False

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        """`classes.base` is the classes it was fitted on, or empty. `classes.new` is any names, or none."""
        raise NotImplementedError


def without_detector(logits: Tensor, num_base: int) -> Prediction:
    """The base score of a plain classifier is its largest base-class probability."""
    log_probs = logits.log_softmax(dim=1)
    if num_base == 0:
        return Prediction(log_probs, logits.new_zeros(len(logits)))
    return Prediction(log_probs, log_probs[:, :num_base].amax(dim=1).exp())
