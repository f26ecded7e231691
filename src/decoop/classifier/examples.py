"""The images or embeddings that a user gives, with their features, and without the few that cannot be used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.embedding.mismatches import check_embeddings
from decoop.backbone.embedding.usable import embed_usable
from decoop.datasets.embeddings import unit_length
from decoop.errors import DecoopError
from decoop.inputs.arrays import Inputs
from decoop.inputs.images import describe
from decoop.inputs.labels import Label
from decoop.inputs.names import NONE_OF_THESE
from decoop.model.provenance import image_digests

MOST_UNLABELLED = 20_000  # ample for the classes' means

LeftOut = dict[str, str]  # each image that cannot be used, with the reason


@dataclass(frozen=True)
class Examples:
    given: Inputs
    places: list[int]  # of the usable ones among them
    features: Tensor  # [places, dim], on the CPU

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Sequence[int]) -> "Examples":
        return Examples(self.given, [self.places[row] for row in rows], self.features[list(rows)])

    @property
    def inputs(self) -> Inputs:
        return _at(self.given, self.places)

    def describe(self, row: int) -> str:
        return describe(self.given[self.places[row]], self.places[row])

    def digests(self) -> np.ndarray:
        """Embeddings are known by their unit-length form, which is what a model is fitted on."""
        return image_digests(self.inputs if isinstance(self.given, list) else self.features.numpy())


def checked_embeddings(clip: Backbone, embeddings: np.ndarray) -> Tensor:
    check_embeddings(clip, features := torch.from_numpy(unit_length(embeddings)))
    return features


def labelled_and_junk(
    encoder: ImageEncoder, inputs: Inputs, labels: Sequence[Label], junk: Inputs
) -> tuple[Examples, Examples, LeftOut]:
    if isinstance(inputs, list) and isinstance(junk, list):  # together, since a picture may be among both
        both, left_out = _usable(encoder, [*inputs, *junk], [*labels, *[NONE_OF_THESE] * len(junk)], needed=labels)
        count = sum(place < len(inputs) for place in both.places)
        return both[range(count)], both[range(count, len(both))], left_out
    (shots, left_out), (others, more) = _usable(encoder, inputs, labels, needed=labels), _usable(encoder, junk)
    if twice := int(np.isin(others.digests(), shots.digests()).sum()):
        raise DecoopError(f"{twice} junk image(s) are also among the labelled ones. Keep each in one place.")
    return shots, others, left_out | more


def unlabelled_examples(encoder: ImageEncoder, inputs: Inputs, answered: np.ndarray) -> tuple[Examples, LeftOut]:
    """Without copies, or the images whose digests are `answered`. Neither their names nor their order has a say."""
    every = image_digests(inputs if isinstance(inputs, list) else unit_length(inputs))
    digests, places = np.unique(every, return_index=True)
    return _usable(encoder, _at(inputs, places[~np.isin(digests, answered)][:MOST_UNLABELLED].tolist()))


def _usable(
    encoder: ImageEncoder, inputs: Inputs, labels: Sequence[Label] | None = None, needed: Sequence[Label] = ()
) -> tuple[Examples, LeftOut]:
    if not len(inputs):
        return Examples([], [], torch.zeros(0, 0)), {}
    if not isinstance(inputs, list):
        return Examples(inputs, list(range(len(inputs))), checked_embeddings(encoder.clip, inputs)), {}
    places, features, left_out = embed_usable(encoder, inputs, labels, needed=needed)
    return Examples(inputs, places, features), left_out


def _at(inputs: Inputs, places: list[int]) -> Inputs:
    return [inputs[place] for place in places] if isinstance(inputs, list) else inputs[places]
