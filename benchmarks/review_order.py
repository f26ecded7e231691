"""Regenerate the table of benchmarks/README.md that compares orders of labelling, from a folder of embedding files.

python benchmarks/review_order.py FOLDER
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from softdept_tasks import load_folder, text_tower
from tabulate import tabulate

from decoop.api import OpenWorldClassifier
from decoop.classifier.review.order import labelling_order
from decoop.datasets.embeddings import Embeddings
from decoop.inputs.classes import Classes
from decoop.methods.softdept.method import SoftDePt
from decoop.model.listed import LISTED
from decoop.training.data import PLAIN_TEMPLATE, Shots, TrainingData

SEEDS = range(1, 6)
INBOX, JUNK, TEST = 600, 100, 1500  # images of the set in the inbox, of the other sets in it, and held out
BUDGETS = (30, 120)
STARTS = {"Names alone": 0, "4 photos of half the classes": 4}


def fit(file: Embeddings, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Gives probabilities [images, classes], with the file's own labels as columns."""
    labels, names = file.test_labels[rows], np.array(file.classnames)
    base = np.unique(labels)
    new = np.setdiff1d(range(len(names)), base)
    columns, classes = np.r_[base, new].argsort(), Classes(tuple(names[base].tolist()), tuple(names[new].tolist()))
    shots = Shots(torch.from_numpy(file.test_features[rows]), torch.from_numpy(columns[labels]))
    data = TrainingData(text_tower(file.backbone), classes, shots, 1, PLAIN_TEMPLATE)
    score = SoftDePt.fit(data, SoftDePt.Options()).scorer(data.clip, classes)
    return lambda features: score(torch.from_numpy(features)).log_probs.exp().numpy()[:, columns]


def trial(file: Embeddings, others: np.ndarray, shots: int, seed: int) -> dict[tuple[int, str], tuple[float, int]]:
    """For each budget and order, the held-out accuracy and the junk images, which use up turns and teach nothing."""
    rng, count = np.random.default_rng(seed), len(file.classnames)
    rows = rng.permutation(len(file.test_labels))
    first = np.concatenate([rows[file.test_labels[rows] == label][:shots] for label in rng.permutation(count)[::2]])
    inbox, test, _ = np.split(rows[~np.isin(rows, first)], [INBOX, INBOX + TEST])
    features = np.concatenate([file.test_features[inbox], rng.choice(others, JUNK, replace=False)])
    classifier = OpenWorldClassifier(file.classnames, backbone=file.backbone, device="cpu", precision="fp32")
    classifier.fit(list(file.test_features[first]), [file.classnames[label] for label in file.test_labels[first]])
    confidence, is_listed = classifier.predict_proba(features).max(axis=1), classifier.listed_score(features) >= LISTED
    orders = {
        "Random": rng.permutation(len(features)),
        "Least confident": confidence.argsort(),
        "The page's": np.array(labelling_order(features, confidence, is_listed, max(BUDGETS))),
    }
    results = {}
    for budget, (name, order) in itertools.product(BUDGETS, orders.items()):
        chosen = order[:budget]
        predicted = fit(file, np.r_[first, inbox[chosen[chosen < INBOX]]])(file.test_features[test]).argmax(axis=1)
        results[budget, name] = 100 * float((predicted == file.test_labels[test]).mean()), int((chosen >= INBOX).sum())
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    files, table = load_folder(parser.parse_args().folder), []
    for start, shots in STARTS.items():
        found = defaultdict(list)
        for (name, file), seed in itertools.product(files.items(), SEEDS):
            others = np.concatenate([other.test_features[::7] for key, other in files.items() if key != name])
            for key, result in trial(file, others, shots, seed).items():
                found[key].append(result)
        for budget in BUDGETS:
            results = np.reshape([v for (b, _), v in found.items() if b == budget], (-1, len(files), len(SEEDS), 2))
            (random, least, page), junk = results[..., 0], results[..., 1].mean(axis=(1, 2))
            gains = page - random  # [sets, draws]
            by_set = ", ".join(f"{gain:+.1f}" for gain in gains.mean(axis=1))
            overall = f"{gains.mean():+.1f} ± {gains.mean(axis=0).std(ddof=1):.1f}"
            table.append([start, budget, random.mean(), least.mean(), page.mean(), overall, by_set, *junk[::2]])
    header = ["Start", "Labelled", "Random", "Least confident", "The page's", "Gain over random", ", ".join(files)]
    print(tabulate(table, [*header, "Junk at random", "Junk on the page"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
