"""decoop evaluate."""

import argparse
import json
from pathlib import Path

from decoop.cli import options
from decoop.console import log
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
    classifier = options.load_classifier(args)
    from decoop.evaluation.confusion import draw_confusion, per_class

    classes, labels = classifier.model_.classes, list(map(str, classifier.model_.labels))
    images = read_labelled(args.images, known=labels)
    outcomes = classifier.evaluate(images.paths, images.labels)
    metrics, counts = compute_metrics(outcomes), zip(*per_class(outcomes, len(labels)), strict=True)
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
    if args.format == "json":
        print(json.dumps({"metrics": metrics, "classes": rows}, indent=1))
    else:
        print(markdown(["metric", "%"], [[name, f"{value:.2f}"] for name, value in metrics.items()]), end="\n\n")
        print(markdown(list(rows[0]), [[*map(str, list(row.values())[:3]), f"{row['accuracy']:.2f}"] for row in rows]))
    draw_confusion(outcomes, labels, len(classes.base), picture)
    log.info(f"Wrote the confusion matrix to {picture}.")
