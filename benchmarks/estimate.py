"""Hold `fit`'s accuracy estimate against the accuracy on other images, for fair and unfair training data.

python benchmarks/estimate.py FOLDER
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from softdept_tasks import load_folder
from tabulate import tabulate

from decoop.api import OpenWorldClassifier
from decoop.classifier import cross_validation
from decoop.classifier.estimate import objection
from decoop.datasets.embeddings import Embeddings
from decoop.util.console import log

SEEDS = range(1, 6)
CLASSES, POOL = 12, 60  # and at most so many images of a class can be labelled
HEADERS = (
    "Training data",
    "True",
    "Plain cross-validation",
    "Its error",
    "Its worst",
    "Withheld",
    "Estimate's error",
    "In range",
)


def trials(file: Embeddings, seed: int) -> Iterator[tuple[str, list[float]]]:
    """For each kind of training data: the true accuracy, plain cross-validation's, the estimate and its margin."""
    rng = np.random.default_rng(seed)
    classes = rng.permutation(len(file.classnames))[:CLASSES]
    members = [rng.permutation(np.flatnonzero(file.test_labels == label)) for label in classes]
    pools = [rows[: min(POOL, int(0.6 * len(rows)))] for rows in members]
    tests = [rows[len(own) :][:200] for rows, own in zip(members, pools, strict=True)]
    features, names = file.test_features, np.array(file.classnames)[file.test_labels]
    classifier = OpenWorldClassifier([file.classnames[label] for label in classes], backbone=file.backbone)

    def wrong(rows: np.ndarray) -> np.ndarray:
        return rows[classifier.predict(features[rows]) != names[rows]]

    def trial(rows: np.ndarray) -> list[float]:
        classifier.fit(features[rows], names[rows])
        true = np.mean([1 - len(wrong(test)) / len(test) for test in tests if names[test[0]] in names[rows]])
        with mock.patch.object(cross_validation, "objection", wraps=objection) as judged:
            result = classifier.estimate_accuracy(features[rows], names[rows])
        plain = judged.call_args.args[1].right.mean() if judged.called else np.nan
        return [100 * true, 100 * plain, *((result.accuracy, result.margin) if result else (np.nan, np.nan))]

    yield "8 random images a class", trial(np.concatenate([rows[:8] for rows in pools]))
    sizes = (max(2, int(POOL / rank**1.6)) for rank in range(1, CLASSES + 1))
    yield "Long-tailed, 60 to 2", trial(np.concatenate([rows[:size] for rows, size in zip(pools, sizes, strict=False)]))
    classifier.fit()
    if len(mistakes := wrong(np.concatenate(pools))):
        yield "The mistakes of names alone", trial(mistakes)
    first = np.concatenate([rows[:4] for rows in pools])
    classifier.fit(features[first], names[first])
    both = np.concatenate([first, wrong(np.concatenate([rows[4:] for rows in pools]))])
    yield "4 a class, and their model's mistakes", trial(both)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .npz files, as `decoop embed` writes them")
    log.setLevel(logging.ERROR)
    results: dict[str, list[list[float]]] = {}
    for file in load_folder(parser.parse_args().folder).values():
        for kind, figures in (trial for seed in SEEDS for trial in trials(file, seed)):
            results.setdefault(kind, []).append(figures)
    rows = []
    for kind, runs in results.items():
        true, plain, estimate, margin = np.ma.masked_invalid(runs).T
        errors = [abs(values - true) for values in (plain, estimate)]
        counts = [
            f"{len(runs) - estimate.count()} of {len(runs)}",
            f"{(errors[1] <= margin).sum()} of {margin.count()}",
        ]
        rows.append(
            [kind, true.mean(), plain.mean(), errors[0].mean(), errors[0].max(), counts[0], errors[1].mean(), counts[1]]
        )
    print(
        tabulate(
            [[f"{x:.1f}" if isinstance(x, float) else str(x) for x in row] for row in rows], HEADERS, "github", ".1f"
        )
    )


if __name__ == "__main__":
    main()
