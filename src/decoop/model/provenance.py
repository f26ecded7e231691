"""Where a model came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash
from torch import Tensor

from decoop.inputs.content import content_keys
from decoop.inputs.images import ImageSource

UNREADABLE = bytes(8)  # the encoder reports such an image, with all the others


@dataclass(frozen=True)
class Provenance:
    """As far as it is known: a checkpoint of another program says less, and so does a model file of format 1."""

    seed: int | None = None
    dataset: str | None = None  # None for the user's own images too
    base_labels: Sequence[int] = ()  # in that dataset
    shots: dict[str, Any] = field(default_factory=dict)  # as in a run's record
    pool: str | None = None  # likewise
    digests: Tensor | None = None  # [shots], of each training image

    def trained_on(self, digests: np.ndarray) -> np.ndarray:
        """[images]: whether each is one of the training images."""
        return np.isin(digests, [] if self.digests is None else self.digests.numpy()) & (digests != 0)


def image_digests(images: Sequence[ImageSource] | np.ndarray) -> np.ndarray:
    """[images], 64 bits of the content of each image or embedding."""
    keys = map(xxhash.xxh3_64_digest, map(bytes, images)) if isinstance(images, np.ndarray) else content_keys(images)
    return np.frombuffer(bytearray().join(key[:8] if isinstance(key, bytes) else UNREADABLE for key in keys), "<i8")
