"""The reading for a new model of a user's images."""

import contextlib
import dataclasses
from collections.abc import Sequence

from decoop.errors import DecoopError
from decoop.inputs.content import content_keys
from decoop.inputs.images import ImageSource, guessed_white
from decoop.inputs.reading import OWN, Reading

IMAGES_JUDGED = 500


def own_reading(images: Sequence[ImageSource]) -> Reading:
    """Deep images from one camera need one scale: the smallest that holds all of these training images."""
    keys = content_keys(images)
    by_content = {key: image for key, image in zip(keys, images, strict=True) if isinstance(key, bytes)}
    whites = []
    for key in sorted(by_content)[:IMAGES_JUDGED]:  # a sample that neither names nor order change
        with contextlib.suppress(DecoopError):  # the encoder reports it
            whites.append(guessed_white(by_content[key]))
    return dataclasses.replace(OWN, white=max(filter(None, whites), default=None))
