"""DeCoOp's leave-out idea: rehearse the open world on the base shots, to weigh the evidence."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from decoop.methods.softdept.evidence import Evidence, Summary

FOLDS = 4  # an episode withholds one class in this many, and one shot in this many of the other classes
REPEATS = 2
MAX_QUERIES = 1000  # in an episode: ample for a few weights, and it keeps the cost linear in classes


class Episode(NamedTuple):
    terms: Tensor  # [queries, classes, terms]
    labels: Tensor  # [queries]
    importance: Tensor  # [queries], how many observations each counts for


def rehearse(features: Tensor, labels: Tensor, texts: Tensor, logit_scale: float, seed: int) -> list[Episode]:
    """Classify withheld shots while some base classes play new ones, known by their names alone."""
    generator = torch.Generator().manual_seed(seed)
    episodes = []
    for plays_new in _folds(len(texts), generator):
        order = plays_new.int().argsort(stable=True)  # the classes that stay base come first
        num_base = int((~plays_new).sum())
        shuffle = torch.randperm(len(labels), generator=generator)
        images, classes = features[shuffle], order.argsort()[labels[shuffle]]

        counts, rank = classes.bincount()[classes], rank_in_class(classes)
        withheld = (classes >= num_base) | ((rank < counts / FOLDS) & (counts > 1))
        queries = (withheld & (rank < MAX_QUERIES / len(texts))).nonzero()[:MAX_QUERIES, 0]
        # A class without a query could never be the answer, which would count against its whole group.
        columns, answers, sizes = classes[queries].unique(return_inverse=True, return_counts=True)
        if len(columns) < 2 or columns[0] >= num_base:
            continue  # no choice to make, or no base image to spare, as at one shot

        base = Summary.of(images[~withheld], classes[~withheld], texts[order[:num_base]])
        terms = Evidence(base, texts[order[num_base:]], logit_scale).terms(images[queries])
        # Images of a class share the quirks of its name, so over all episodes a class is one observation.
        episodes.append(Episode(terms.stacked()[:, columns], answers, 1 / (sizes[answers] * FOLDS * REPEATS)))
    return episodes


def fit_weights(episodes: Sequence[Episode], mean: Tensor, deviation: Tensor) -> Tensor:
    """The most probable weights under a normal prior, by Newton's method. The loss is convex."""

    def loss(shift: Tensor) -> float:
        weights = mean + deviation * shift
        errors = (
            importance @ functional.cross_entropy(terms @ weights, labels, reduction="none")
            for terms, labels, importance in episodes
        )
        return float(sum(errors, shift @ shift / 2))

    shift = torch.zeros_like(mean)  # from the mean, in deviations
    current = loss(shift)
    for _ in range(30):
        gradient, hessian = shift.clone(), torch.eye(len(mean))
        for episode in episodes:
            first, second = _derivatives(episode, mean + deviation * shift)
            gradient += deviation * first
            hessian += deviation[:, None] * second * deviation
        step = torch.linalg.solve(hessian, gradient)
        while (gain := float(gradient @ step)) > 1e-4 and (lower := loss(shift - step)) > current:
            step /= 2
        if not gain > 1e-4:
            break
        shift, current = shift - step, lower
    return mean + deviation * shift


def accuracy(episodes: Sequence[Episode], weights: Tensor) -> float:
    """The share of right answers, with each class counting alike. Without episodes it is 0."""
    right = sum(float(own.importance @ ((own.terms @ weights).argmax(dim=1) == own.labels).float()) for own in episodes)
    return right / (sum(float(own.importance.sum()) for own in episodes) or 1)


def _derivatives(episode: Episode, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient [terms] and Hessian [terms, terms] of the episode's cross-entropy."""
    terms, labels, importance = episode
    # The floor keeps out subnormal numbers, which slow a CPU many times over.
    probabilities = (terms @ weights).log_softmax(dim=1).clamp(min=-30).exp()
    surprise = terms - probabilities[:, None] @ terms  # [queries, classes, terms]
    scaled = (surprise * (importance[:, None] * probabilities).sqrt()[:, :, None]).flatten(end_dim=1)
    return -importance @ surprise[torch.arange(len(labels)), labels], scaled.T @ scaled


def _folds(num_classes: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Masks [classes]. Each class is in REPEATS of them."""
    for _ in range(REPEATS):
        fold_of_class = torch.randperm(num_classes, generator=generator) % FOLDS
        yield from (fold_of_class == fold for fold in range(FOLDS))


def rank_in_class(labels: Tensor) -> Tensor:
    """For each row, the number of earlier rows with its label."""
    counts = labels.bincount()
    return labels.argsort(stable=True).argsort() - (counts.cumsum(dim=0) - counts)[labels]
