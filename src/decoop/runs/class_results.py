"""TEST.PER_CLASS_RESULT and TEST.COMPUTE_CMAT, in Dassl's forms."""

import io
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from decoop.evaluation.metrics import Outcomes, class_metrics
from decoop.evaluation.records import RunRecord
from decoop.util.console import log
from decoop.util.files import write_atomically
from decoop.util.tabular import printable


def report_classes_again(cfg: Any, folder: Path) -> None:
    """For a run that finished earlier, perhaps without these keys."""
    if cfg.TEST.PER_CLASS_RESULT or cfg.TEST.COMPUTE_CMAT:
        run = RunRecord(folder, {})
        report_classes(cfg, run.outcomes(), run.classnames(), folder)


def report_classes(cfg: Any, outcomes: Outcomes, names: Sequence[str], folder: Path) -> None:
    """`cfg` is ours or Dassl's."""
    if cfg.TEST.PER_CLASS_RESULT:
        _log_classes(outcomes, names)
    if cfg.TEST.COMPUTE_CMAT:
        counts = np.zeros((len(names), len(names)))  # [true, predicted]
        np.add.at(counts, (outcomes.labels, outcomes.predicted), 1)
        torch.save(counts / counts.sum(axis=1, keepdims=True).clip(min=1), content := io.BytesIO())
        write_atomically(folder / "cmat.pt", content.getvalue())
        log.info(f"Confusion matrix is saved to {folder / 'cmat.pt'}")


def _log_classes(outcomes: Outcomes, names: Sequence[str]) -> None:
    """A class's recall is what Dassl calls its accuracy."""
    classes = {label: own for label, own in enumerate(class_metrics(outcomes, len(names))) if own["images"]}
    lines = ["=> per-class result"]
    for label, own in classes.items():
        precision = f"{own['precision']:.2f}%" if "precision" in own else "never predicted"
        lines.append(
            f"* class: {label} ({printable(names[label])})\ttotal: {own['images']:,}\t"
            f"correct: {own['images'] * own['recall'] / 100:,.0f}\tacc: {own['recall']:.2f}%\t"
            f"precision: {precision}\trecall: {own['recall']:.2f}%"
        )
    log.info("\n".join([*lines, f"* average: {statistics.fmean(own['recall'] for own in classes.values()):.2f}%"]))
