"""How well a model tells images of its classes from junk."""

from dataclasses import dataclass

import numpy as np

from decoop.evaluation.metrics import Outcomes, wins
from decoop.model.listed import LISTED


@dataclass(frozen=True)
class ListedOutcomes(Outcomes):
    listed_score: np.ndarray | None = None  # None for a model that has none


def unlisted_metrics(listed: np.ndarray | None, junk: np.ndarray | None) -> dict[str, float]:
    """In percent, from the listed scores of images of listed classes, and of junk."""
    metrics = {}
    if listed is not None:
        metrics["listed_rejected"] = (listed < LISTED).mean()
    if junk is not None:
        metrics["junk_caught"] = (junk < LISTED).mean()
    if listed is not None and junk is not None:
        metrics["junk_auroc"] = wins(listed, junk) / (len(listed) * len(junk))
    return {name: 100 * float(value) for name, value in metrics.items()}
