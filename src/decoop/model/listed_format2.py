"""The listed score of model files of format 2, which must go on answering as they did. Nothing fits one any more.

An image passes by the shots if some class fits it far better than general words do, and it is not too far from the
shots. It also passes if the name of a class without shots fits it clearly.

Fits, margins and thresholds are all in standard deviations of the general words' fits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.vocabulary import standing
from decoop.methods.softdept.evidence import Evidence, Summary
from decoop.model.listed import Measure

DISTANCE_WEIGHT = 3.0  # the fit that is lost when the squared distance from the shots grows by a factor of e
DISTANCE_STEEPNESS = 3.0  # so that distance decides for far images, and leaves the order of the near ones alone
NAME_THRESHOLD, NAME_GROWTH = 0.5, 0.35  # for one name; and its growth with the log of their number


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
