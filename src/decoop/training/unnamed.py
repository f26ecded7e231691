"""Noticing base classes whose names say nothing of their images, such as SKU-1037, Luna or 7.

One name alone proves little: Bombay is a breed that CLIP does not know, yet it does no harm among good names. So
names are judged in groups, and a name is judged alone only if it also looks like a code.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import torch
from torch import Tensor

from decoop.backbone.vocabulary import TEMPLATE, encode_vocabulary, standing
from decoop.inputs.classes import descriptions_of
from decoop.inputs.names import listing
from decoop.training.data import TrainingData
from decoop.training.shots import Shots
from decoop.util.console import log

# Both are in standard deviations of how general words do.
FITTING = 3.0  # a name that fits its class's mean image this well says something
TELLING = 1.5  # and so do names that tell their classes apart this well on average, given many shots
SMALLEST_GROUP = 4  # of poor names among good ones


def with_unnamed(data: TrainingData, one_by_one: bool = True) -> TrainingData:
    """With `unnamed` filled in. Without `one_by_one`, it holds all base classes or none. Descriptions are trusted."""
    clip = data.clip
    rows = [label for label, name in enumerate(data.classes.base) if not descriptions_of(name)]
    if not rows or not len(data.shots.labels):
        return data
    names, counts = [data.classes.base[row] for row in rows], data.shots.labels.cpu().bincount()[rows]
    # The dataset's own template could make any name fit.
    texts, means = clip.encode_names(TEMPLATE, names).float().cpu(), class_means(data.shots)[rows]
    mask = find_unnamed(names, texts, means, counts, encode_vocabulary(clip))
    if not (mask.any() if one_by_one else mask.all()):
        return data
    return replace(data, unnamed=tuple(compress(names, mask.tolist())))


def warn_of_unnamed(data: TrainingData, remedy: str) -> None:
    if data.unnamed:
        log.warning(
            f"These names say nothing of their images: {listing(data.unnamed)}. SoftDePt tells such classes by their "
            f"images alone, but other trainers rely on names. All do better with descriptions: see {remedy}."
        )
    if codes := [n for n in data.classes.new if re.search(r"\d{3}|^\d+$", n) and not descriptions_of(n)]:
        log.warning(f"Without images, {listing(codes)} can be found only if CLIP knows the name. If not, see {remedy}.")


def class_means(shots: Shots) -> Tensor:
    """[base, dim], on the CPU."""
    features, labels = shots.features.float().cpu(), shots.labels.cpu()
    counts = labels.bincount()
    return features.new_zeros(len(counts), features.shape[1]).index_add_(0, labels, features) / counts[:, None]


def find_unnamed(names: Sequence[str], texts: Tensor, means: Tensor, counts: Tensor, vocabulary: Tensor) -> Tensor:
    """A mask [base]. `texts` are the names in the vocabulary's template, and `means` come from `counts` shots."""
    parts = zip(means.split(256), texts.split(256), strict=True)
    fit = torch.cat([standing(*part, vocabulary).diagonal() for part in parts])
    poor = fit < FITTING
    codes = poor & torch.tensor([bool(re.search(r"\d", name)) for name in names])

    def says_nothing(group: Tensor, doubted_shots: int) -> bool:
        """The fewer the shots, the less even good names can show."""
        shots = counts[group]
        needed = TELLING * ((shots - doubted_shots) / (shots + 1)).mean()
        if shots.float().mean() <= doubted_shots or fit[group].mean() >= FITTING:
            return False
        return bool(_telling(texts[group], means[group], vocabulary) < needed)

    # One image a class can be so odd that the right words seem to miss, but it is enough to judge codes.
    everyone = torch.ones_like(poor)
    if len(names) > 1 and says_nothing(everyone, doubted_shots=1):
        return everyone
    is_large_part = poor.sum() >= SMALLEST_GROUP and 1 / 3 <= poor.float().mean() <= 2 / 3
    if is_large_part and says_nothing(poor, doubted_shots=1):
        return poor
    return codes if codes.any() and says_nothing(codes, doubted_shots=0) else ~everyone


def _telling(texts: Tensor, means: Tensor, vocabulary: Tensor) -> Tensor:
    """How far the names differ as their images do. It is 0 on average for names that are dealt out at random."""
    differences = means - means.mean(dim=0)
    spread = (differences @ vocabulary.T).std(dim=1).clamp(min=1e-6)
    return ((differences * (texts - texts.mean(dim=0))).sum(dim=1) / spread).mean()
