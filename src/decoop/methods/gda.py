"""GDA (Wang et al., ICLR 2024): zero-shot logits, plus those of Gaussian classes that share one covariance.

A base class's Gaussian comes from its shots. A new class borrows the shots that are nearest to its name. The two
groups have a covariance each, so their logits cannot be compared: zero-shot CLIP picks the group, as in DePt.

The estimates invert ill-conditioned matrices, so they are made in float64, on the CPU.
"""

from typing import Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.classes import Classes
from decoop.methods.base import Method, MethodOptions, Prediction, Scorer, without_detector
from decoop.methods.dense import Dense
from decoop.methods.groups import joined
from decoop.methods.selection import best, mistakes
from decoop.methods.training import TrainingData

# A new class's mean is that of its 64 nearest among ten views of each shot, and of 16 copies of its text feature.
NEIGHBOURS, VIEWS, TEXT_SHARE = 64, 10, 16 / 80
CROP_SCALE = (0.5, 1.0)
FOLDS = 8


class GDA(Method):
    views: Tensor  # [views, shots, dim], kept for the new names that come later
    base: Dense
    alpha: float  # the weight of the Gaussians' logits
    template: str

    uses_template = True
    any_backbone = True

    class Options(MethodOptions):
        # The authors' values to choose from. The first stands if the shots are too few to tell.
        alphas: tuple[NonNegativeFloat, ...] = Field((0.1, 1e-4, 1e-3, 0.01, 1.0, 10.0, 100.0), min_length=1)
        views: NonNegativeInt = 0  # random crops of each shot; 0 takes it as it is

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        views, labels = data.views(options.views, CROP_SCALE).cpu(), data.shots.labels.cpu()
        alpha = options.alphas[best(cross_validate(data, views, options.alphas))]
        return cls(views, base_discriminant(views, labels), alpha, data.template)

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        texts, num_base = clip.encode_names(self.template, classes.names), len(classes.base)
        groups = [(self.base, texts[:num_base])] if classes.base else []
        if classes.new:
            groups.append((new_discriminant(self.views, texts[num_base:]), texts[num_base:]))

        def score(features: Tensor) -> Prediction:
            zero_shot = [clip.logit_scale * features @ own.T for _, own in groups]
            logits = [
                own + self.alpha * gaussians(features) for own, (gaussians, _) in zip(zero_shot, groups, strict=True)
            ]
            if len(groups) == 1:
                return without_detector(logits[0], num_base)
            base, new = (own.amax(dim=1) for own in zero_shot)
            return without_detector(joined(logits[0], logits[1], base - new), num_base)

        return score


def base_discriminant(views: Tensor, labels: Tensor) -> Dense:
    features, labels = views.flatten(0, 1).double(), labels.repeat(len(views))
    counts = labels.bincount()
    means = features.new_zeros(len(counts), features.shape[1]).index_add_(0, labels, features) / counts[:, None]
    return _discriminant(means, _precision(features - means[labels]), views.device)


def new_discriminant(views: Tensor, texts: Tensor) -> Dense:
    """`texts` is [new, dim]. Each class's precision is measured around its text feature, and they are averaged."""
    features = views.flatten(0, 1).cpu().double()
    # With fewer views than the authors', each counts several times, so that as few shots are neighbours.
    copies = max(1, round(VIEWS / len(views)))
    means, precision = [], features.new_zeros(features.shape[1], features.shape[1])
    for text in texts.cpu().double():
        nearest = (features @ text).topk(min(NEIGHBOURS, len(features))).indices
        neighbours = features[nearest.repeat_interleave(copies)[:NEIGHBOURS]]
        means.append(neighbours.mean(dim=0).lerp(text, TEXT_SHARE))
        precision += _precision(neighbours - text) / len(texts)
    return _discriminant(torch.stack(means), precision, texts.device)


def cross_validate(data: TrainingData, views: Tensor, alphas: tuple[float, ...]) -> Tensor:
    """`mistakes` [alphas, 2] on the base classes. A fold withholds every eighth shot of each class."""
    features, labels = data.shots.features.cpu(), data.shots.labels.cpu()
    weights = data.clip.logit_scale * data.clip.encode_names(data.template, data.classes.base).T.cpu()
    folds = labels.argsort(stable=True).argsort() % FOLDS
    table = torch.zeros(len(alphas), 2)
    for fold in range(FOLDS):
        out = (folds == fold) & (labels.bincount()[labels] > 1)
        zero_shot, gaussians = features[out] @ weights, base_discriminant(views[:, ~out], labels[~out])(features[out])
        table += torch.stack([mistakes(zero_shot + alpha * gaussians, labels[out]) for alpha in alphas])
    return table


def _precision(deviations: Tensor) -> Tensor:
    """[rows, dim] -> [dim, dim], by the ridge estimator of Kubokawa and Srivastava. Rows that do not vary give 0."""
    rows, dim = deviations.shape
    ridge = deviations.square().sum() / max(1, rows - 1)
    if ridge < 1e-10:
        return deviations.new_zeros(dim, dim)
    if rows >= dim:
        return dim * (deviations.T @ deviations + ridge * torch.eye(dim)).inverse()
    # Woodbury's identity inverts the smaller matrix.
    solved = torch.linalg.solve(deviations @ deviations.T + ridge * torch.eye(rows), deviations)
    return dim / ridge * (torch.eye(dim) - deviations.T @ solved)


def _discriminant(means: Tensor, precision: Tensor, device: torch.device) -> Dense:
    """The log-densities, less what all classes have in common, which is large and would cost float32 digits."""
    weight = means @ precision
    bias = -(weight * means).sum(dim=1) / 2
    return Dense(*((part - part.mean(dim=0)).float().to(device) for part in (weight, bias)))
