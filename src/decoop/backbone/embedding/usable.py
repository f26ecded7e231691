"""The features of a user's images, without the few images that cannot be used."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.embedding.encoding import Encoder
from decoop.inputs.images import ImageSource, describe
from decoop.inputs.screening import MOST_LEFT_OUT, Reasons, copies_across_classes, left_out_notice, refuse_too_many
from decoop.util.console import log


class Usable(NamedTuple):
    rows: list[int]  # of the images that were given
    features: Tensor  # [rows, dim], on the CPU
    left_out: dict[str, str]  # each other image, with the reason

    def warn(self) -> None:
        if self.left_out:
            log.warning(left_out_notice(self.left_out))


def embed_usable(
    encoder: Encoder,
    images: Sequence[ImageSource],
    labels: Sequence[Hashable] | None = None,
    *,
    needed: Collection[Hashable] = (),
    fitted_on: np.ndarray | None = None,
) -> Usable:
    """Leaves out unreadable images and copies across classes. It stops if they are many, or all of a `needed` class.

    Test images that the model was `fitted_on`, a mask, go too. If those are many, they are what is meant to be scored.
    """
    reasons = copies_across_classes(images, labels) if labels else {}
    if fitted_on is not None and fitted_on.mean() <= MOST_LEFT_OUT:
        reasons |= dict.fromkeys(np.flatnonzero(fitted_on).tolist(), "the model was fitted on it")
    refuse_too_many(_by_image(images, reasons), len(images))  # before the time for encoding is spent
    outcomes = encoder.outcomes(images)
    reasons |= {row: str(outcome) for row, outcome in enumerate(outcomes) if isinstance(outcome, Exception)}
    rows = [row for row in range(len(images)) if row not in reasons]
    left_out = _by_image(images, reasons)
    kept = {labels[row] for row in rows} if labels else set()
    refuse_too_many(left_out, len(images), [label for label in dict.fromkeys(needed) if label not in kept])
    return Usable(rows, torch.from_numpy(np.array([outcomes[row] for row in rows])), left_out)


def _by_image(images: Sequence[ImageSource], reasons: Reasons) -> dict[str, str]:
    return {describe(images[row], row): reasons[row] for row in sorted(reasons)}
