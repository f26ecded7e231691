"""The metrics of open-world prompt tuning. Labels and columns count the base classes first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

METRICS = ("accuracy", "base", "new", "h", "base_open", "new_open", "auroc", "openworld_auc", "ece")
CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Outcomes:
    """All that the metrics need to know of each test image."""

    labels: np.ndarray
    is_base: np.ndarray
    predicted: np.ndarray  # among all classes
    predicted_in_group: np.ndarray  # among the classes of the image's true group
    probability: np.ndarray  # of `predicted`
    base_score: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def judge(log_probs: np.ndarray, base_score: np.ndarray, labels: np.ndarray, num_base: int) -> Outcomes:
    """`log_probs` is [images, classes]. Of equal columns, the first wins."""
    is_base = labels < num_base
    in_group = is_base[:, None] == (np.arange(log_probs.shape[1]) < num_base)
    return Outcomes(
        labels=labels,
        is_base=is_base,
        predicted=log_probs.argmax(axis=1),
        predicted_in_group=np.where(in_group, log_probs, -np.inf).argmax(axis=1),
        probability=np.exp(log_probs.max(axis=1)),
        base_score=base_score,
    )


def judge_batches(batches: Iterable[tuple[ArrayLike, ArrayLike]], labels: np.ndarray, num_base: int) -> Outcomes:
    """From each batch's log-probabilities and base scores, so that no matrix of all images by all classes is held."""
    parts = []
    for batch in batches:
        log_probs, base_score = map(np.asarray, batch)
        own, labels = np.split(labels, [len(log_probs)])
        parts.append(judge(log_probs, base_score, own, num_base))
    return Outcomes.join(parts)


def compute_metrics(outcomes: Outcomes) -> dict[str, float]:
    """In percent. A metric is left out when a group that it needs has no images."""
    right = outcomes.predicted == outcomes.labels
    right_in_group = outcomes.predicted_in_group == outcomes.labels
    base, new, score = outcomes.is_base, ~outcomes.is_base, outcomes.base_score
    values = {"accuracy": right.mean(), "ece": _calibration_error(outcomes.probability, right)}
    for name, group in (("base", base), ("new", new)):
        if group.any():
            values[name], values[f"{name}_open"] = right_in_group[group].mean(), right[group].mean()
    if base.any() and new.any():
        pairs = int(base.sum()) * int(new.sum())
        values["h"] = harmonic_mean(values["base"], values["new"])
        values["auroc"] = wins(score[base], score[new]) / pairs
        values["openworld_auc"] = wins(score[base & right_in_group], score[new & right_in_group]) / pairs
    return {name: 100 * float(values[name]) for name in METRICS if name in values}


def harmonic_mean(base: float, new: float) -> float:
    return 2 * base * new / (base + new) if base + new else 0.0


def class_metrics(outcomes: Outcomes, num_classes: int) -> list[dict[str, float]]:
    """In percent, by label. A class without images has no recall, and one that is never predicted no precision."""
    hits = outcomes.labels[outcomes.labels == outcomes.predicted]
    right, predicted, images = (
        np.bincount(labels, minlength=num_classes).tolist() for labels in (hits, outcomes.predicted, outcomes.labels)
    )
    totals = ({"precision": p, "recall": i, "f1": (p + i) / 2} for p, i in zip(predicted, images, strict=True))
    return [
        {"images": count} | {name: 100 * hit / total for name, total in own.items() if total}
        for count, hit, own in zip(images, right, totals, strict=True)
    ]


def wins(higher: np.ndarray, lower: np.ndarray) -> float:
    """The number of pairs in which the first is larger, with ties counting half."""
    lower = np.sort(lower)
    return float(np.searchsorted(lower, higher, "left").sum() + np.searchsorted(lower, higher, "right").sum()) / 2


def _calibration_error(probability: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum((probability * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=probability.astype(float) - right)).sum() / len(right))
