"""Precision against coverage: what a floor on the probability gains, and how many images it leaves unanswered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from decoop.classifier.unlisted import ListedOutcomes
from decoop.model.listed import LISTED

FLOORS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
JUNK = -1  # the true label of an image of no class


class Answers(NamedTuple):
    """Each is [images]. Labels count the base classes first."""

    truth: np.ndarray
    predicted: np.ndarray
    probability: np.ndarray
    is_listed: np.ndarray  # the model's verdict, without which it gives no label

    @classmethod
    def of(cls, outcomes: ListedOutcomes) -> "Answers":
        scores = np.ones(len(outcomes.labels)) if outcomes.listed_score is None else outcomes.listed_score
        return cls(outcomes.labels, outcomes.predicted, outcomes.probability, scores >= LISTED)

    def labelled_right(self) -> float:
        """The percent of the images to which `decoop predict` gives their own label, and not another or none."""
        return 100 * float((self.is_listed & (self.predicted == self.truth)).mean())

    def with_junk(self, predicted: Sequence[int], probability: np.ndarray, listed_score: np.ndarray) -> "Answers":
        junk = (np.full(len(predicted), JUNK), np.array(predicted), probability, listed_score >= LISTED)
        return Answers(*(np.append(*pair) for pair in zip(self, junk, strict=True)))


def coverage_rows(answers: Answers, num_base: int) -> list[dict[str, float | None]]:
    """In percent, for each floor: over all classes, and if there are both kinds, over base and over new ones.

    Coverage is over the images that truly are of a group's classes. Precision is over the labels given from that group,
    since those are what a user sees, and so a label on junk counts against it. It is None where no label was given.
    """
    truth, predicted, probability, is_listed = answers
    groups = {"": (truth != JUNK, np.ones(len(truth), bool))}
    if num_base and max(truth.max(), predicted.max()) >= num_base:
        groups["base_"] = ((truth != JUNK) & (truth < num_base), predicted < num_base)
        groups["new_"] = (truth >= num_base, predicted >= num_base)
    rows = []
    for floor in FLOORS:
        answered = is_listed & (probability >= floor)
        row: dict[str, float | None] = {"min_probability": floor}
        for prefix, (truly, said) in groups.items():
            row[f"{prefix}coverage"] = _percent(answered[truly])
            row[f"{prefix}precision"] = _percent((predicted == truth)[answered & said])
        rows.append(row)
    return rows


def _percent(hits: np.ndarray) -> float | None:
    return 100 * float(hits.mean()) if len(hits) else None
