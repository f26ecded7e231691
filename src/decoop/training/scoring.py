"""Running a scorer over any number of embeddings."""

from collections.abc import Iterator

import torch
from torch import Tensor

from decoop.training.method import Prediction, Scorer
from decoop.util.console import progress

IMAGES_AT_ONCE = 128


@torch.no_grad()
def score_batches(score: Scorer, features: Tensor, device: torch.device, whole_batch: bool) -> Iterator[Prediction]:
    """`IMAGES_AT_ONCE` answers at a time, on the CPU. With `whole_batch`, the scorer sees all images together."""
    with progress("Scoring", total=len(features), unit="image") as bar:
        for part in [features] if whole_batch else features.split(IMAGES_AT_ONCE):
            yield from in_batches(score(part.to(device)))
            bar.update(len(part))


def score_all(score: Scorer, features: Tensor, device: torch.device, whole_batch: bool = False) -> Prediction:
    return Prediction(*map(torch.cat, zip(*score_batches(score, features, device, whole_batch), strict=True)))


def in_batches(prediction: Prediction) -> Iterator[Prediction]:
    return map(Prediction, *(tensor.cpu().split(IMAGES_AT_ONCE) for tensor in prediction))
