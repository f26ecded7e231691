"""Dropping near copies among a class's images. Withheld, a copy would be recognised by its twin, not by its class."""

from collections.abc import Iterator

import torch
from torch import Tensor

COPY_DISTANCE = 0.1  # as a share of the mean squared distance between two images of the class
ALL_PAIRS_UP_TO = 2048  # images of a class. Beyond that, only the images in one bucket are compared
BUCKET_SIZE, BUCKETINGS = 256, 6


def distinct(features: Tensor, labels: Tensor) -> Tensor:
    """A mask [images] that is false for an image that is nearly the same as an earlier one of its class."""
    keep = torch.ones_like(labels, dtype=torch.bool)
    for rows in labels.argsort(stable=True).split(labels.bincount().tolist()):
        members = features[rows]
        # For unit vectors, the variance is the mean of 1 - cosine over all pairs. The floor is for rounding.
        limit = 1 - max(COPY_DISTANCE * float(members.var(dim=0, correction=0).sum()), 1e-5)
        for bucket in _buckets(members):
            together = members[bucket]
            keep[rows[bucket]] &= (together @ together.T).tril(diagonal=-1).amax(dim=1) < limit
    return keep


def _buckets(members: Tensor) -> Iterator[Tensor]:
    """Sets of rows, each in order. Halving along random directions seldom parts two images that are close."""
    if len(members) <= ALL_PAIRS_UP_TO:
        yield torch.arange(len(members))
        return
    generator, halvings = torch.Generator().manual_seed(0), (len(members) // BUCKET_SIZE).bit_length()
    for _ in range(BUCKETINGS):
        buckets = [torch.arange(len(members))]
        for positions in torch.randn(halvings, members.shape[1], generator=generator) @ members.T:
            buckets = [half for rows in buckets for half in rows[positions[rows].argsort(stable=True)].chunk(2)]
        yield from (rows.sort().values for rows in buckets)
