"""Tip-Adapter (Zhang et al., ECCV 2022), training-free: zero-shot logits, plus the likeness to each class's shots.

A class's logit gains alpha * exp(-beta * (1 - cosine)) for each of its shots. A new class has none, and gains nothing.
The sums over shots are made on the CPU, where they come out the same every time.
"""

import itertools
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.inputs.classes import Classes
from decoop.methods.zeroshot import ZeroShot
from decoop.training.data import TrainingData
from decoop.training.method import Method, MethodOptions, Prediction, Scorer, without_detector
from decoop.training.selection import best, mistakes

# It spans the widest of the ranges that the authors search.
GRID = (0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.5, 2.0, 3.0, 5.0, 7.0, 10.0, 15.0, 20.0, 30.0, 50.0)
CROP_SCALE = (0.5, 1.0)
MOST_WITHHELD, AT_ONCE = 2048, 128


class TipAdapter(Method):
    shots: Tensor  # [shots, dim]
    labels: Tensor  # [shots]
    template: str
    closed: tuple[float, float]  # alpha and beta among the base classes alone
    open: tuple[float, float]  # and beside new classes, which the first pair would drown

    uses_template = True
    any_backbone = True

    class Options(MethodOptions):
        # The values to choose from. The first of each is the authors', and stands if no shot can be withheld.
        alphas: tuple[NonNegativeFloat, ...] = Field((1.17, *GRID), min_length=1)
        betas: tuple[PositiveFloat, ...] = Field((1.0, *GRID), min_length=1)
        views: NonNegativeInt = 0  # a shot is the mean of so many random crops; 0 takes it as it is

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        def shots_of(own: TrainingData) -> Tensor:
            return F.normalize(own.views(options.views, CROP_SCALE).mean(dim=0), dim=1).cpu()

        shots, labels, held_out = shots_of(data), data.shots.labels.cpu(), data.for_validation()
        pairs = [(alpha, beta) for beta, alpha in itertools.product(options.betas, options.alphas)]
        as_base, as_new = leave_one_out(held_out, shots if held_out is data else shots_of(held_out), options)
        return cls(shots, labels, data.template, pairs[best(as_base)], pairs[best(as_base + as_new)])

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        zero_shot = ZeroShot((self.template,))
        if not classes.base:
            return zero_shot.scorer(clip, classes)
        weights, (alpha, beta) = zero_shot.weights(clip, classes.names), self.open if classes.new else self.closed
        labels = self.labels.cpu()
        counts = labels.bincount()

        def score(features: Tensor) -> Prediction:
            cached = likeness((self.shots @ features.T).cpu(), labels, counts, beta).to(features.device)
            return without_detector(
                features @ weights + alpha * F.pad(cached, (0, len(classes.new))), len(classes.base)
            )

        return score


def likeness(cosines: Tensor, labels: Tensor, counts: Tensor, beta: float) -> Tensor:
    """[shots, images] -> [images, base]. A small class counts as the largest does: the authors repeat its shots."""
    rows = labels[:, None].expand_as(cosines)
    sums = cosines.new_zeros(len(counts), cosines.shape[1]).scatter_add(0, rows, (beta * (cosines - 1)).exp())
    return sums.T * counts.max() / counts


def leave_one_out(data: TrainingData, shots: Tensor, options: TipAdapter.Options) -> Tensor:
    """`mistakes` [2, betas * alphas, 2] on shots that play base images, and on the same ones playing new images."""
    labels = data.shots.labels.cpu()
    counts = labels.bincount()
    weights = ZeroShot((data.template,)).weights(data.clip, data.classes.base).cpu()
    table = shots.new_zeros(2, len(options.betas), len(options.alphas), 2)
    order = torch.randperm(len(labels), generator=data.rng("withheld"))
    withheld = order[counts[labels[order]] > 1][:MOST_WITHHELD]
    for rows in withheld.split(AT_ONCE):
        features, truth = data.shots.features[rows].cpu(), labels[rows]
        zero_shot, own = features @ weights, F.one_hot(truth, len(counts))
        cosines = (shots @ features.T).scatter(0, rows[None], -torch.inf)
        for b, beta in enumerate(options.betas):
            cached = likeness(cosines, labels, counts, beta)
            # As a base image, its class is one shot short, and is scaled up again. As a new one, its class has none.
            for role, gain in enumerate((cached * counts / (counts - own), cached * (1 - own))):
                table[role, b] += torch.stack([mistakes(zero_shot + alpha * gain, truth) for alpha in options.alphas])
    return table.flatten(1, 2)
