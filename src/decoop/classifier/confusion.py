"""A picture of which classes are taken for which."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from decoop.evaluation.metrics import Outcomes
from decoop.reports.drawing import picture
from decoop.util.tabular import printable

MOST_CLASSES = 40
NAME_LENGTH = 32


def draw_confusion(outcomes: Outcomes, names: Sequence[str], num_base: int, path: Path) -> None:
    """Of very many classes, those with the most mistakes are shown."""
    wrong = outcomes.labels != outcomes.predicted
    mistakes = np.bincount(np.r_[outcomes.labels[wrong], outcomes.predicted[wrong]], minlength=len(names))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
    counts = np.array([np.bincount(outcomes.predicted[outcomes.labels == row], minlength=len(names)) for row in shown])
    shares, counts = (counts / counts.sum(axis=1, keepdims=True).clip(min=1))[:, shown], counts[:, shown]
    with picture(path) as figure:
        figure.set_size_inches(side := 3 + 0.3 * len(shown), side)
        axes = figure.add_subplot()
        axes.imshow(shares, "Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=7)
        labels = [printable(names[label])[:NAME_LENGTH] + " (new)" * int(label >= num_base) for label in shown]
        axes.set_xticks(range(len(shown)), labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(shown)), labels)
        if 0 < (base_shown := int((shown < num_base).sum())) < len(shown):
            axes.axhline(base_shown - 0.5, color="grey", linewidth=0.8)
            axes.axvline(base_shown - 0.5, color="grey", linewidth=0.8)
        title = f"The {len(shown)} most confused of {len(names)} classes" if len(shown) < len(names) else ""
        axes.set(xlabel="Predicted", ylabel="True", title=title)
