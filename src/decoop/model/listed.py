"""Whether an image is of any listed class. It needs only features, so it serves every method and backbone.

The question is not whether an image is like the shots, since later photos seldom are, but whether it shows the same
kind of thing. So images and names are measured against a list of everyday kinds. Each class's name, and each class's
mean image, gives odds that the image belongs, and the odds add up.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from decoop.backbone.clip import Backbone
from decoop.backbone.kinds import encode_kinds
from decoop.inputs.names import name_key
from decoop.methods.softdept.episodes import MAX_QUERIES, rank_in_class
from decoop.training.data import TrainingData
from decoop.training.unnamed import class_means

LISTED = 0.5  # the score from which an image counts as listed

# In the order of the terms. From `benchmarks/own_tasks.py DATA WORK EMBEDDINGS --only weights`.
NAME_WEIGHTS = (-5.39, 2.07, -0.88, 17.12, 8.88, -2.07)
SHOT_WEIGHTS = (-15.5, -7.08, 8.79)
JUNK_COST, HALF_TRUST_JUNK = 0.5, 5  # letting junk pass costs this share of what rejecting a listed image does
USUAL_MARGIN, USUAL_DEVIATION = 5.0, 2.0  # of listed images, where there are no shots to show it

# A class with one of these names takes the images that belong to no other.
CATCH_ALLS = (
    *("other", "others", "misc", "miscellaneous", "unknown", "something else", "anything else", "everything else"),
    *("photo", "photos", "photograph", "picture", "image"),
)

Measure = Callable[[Tensor], Tensor]  # of unit features [images, dim]


class NameTerms(NamedTuple):
    """Each broadcasts to [images, classes]. Fits are in standard deviations of how the kinds fit the image."""

    one: Tensor
    fit: Tensor  # of the name
    rival: Tensor  # the fit of the best kind
    topic: Tensor  # the mean cosine between the image's caption and all the names
    plainness: Tensor  # the name's cosine to the nearest kind: a broad word fits even its own images only loosely
    has_shots: Tensor  # whether any class has, so that names have less to vouch for


class ShotTerms(NamedTuple):
    """Each broadcasts to [images, base classes]."""

    one: Tensor
    distance: Tensor  # the log of the cosine distance from the class's mean image
    topic: Tensor  # the cosine between the captions of the two


@dataclass(frozen=True)
class KindDetector:
    """Its tensors are on the CPU."""

    template: str
    kinds: Tensor  # [kinds, dim]
    texts: Tensor  # [classes, dim]
    means: Tensor  # [base, dim], of unit length
    name_weights: tuple[float, ...]
    shot_weights: tuple[float, ...]
    catch_all: int | None = None  # the class that takes every unlisted image
    strictness: float = 0.0  # what junk images have added to the threshold

    def with_names(self, clip: Backbone, names: Sequence[str]) -> "KindDetector":
        """With further classes that have no shots."""
        if not names:
            return self
        found = (row for row, name in enumerate(names, len(self.texts)) if name_key(name) in CATCH_ALLS)
        texts = torch.cat([self.texts, clip.encode_names(self.template, names).float().cpu()])
        return replace(self, texts=texts, catch_all=next(found, None) if self.catch_all is None else self.catch_all)

    def scorer(self) -> Measure:
        """Gives scores [images] from 0 to 1."""
        margin = self.margin()
        return lambda images: (margin(images) - self.strictness).sigmoid()

    def margin(self) -> Measure:
        """Gives log-odds [images]."""
        terms = self.terms()

        def margin(images: Tensor) -> Tensor:
            by_names, by_shots = terms(images)
            log_odds = [_weighted(by_names, self.name_weights)]
            if len(self.means):
                log_odds.append(_weighted(by_shots, self.shot_weights))
            return torch.cat(log_odds, dim=1).logsumexp(dim=1)

        return margin

    def terms(self) -> Callable[[Tensor], tuple[NameTerms, ShotTerms]]:
        centre, one = self.kinds.mean(dim=0), torch.ones(())
        kinds, names = self.kinds - centre, self.texts - centre
        kind_directions, name_directions = functional.normalize(kinds), functional.normalize(names)
        plainness, subject = (name_directions @ kind_directions.T).amax(dim=1), name_directions.mean(dim=0)

        def read(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """The unit of an image's fits [images, 1], its best kind's fit, and its caption: a blend of the kinds."""
            cosines = images @ kinds.T
            unit = (cosines.square().mean(dim=1, keepdim=True) + 1e-12).sqrt()
            captions = functional.normalize((cosines / unit).softmax(dim=1) @ kind_directions)
            return unit, cosines.amax(dim=1, keepdim=True) / unit, captions

        class_captions, has_shots = read(self.means)[2], torch.tensor(float(len(self.means) > 0))

        def terms(images: Tensor) -> tuple[NameTerms, ShotTerms]:
            unit, rival, captions = read(images)
            # The floor keeps a copy of a shot from being infinitely near.
            distance = (1 - images @ self.means.T).clamp(min=0.01).log()
            return (
                NameTerms(one, images @ names.T / unit, rival, captions @ subject[:, None], plainness, has_shots),
                ShotTerms(one, distance, captions @ class_captions.T),
            )

        return terms


def fit_detector(data: TrainingData, junk: Tensor | None = None) -> KindDetector:
    """`data` may have no base class. `junk` [images, dim] holds images of no listed class."""
    kinds = encode_kinds(data.clip)
    means = functional.normalize(class_means(data.shots)) if data.classes.base else kinds[:0]
    detector = KindDetector(data.template, kinds, kinds[:0], means, NAME_WEIGHTS, SHOT_WEIGHTS)
    detector = detector.with_names(data.clip, data.classes.names)
    if junk is None:
        return detector
    return replace(detector, strictness=_strictness(_expected_margins(detector, data), detector.margin()(_some(junk))))


def _weighted(terms: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    return sum((weight * term for term, weight in zip(terms, weights, strict=True)), torch.zeros(()))


def _some(images: Tensor) -> Tensor:
    return images[:: math.ceil(len(images) / MAX_QUERIES)]


def _expected_margins(detector: KindDetector, data: TrainingData) -> Tensor:
    """Of later images of the listed classes, as far as the shots can show it."""
    shots = data.shots.features.float().cpu()
    if data.classes.base and data.classes.new:  # the classes without shots are the first to lose their images
        return _weighted(detector.terms()(_some(shots))[0], detector.name_weights).logsumexp(dim=1)
    if data.classes.base and (held := rank_in_class(data.shots.labels.cpu()) % 2 == 1).any():
        means = class_means(data.shots[(~held).nonzero()[:, 0].tolist()])
        return replace(detector, means=functional.normalize(means)).margin()(_some(shots[held]))
    return USUAL_MARGIN + USUAL_DEVIATION * torch.special.ndtri(torch.linspace(0.01, 0.99, 99))


def _strictness(listed: Tensor, junk: Tensor) -> float:
    """The rise of the threshold that best parts these margins. Some junk cannot show that a fall would be safe."""
    rises = torch.linspace(0, 20, 201)[:, None]
    # Soft counts put the threshold inside a gap, and not at its edge.
    rejected, passed = (2 * (rises - listed)).sigmoid().mean(dim=1), (2 * (junk - rises)).sigmoid().mean(dim=1)
    trust = len(junk) / (len(junk) + HALF_TRUST_JUNK)
    # Of nearly equal costs the lowest rise wins, since later photos differ from the shots.
    return float(rises[(rejected + JUNK_COST * trust * passed + 0.01 * rises[:, 0]).argmin()])
