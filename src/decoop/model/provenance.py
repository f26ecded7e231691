"""Where a model came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash
from torch import Tensor

from decoop.inputs.content import content_keys
from decoop.inputs.images import ImageSource
from decoop.inputs.names import NONE_OF_THESE

DIGEST_BYTES = 8
UNREADABLE = bytes(DIGEST_BYTES)  # the encoder reports such an image, with all the others


@dataclass(frozen=True)
class Provenance:
    """As far as it is known: a checkpoint of another program says less, and so does a model file of format 1."""

    seed: int | None = None
    dataset: str | None = None  # None for the user's own images too
    base_labels: Sequence[int] = ()  # in that dataset
    shots: dict[str, Any] = field(default_factory=dict)  # as in a run's record
    pool: str | None = None  # likewise
    digests: Tensor | None = None  # [shots], of each training image; those of junk come last
    # [shots], each one's place in the model's `labels`, with none for junk. Only `decoop fit` keeps them.
    labels: Tensor | None = None

    def trained_on(self, digests: np.ndarray) -> np.ndarray:
        """[images]: whether each is one of the training images."""
        return np.isin(digests, [] if self.digests is None else self.digests.numpy()) & (digests != 0)

    def given_labels(self, names: Sequence[str]) -> dict[bytes, str]:
        """The label that a person gave each training image, under the start of its content key."""
        if self.digests is None or self.labels is None:
            return {}
        labels = [names[label] for label in self.labels.tolist()]
        keys = self.digests.numpy().view(f"V{DIGEST_BYTES}").tolist()
        return dict.fromkeys(keys, NONE_OF_THESE) | dict(zip(keys, labels, strict=False))


def image_digests(images: Sequence[ImageSource] | np.ndarray) -> np.ndarray:
    """[images], 64 bits of the content of each image or embedding."""
    keys = map(xxhash.xxh3_64_digest, map(bytes, images)) if isinstance(images, np.ndarray) else content_keys(images)
    digests = (key[:DIGEST_BYTES] if isinstance(key, bytes) else UNREADABLE for key in keys)
    return np.frombuffer(bytearray().join(digests), "<i8")
