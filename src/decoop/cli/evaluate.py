"""decoop evaluate."""

import argparse
import json
from pathlib import Path
from typing import Any

from decoop.cli import options
from decoop.console import log
from decoop.errors import DecoopError
from decoop.evaluation.metrics import compute_metrics
from decoop.inputs.labelled import read_labelled
from decoop.outputs import FIGURE
from decoop.tabular import markdown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_labelled_images(parser)
    parser.add_argument("--format", choices=("table", "json"), default="table")
    parser.add_argument(
        "--confusion", type=Path, metavar="FILE", help="the picture (default: MODEL-confusion.png, here)"
    )


def run(args: argparse.Namespace) -> None:
    picture = args.confusion or Path(f"{args.model.stem}-confusion.png")
    FIGURE.check(picture)
    junk = options.junk_images(args)
    if not args.images and not junk:
        raise DecoopError("Give a folder of labelled images, or one of junk after --junk, or both.")
    classifier = options.load_classifier(args)
    from decoop.evaluation.confusion import draw_confusion, per_class
    from decoop.evaluation.unlisted import unlisted_metrics

    junk_scores = classifier.listed_score(junk) if junk else None
    if not args.images:
        _print(unlisted_metrics(None, junk_scores), [], args.format)
        return
    classes, labels = classifier.model_.classes, list(map(str, classifier.model_.labels))
    images = read_labelled(args.images, known=labels)
    outcomes = classifier.evaluate(images.paths, images.labels)
    metrics, counts = compute_metrics(outcomes), zip(*per_class(outcomes, len(labels)), strict=True)
    metrics |= unlisted_metrics(outcomes.listed_score, junk_scores)
    rows = [
        {
            "class": labels[label],
            "group": "base" if label < len(classes.base) else "new",
            "images": int(total),
            "accuracy": 100 * float(right / total),
        }
        for label, (total, right) in enumerate(counts)
        if total
    ]
    _print(metrics, rows, args.format)
    draw_confusion(outcomes, labels, len(classes.base), picture)
    log.info(f"Wrote the confusion matrix to {picture}.")


def _print(metrics: dict[str, float], rows: list[dict[str, Any]], form: str) -> None:
    if form == "json":
        print(json.dumps({"metrics": metrics, "classes": rows}, indent=1))
        return
    print(markdown(["metric", "%"], [[name, f"{value:.2f}"] for name, value in metrics.items()]))
    if rows:
        cells = [[*map(str, list(row.values())[:3]), f"{row['accuracy']:.2f}"] for row in rows]
        print("", markdown(list(rows[0]), cells), sep="\n")
