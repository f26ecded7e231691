"""What SoftDePt keeps of the shots, and the evidence for each class that it draws from them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

HALF_TRUST_SHOTS = 6  # a class with this many shots is trusted half as much as it can be
HALF_TRUST_CLASSES = 3  # likewise for the number of base classes, which place the centre
TYPICAL_VARIANCE = 0.2  # of unit features within a class, over all dimensions; decides only at one shot
BETWEEN_SHARE = 0.1  # of the covariance between class means, added to that within classes
USUAL_DISTANCE = 1.2  # squared and whitened, per dimension: a little beyond the shots, which are near 1
NAME_SLOPE = 0.2  # how far a class's images move when its name's feature moves by one


@dataclass(frozen=True)
class Summary:
    """The base classes. Its size is linear in their number, whatever the number of shots."""

    texts: Tensor  # [base, dim]
    means: Tensor  # [base, dim]
    counts: Tensor  # [base]
    squares: Tensor  # [base], the summed squared distances of a class's shots from their mean
    scatter: Tensor  # [dim, dim], the summed outer products of those differences

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, texts: Tensor) -> "Summary":
        counts = labels.bincount(minlength=len(texts)).float()
        means = torch.zeros_like(texts).index_add_(0, labels, features) / counts[:, None]
        residuals = features - means[labels]
        squares = torch.zeros_like(counts).index_add_(0, labels, residuals.square().sum(dim=1))
        return cls(texts, means, counts, squares, residuals.T @ residuals)

    def cpu(self) -> "Summary":
        return Summary(*(tensor.cpu() for tensor in vars(self).values()))

    @property
    def freedom(self) -> float:
        """The degrees of freedom of `scatter`."""
        return float((self.counts - 1).sum())


class Terms(NamedTuple):
    """A class's logit is a weighted sum of these. Each broadcasts to [images, classes]."""

    name: Tensor  # the zero-shot logit
    look: Tensor  # the whitened cosine to the class's mean image, measured or predicted
    name_bias: Tensor  # the zero-shot logit of that mean image: some names score high on everything
    # The others are zero for a class without shots.
    shots: Tensor  # the price of being a base class, which `shots_look` has to earn back
    shots_name: Tensor  # shots make the name partly redundant
    shots_look: Tensor  # a measured mean counts for more than a predicted one
    spread: Tensor  # images of a varied class lie at lower cosines from its mean
    distance: Tensor  # from the centre; a lone base class is the centre, and has no direction from it

    def stacked(self) -> Tensor:
        """[images, classes, terms]"""
        return torch.stack(torch.broadcast_tensors(*self), dim=2)

    def logits(self, weights: Tensor) -> Tensor:
        total = torch.zeros_like(self.name)
        for term, weight in zip(self, weights.tolist(), strict=True):
            total.add_(term, alpha=weight)
        return total


class Evidence:
    """The base classes, then any new names. A class's terms do not depend on the other new names."""

    def __init__(self, base: Summary, new_texts: Tensor, logit_scale: float) -> None:
        self.num_base = len(base.means)
        self.centre = base.means.mean(dim=0)
        texts = torch.cat([base.texts, new_texts]) - base.texts.mean(dim=0)  # [classes, dim]
        measured = base.means - self.centre
        predicted = _predict_means(texts[: self.num_base], measured, texts[self.num_base :])
        self.means = torch.cat([measured, predicted])  # [classes, dim], from the centre
        self.names = logit_scale * texts
        self.name_bias = ((self.centre + self.means) * self.names).sum(dim=1)

        self.whitener = whitener(base.scatter, base.freedom, measured)
        self.directions = functional.normalize(self.means @ self.whitener, dim=1, eps=1e-3)

        new = (0, len(new_texts))
        self.centre_trust = self.num_base / (self.num_base + HALF_TRUST_CLASSES)
        self.mean_trust = functional.pad(base.counts / (base.counts + HALF_TRUST_SHOTS), new)
        squares = base.squares / _variance(base.scatter, base.freedom)
        spread = (squares + HALF_TRUST_SHOTS) / (base.counts - 1 + HALF_TRUST_SHOTS)
        self.spread = functional.pad(spread.log(), new)

    def hubness(self, base: Summary) -> Tensor:
        """[classes]: how much nearer a new name is to the base images and names than a base name is. Needs two."""
        logits = base.means @ self.names.T  # [base, classes]
        nearest = logits.diagonal_scatter(logits.new_full([self.num_base], -torch.inf)).amax(dim=0)  # but its own
        own, new = (nearest + self.names @ base.texts.mean(dim=0)).tensor_split([self.num_base])
        return functional.pad(new - own.mean(), (self.num_base, 0))

    def terms(self, features: Tensor) -> Terms:
        whitened = (features - self.centre) @ self.whitener
        name = features @ self.names.T
        look = functional.normalize(whitened, dim=1, eps=1e-3) @ self.directions.T
        # The floor keeps an image at the centre from being infinitely near.
        distance = whitened.square().mean(dim=1, keepdim=True).clamp(min=0.25) / USUAL_DISTANCE
        trust = self.centre_trust * self.mean_trust
        return Terms(
            name=name,
            look=self.centre_trust * look,
            name_bias=self.centre_trust * self.name_bias,
            shots=trust,
            shots_name=trust.square() * name,
            shots_look=trust * look,
            spread=self.spread,
            distance=self.mean_trust / self.num_base**2 * distance.log(),
        )


def whitener(scatter: Tensor, freedom: float, means: Tensor) -> Tensor:
    """[dim, dim]. It damps the directions that vary within a class, and a little those shared by classes."""
    identity = torch.eye(len(scatter), dtype=torch.float64)
    # As if dim / 2 more images had varied equally in all directions, so shrinkage fades as data grows.
    imagined = len(scatter) / 2
    isotropic = _variance(scatter, freedom) / len(scatter) * identity
    within = (scatter.double() + imagined * isotropic) / (freedom + imagined)
    between = means.double().T @ means.double() / len(means)
    factor = torch.linalg.cholesky(within + BETWEEN_SHARE * between)
    return torch.linalg.solve_triangular(factor, identity, upper=False).T.float()


def _variance(scatter: Tensor, freedom: float) -> float:
    return (float(scatter.trace()) + TYPICAL_VARIANCE) / (freedom + 1)


def _predict_means(texts: Tensor, means: Tensor, new_texts: Tensor) -> Tensor:
    """Ridge regression from centred name features to centred mean images, shrunk toward NAME_SLOPE."""
    ridge = texts.square().sum(dim=1).mean() + 1e-4  # the names explain about half of the variance
    gram = texts.T @ texts + ridge * torch.eye(texts.shape[1])
    influence = torch.linalg.solve(gram, new_texts.T).T @ texts.T  # [new, base]
    return NAME_SLOPE * new_texts + influence @ (means - NAME_SLOPE * texts)
