"""GDA (Wang et al., ICLR 2024): zero-shot logits, plus those of Gaussian classes that share one covariance.

A base class's Gaussian comes from its shots. A new class borrows the shots that are nearest to its name. The two
groups have a covariance each, so their logits cannot be compared: zero-shot CLIP picks the group, as in DePt.

The estimates invert ill-conditioned matrices, so they are made in float64, on the CPU.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.dense import Dense
from decoop.training.groups import joined
from decoop.training.method import Method, MethodOptions, Prediction, Scorer, without_detector
from decoop.training.selection import best, mistakes

# A new class's mean is that of the 64 shots nearest to its name, and of 16 copies of its text feature.
NEIGHBOURS, TEXT_SHARE = 64, 16 / 80
CROP_SCALE = (0.5, 1.0)
FOLDS = 8


class Trial(NamedTuple):
    """Gaussians that were fitted without some of the shots."""

    rows: Tensor  # a mask of those shots
    columns: Tensor  # the classes that they choose among
    gaussians: Dense


class GDA(Method):
    views: Tensor  # [views, shots, dim], kept for the new names that come later
    base: Dense
    base_alpha: float  # the weight of the Gaussians' logits
    new_alpha: float  # the two precisions differ in scale, so one weight would not suit both
    template: str

    uses_template = True
    any_backbone = True

    class Options(MethodOptions):
        # The authors' values to choose from. The first stands if the shots are too few to tell.
        alphas: tuple[NonNegativeFloat, ...] = Field((0.1, 1e-4, 1e-3, 0.01, 1.0, 10.0, 100.0), min_length=1)
        views: NonNegativeInt = 0  # random crops of each shot; 0 takes it as it is

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        views, held_out, alphas = data.views(options.views, CROP_SCALE).cpu(), data.for_validation(), options.alphas
        trial_views = views if held_out is data else held_out.views(options.views, CROP_SCALE).cpu()
        features, labels = held_out.shots.features.cpu(), data.shots.labels.cpu()
        texts = data.clip.encode_names(data.template, data.classes.base).cpu()
        zero_shot = data.clip.logit_scale * features @ texts.T

        def chosen(trials: Iterator[Trial]) -> float:
            table = torch.zeros(len(alphas), 2)
            for rows, columns, gaussians in trials:
                plain, added = zero_shot[rows][:, columns], gaussians(features[rows])
                truth = torch.searchsorted(columns, labels[rows])
                table += torch.stack([mistakes(plain + alpha * added, truth) for alpha in alphas])
            return alphas[best(table)]

        base_alpha = chosen(withheld_shots(trial_views, labels))
        new_alpha = chosen(withheld_classes(trial_views, labels, texts))
        return cls(views, base_discriminant(views, labels), base_alpha, new_alpha, data.template)

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        texts, num_base = clip.encode_names(self.template, classes.names), len(classes.base)
        new_gaussians = new_discriminant(self.views, texts[num_base:]) if classes.new else None

        def score(features: Tensor) -> Prediction:
            base, new = (clip.logit_scale * features @ texts.T).tensor_split([num_base], dim=1)
            groups = [base + self.base_alpha * self.base(features)] if classes.base else []
            groups += [new + self.new_alpha * new_gaussians(features)] if new_gaussians else []
            if len(groups) == 1:
                return without_detector(groups[0], num_base)
            return without_detector(joined(groups[0], groups[1], base.amax(dim=1) - new.amax(dim=1)), num_base)

        return score


def base_discriminant(views: Tensor, labels: Tensor) -> Dense:
    features, labels = views.flatten(0, 1).double(), labels.repeat(len(views))
    counts = labels.bincount()
    means = features.new_zeros(len(counts), features.shape[1]).index_add_(0, labels, features) / counts[:, None]
    return _discriminant(means, _precision(features - means[labels]), views.device)


def new_discriminant(views: Tensor, texts: Tensor) -> Dense:
    """`texts` is [new, dim]. Each class's precision is measured around its text feature, and they are averaged."""
    features, names = views.flatten(0, 1).cpu().double(), texts.cpu().double()
    count, dim = min(NEIGHBOURS, len(features)), features.shape[1]
    nearest = torch.cat([(part @ features.T).topk(count).indices for part in names.split(128)])
    means, precision = torch.empty_like(names), features.new_zeros(dim, dim)
    for number, (rows, name) in enumerate(zip(nearest, names, strict=True)):
        means[number] = features[rows].mean(dim=0).lerp(name, TEXT_SHARE)
        precision += _precision(features[rows] - name)
    return _discriminant(means, precision / len(names), texts.device)


def withheld_shots(views: Tensor, labels: Tensor) -> Iterator[Trial]:
    """Each fold withholds every eighth shot of a class, but never its only one."""
    counts, folds = labels.bincount(), labels.argsort(stable=True).argsort() % FOLDS
    for fold in range(FOLDS):
        rows = (folds == fold) & (counts[labels] > 1)
        yield Trial(rows, torch.arange(len(counts)), base_discriminant(views[:, ~rows], labels[~rows]))


def withheld_classes(views: Tensor, labels: Tensor, texts: Tensor) -> Iterator[Trial]:
    """Each half of the base classes plays new ones, and borrows the other half's shots."""
    for half in (0, 1):
        rows, columns = labels % 2 == half, torch.arange(len(texts))[half::2].contiguous()
        if len(columns) > 1:
            yield Trial(rows, columns, new_discriminant(views[:, ~rows], texts[columns]))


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
