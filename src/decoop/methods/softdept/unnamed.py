"""SoftDePt for base classes whose names say nothing: their looks alone stand against the new classes' names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from decoop.backbone.vocabulary import encode_vocabulary
from decoop.methods.softdept.evidence import TYPICAL_VARIANCE, Evidence, Summary
from decoop.training.data import TrainingData
from decoop.training.unnamed import class_means

# In the order of `UnnamedTerms`. They are not rehearsed, since a class without a name cannot play a new one.
# From `benchmarks/labels.py FOLDER weights`.
WEIGHTS = (0.63, 11.98, -0.29, -4.55, 15.73, 2.22, 1.26, -1.50, 0.74, 0.28)
WORD_SHARPNESS = 30.0  # of the softmax that picks the general words nearest to a class
WORDS_AS_NAMES = 1  # how many new names those words count for, in saying what the images are about


class UnnamedTerms(NamedTuple):
    """The first six are as in `Terms`. Each broadcasts to [images, classes]."""

    name: Tensor
    look: Tensor
    name_bias: Tensor
    shots: Tensor
    shots_look: Tensor
    spread: Tensor
    # The others are zero for a new class.
    is_base: Tensor
    distance: Tensor  # from the class's mean
    remoteness: Tensor  # the distance from the centre, which puts that from the mean in proportion
    rival: Tensor  # the zero-shot logit of the new names that fit the class, which its own name would have matched

    def stacked(self) -> Tensor:
        """[images, classes, terms]"""
        return torch.stack(torch.broadcast_tensors(*self), dim=2)


@dataclass(frozen=True)
class Unnamed:
    mask: Tensor  # [base]
    common: Tensor  # [dim], a blend of the general words that fit the base classes

    @classmethod
    def of(cls, data: TrainingData) -> "Unnamed":
        vocabulary = encode_vocabulary(data.clip)
        common = (WORD_SHARPNESS * class_means(data.shots) @ vocabulary.T).softmax(dim=1).mean(dim=0) @ vocabulary
        return cls(~data.named, common)

    def logits(
        self, base: Summary, new_texts: Tensor, logit_scale: float, weights: Tensor
    ) -> tuple[Evidence, Callable[[Tensor], Tensor]]:
        """Looks decide each unnamed class's probability. Plain SoftDePt, with `weights`, divides up the rest."""
        blind, mask = UnnamedEvidence(base, self.common.cpu(), new_texts, logit_scale), self.mask.cpu()
        if mask.all():
            return blind.evidence, blind.logits
        plain = Evidence(_only(base, ~mask), new_texts, logit_scale)
        is_unnamed = functional.pad(mask, blind.new)
        unnamed, named = is_unnamed.nonzero()[:, 0], (~is_unnamed).nonzero()[:, 0]
        order = torch.cat([unnamed, named]).argsort()

        def logits(images: Tensor) -> Tensor:
            by_looks, among_named = blind.logits(images), plain.terms(images).logits(weights).log_softmax(dim=1)
            rest = by_looks[:, named].logsumexp(dim=1, keepdim=True)
            return torch.cat([by_looks[:, unnamed], rest + among_named], dim=1)[:, order]

        return blind.evidence, logits


def _only(base: Summary, kept: Tensor) -> Summary:
    """Those classes, which are taken to vary as all the classes do."""
    scatter = base.scatter * (base.counts[kept] - 1).sum() / max(base.freedom, 1)
    return Summary(base.texts[kept], base.means[kept], base.counts[kept], base.squares[kept], scatter)


class UnnamedEvidence:
    """Every base class gets the same stand-in for a name: the middle of the new names, and of `common`."""

    def __init__(self, base: Summary, common: Tensor, new_texts: Tensor, logit_scale: float) -> None:
        stand_in = (new_texts.sum(dim=0) + WORDS_AS_NAMES * common) / (len(new_texts) + WORDS_AS_NAMES)
        self.evidence = Evidence(replace(base, texts=stand_in.expand_as(base.texts)), new_texts, logit_scale)
        self.base, self.new = base, (0, len(new_texts))
        names = self.evidence.names[len(base.means) - 1 :]  # the stand-in, which is zero, and the new names
        self.rivals = (base.means @ names.T / 2).softmax(dim=1) @ names  # [base, dim]
        variance = (base.scatter.trace() + TYPICAL_VARIANCE) / (base.freedom + 1)
        self.usual_distance = variance * (1 + 1 / base.counts)

    def logits(self, features: Tensor) -> Tensor:
        terms = zip(self.terms(features), WEIGHTS, strict=True)
        return sum((weight * term for term, weight in terms), torch.zeros(()))

    def terms(self, features: Tensor) -> UnnamedTerms:
        terms, means = self.evidence.terms(features), self.base.means
        distance = (1 - 2 * features @ means.T + means.square().sum(dim=1)) / self.usual_distance
        whitened = (features - self.evidence.centre) @ self.evidence.whitener
        is_base = functional.pad(torch.ones(len(means)), self.new)
        return UnnamedTerms(
            name=terms.name,
            look=terms.look,
            name_bias=terms.name_bias,
            shots=terms.shots,
            shots_look=terms.shots_look,
            spread=terms.spread,
            is_base=is_base,
            distance=functional.pad(distance.clamp(min=0.25).log(), self.new),
            remoteness=is_base * whitened.square().mean(dim=1, keepdim=True).clamp(min=0.25).log(),
            rival=functional.pad(features @ self.rivals.T, self.new),
        )
