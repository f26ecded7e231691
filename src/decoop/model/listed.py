"""Whether an image is of any listed class. It needs only features, so it serves every method and backbone.

An image passes by the shots if some class fits it far better than general words do, and it is not too far from the
shots. What is usual for both is rehearsed on the shots themselves. It also passes if the name of a class without
shots fits it clearly, because such a class may look nothing like the others.

Fits, margins and thresholds are all in standard deviations of the general words' fits.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.vocabulary import standing
from decoop.methods.softdept.copies import distinct
from decoop.methods.softdept.episodes import FOLDS, MAX_QUERIES, rank_in_class
from decoop.methods.softdept.evidence import Evidence, Summary
from decoop.methods.softdept.method import PRIOR, rehearsed_weights
from decoop.training.data import TrainingData

LISTED = 0.5  # the score from which an image counts as listed

DISTANCE_WEIGHT = 3.0  # the fit that is lost when the squared distance from the shots grows by a factor of e
DISTANCE_STEEPNESS = 3.0  # so that distance decides for far images, and leaves the order of the near ones alone
# How far the thresholds for the two kinds of fit lie below the rehearsed mean, in the rehearsal's deviations.
SLACK = (2.2, 1.2)
PHOTOS_ONLY_SLACK = (3.0, 3.0)  # wider, because later photos differ from the shots more than those from each other
PHOTOS_ONLY_SHOTS = 4  # with fewer, a class is little better known than by its name
CLEAR_FIT, SPARE_SHARE = 3.5, 0.8  # a fit beyond this is far above junk's, so most of the excess becomes slack
USUAL_MARGIN, USUAL_DEVIATION = 1.5, 0.8  # of listed images, where the shots are too few to show it
USUAL_IMAGES = 4  # how many images that deviation counts for
ONE_SHOT_THRESHOLDS = (-3.0, 2.0)  # for one image of one class, which leaves nothing to rehearse on
NAME_THRESHOLD, NAME_GROWTH = 0.5, 0.35  # for one name; and its growth with the log of their number
JUNK_COST, HALF_TRUST_JUNK = 0.5, 5  # letting junk pass costs this share of what rejecting a listed image does

Measure = Callable[[Tensor], Tensor]  # of unit features [images, dim]


@dataclass(frozen=True)
class Yardstick:
    """What measures how well a class fits an image."""

    vocabulary: Tensor  # [words, dim]
    logit_scale: float
    weights: Tensor  # of SoftDePt's terms

    def fits(self, base: Summary, new_texts: Tensor) -> Measure:
        """Gives [images, 2]: the best class's fit, by SoftDePt's logit; and that less the distance from the shots."""
        evidence = Evidence(base, torch.cat([new_texts, self.vocabulary]), self.logit_scale)
        num_classes, mean_squares = len(base.means) + len(new_texts), base.means.square().sum(dim=1)

        def fits(images: Tensor) -> Tensor:
            logits = evidence.terms(images).logits(self.weights)
            classes, words = logits[:, :num_classes], logits[:, num_classes:]
            fit = (classes.amax(dim=1) - words.mean(dim=1)) / words.std(dim=1).clamp(min=1e-6)
            # The floor keeps a copy of a shot from being infinitely near.
            distance = (1 - 2 * images @ base.means.T + mean_squares).amin(dim=1).clamp(min=0.01)
            return torch.stack([fit, fit - DISTANCE_WEIGHT * distance.log()], dim=1)

        return fits


@dataclass(frozen=True)
class ListedDetector:
    """Its tensors are on the CPU."""

    yardstick: Yardstick
    template: str
    base: Summary | None  # None for names alone
    new_texts: Tensor  # [new, dim]
    thresholds: Tensor  # [2], for the columns of `Yardstick.fits`
    photos_only_thresholds: Tensor  # [2], which hold while every class has shots
    strictness: float = 0.0  # what junk images have added to every threshold

    def with_names(self, clip: Backbone, names: Sequence[str]) -> "ListedDetector":
        """With further classes that have no shots."""
        added = [clip.encode_names(self.template, names).float().cpu()] if names else []
        return replace(self, new_texts=torch.cat([self.new_texts, *added]))

    def scorer(self) -> Measure:
        """Gives scores [images] from 0 to 1."""
        margin = self.margin()
        return lambda images: (margin(images) - self.strictness).sigmoid()

    def margin(self) -> Measure:
        routes: list[Measure] = []
        if self.base is not None:
            fits = self.yardstick.fits(self.base, self.new_texts)
            routes.append(lambda images: self.margin_by_shots(fits(images)))
        if len(self.new_texts):
            needed, vocabulary = self._name_thresholds(), self.yardstick.vocabulary
            routes.append(lambda images: (standing(images, self.new_texts, vocabulary) - needed).amax(dim=1))
        return lambda images: torch.stack([route(images) for route in routes]).amax(dim=0)

    def margin_by_shots(self, fits: Tensor) -> Tensor:
        thresholds = self.thresholds if len(self.new_texts) else self.photos_only_thresholds
        return ((fits - thresholds) * torch.tensor([1, DISTANCE_STEEPNESS])).amin(dim=1)

    def _name_thresholds(self) -> Tensor:
        """[new]. The best of many names fits any image better than the best of a few."""
        count = len(self.new_texts)
        needed = torch.full((count,), NAME_THRESHOLD + NAME_GROWTH * math.log(count))
        if self.base is None:
            return needed
        # The better a name fits the shots too, the more they can speak for its images, and the more it must prove.
        centre = self.base.means.mean(dim=0, keepdim=True)
        return needed + (standing(centre, self.new_texts, self.yardstick.vocabulary)[0] + 1).clamp(0, 1.5)


def fit_detector(data: TrainingData, vocabulary: Tensor, junk: Tensor | None = None) -> ListedDetector:
    """`data` may have no base class. `junk` [images, dim] holds images of no listed class."""
    num_base, scale = len(data.classes.base), data.clip.logit_scale
    texts = data.clip.encode_names(data.template, data.classes.names).float().cpu()
    yardstick, base, new_texts = Yardstick(vocabulary, scale, torch.tensor(PRIOR)), None, texts[num_base:]
    as_base = as_new = torch.zeros(0, 2)
    if num_base:
        features, labels = data.shots.features.float().cpu(), data.shots.labels.cpu()
        keep, named = distinct(features, labels), data.named
        features, labels = features[keep], labels[keep]
        base = Summary.of(features, labels, texts[:num_base].where(named[:, None], vocabulary.mean(dim=0)))
        rehearsed = data.shots.for_validation.float().cpu()[keep]
        weights = rehearsed_weights(rehearsed, labels, base.texts, named, scale, data.seed)
        yardstick = replace(yardstick, weights=weights)
        as_base, as_new = _rehearse(rehearsed, labels, base.texts, yardstick)

    expected = as_new if len(as_new) else as_base  # a lone class cannot play a new one
    thresholds = photos_only = _below(expected, SLACK, num_base) if len(expected) else torch.tensor(ONE_SHOT_THRESHOLDS)
    if base is not None and base.counts.min() >= PHOTOS_ONLY_SHOTS:
        photos_only = _below(as_base, PHOTOS_ONLY_SLACK, num_base).maximum(thresholds)
        expected = expected if len(new_texts) else as_base
    detector = ListedDetector(yardstick, data.template, base, new_texts, thresholds, photos_only)
    if junk is None:
        return detector
    usual = USUAL_MARGIN + USUAL_DEVIATION * torch.special.ndtri(torch.linspace(0.01, 0.99, 99))
    margins = detector.margin_by_shots(expected) if len(expected) else usual
    return replace(detector, strictness=_strictness(margins, detector.margin()(junk)))


def _rehearse(features: Tensor, labels: Tensor, texts: Tensor, yardstick: Yardstick) -> tuple[Tensor, Tensor]:
    """The fits [queries, 2] of withheld shots: where their class kept other shots, and where it kept only its name.

    The real new names take no part, so that it makes no difference whether they are given now or added later.
    """
    as_base, as_new = [torch.zeros(0, 2)], [torch.zeros(0, 2)]
    for plays_new, withheld in _folds(labels, len(texts)):
        renumbered = (~plays_new).cumsum(dim=0) - 1
        base = Summary.of(features[~withheld], renumbered[labels[~withheld]], texts[~plays_new])
        queries = withheld.nonzero()[:, 0][:: math.ceil(int(withheld.sum()) / MAX_QUERIES)]
        fits = yardstick.fits(base, texts[plays_new])(features[queries])
        as_base.append(fits[~plays_new[labels[queries]]])
        as_new.append(fits[plays_new[labels[queries]]])
    return torch.cat(as_base), torch.cat(as_new)


def _folds(labels: Tensor, num_base: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Masks of the classes that play new ones, and of the withheld shots: theirs, and some of every other class."""
    fold_of_shot = (rank_in_class(labels) % FOLDS).where(labels.bincount()[labels] > 1, -1)
    for fold in range(FOLDS):
        plays_new = (torch.arange(num_base) % FOLDS == fold) & (num_base > 1)
        if (withheld := plays_new[labels] | (fold_of_shot == fold)).any():
            yield plays_new, withheld


def _below(fits: Tensor, slack: tuple[float, float], num_base: int) -> Tensor:
    """Thresholds [2] that nearly all images like the rehearsed ones reach."""
    mean = fits.mean(dim=0)
    squares = (fits - mean).square().sum(dim=0) + USUAL_IMAGES * USUAL_DEVIATION**2
    # A few classes show only a part of how much classes differ.
    variance = squares / (len(fits) - 1 + USUAL_IMAGES) * (1 + 2 / num_base)
    return mean - torch.tensor(slack) * variance.sqrt() - SPARE_SHARE * (mean[0] - CLEAR_FIT).relu()


def _strictness(listed: Tensor, junk: Tensor) -> float:
    """The rise of the thresholds that best parts these margins. Some junk cannot show that a fall would be safe."""
    rises = torch.linspace(0, 4, 81)[:, None]
    # Soft counts put the threshold inside a gap, and not at its edge.
    rejected, passed = (4 * (rises - listed)).sigmoid().mean(dim=1), (4 * (junk - rises)).sigmoid().mean(dim=1)
    trust = len(junk) / (len(junk) + HALF_TRUST_JUNK)
    return float(rises[(rejected + JUNK_COST * trust * passed).argmin()])
