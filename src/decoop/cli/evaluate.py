"""decoop evaluate."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from decoop.cli import options
from decoop.errors import DecoopError
from decoop.evaluation.metrics import class_metrics, compute_metrics
from decoop.inputs.screening import left_out_notice, refuse_too_many
from decoop.util.console import log
from decoop.util.outputs import FIGURE
from decoop.util.tabular import markdown

if TYPE_CHECKING:
    from decoop.classifier.classifier import Classifier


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
    if not args.sources and not args.junk:
        raise DecoopError("Give a folder of labelled images, or one of junk after --junk, or both.")
    classifier = options.load_classifier(args)
    from decoop.classifier.confusion import draw_confusion
    from decoop.classifier.coverage import Answers, coverage_rows
    from decoop.classifier.unlisted import unlisted_metrics

    classes, labels = classifier.model_.classes, list(map(str, classifier.model_.labels))
    sources = options.labelled_images(args, known=labels)
    readable = _readable(classifier, sources.junk) if sources.junk else []
    images, junk = sources.labelled, classifier.transform(readable, cached=True) if readable else None
    junk_scores = None if junk is None else classifier.listed_score(junk)
    if not images.paths:
        _print(unlisted_metrics(None, junk_scores), [], [], args.format)
        return
    outcomes = classifier.evaluate(images.paths, images.labels)
    answers = Answers.of(outcomes)
    metrics = {"labelled_right": answers.labelled_right()} | compute_metrics(outcomes)
    metrics |= unlisted_metrics(outcomes.listed_score, junk_scores)
    if left_out := len(images.paths) - len(outcomes.labels):
        metrics["left_out"] = left_out
    rows = [
        {
            "class": labels[label],
            "group": "base" if label < len(classes.base) else "new",
            "images": own["images"],
            "accuracy": own["recall"],
        }
        for label, own in enumerate(class_metrics(outcomes, len(labels)))
        if own["images"]
    ]
    if junk is not None and junk_scores is not None:
        best = [labels.index(str(label)) for label in classifier.predict(junk)]
        answers = answers.with_junk(best, classifier.predict_proba(junk).max(axis=1), junk_scores)
    _print(metrics, rows, coverage_rows(answers, len(classes.base)), args.format)
    draw_confusion(outcomes, labels, len(classes.base), picture)
    log.info(f"Wrote the confusion matrix to {picture}.")


def _readable(classifier: "Classifier", images: Sequence[Any]) -> list[Any]:
    from decoop.classifier.classifier import Unreadable

    answers = list(classifier.stream(images, cached=True))
    left_out = {str(answer.image): answer.reason for answer in answers if isinstance(answer, Unreadable)}
    refuse_too_many(left_out, len(images))
    if left_out:
        log.warning(left_out_notice(left_out))
    return [answer.image for answer in answers if not isinstance(answer, Unreadable)]


def _print(metrics: dict[str, float], rows: list[dict[str, Any]], coverage: list[dict[str, Any]], form: str) -> None:
    if form == "json":
        print(json.dumps({"metrics": metrics, "classes": rows, "coverage": coverage}, indent=1))
        return
    shown = [[name, f"{value} images" if name == "left_out" else f"{value:.2f}"] for name, value in metrics.items()]
    print(markdown(["metric", "%"], shown))
    if rows:
        cells = [[*map(str, list(row.values())[:3]), f"{row['accuracy']:.2f}"] for row in rows]
        print("", markdown(list(rows[0]), cells), sep="\n")
        cells = [["" if x is None else f"{x:.2f}" for x in row.values()] for row in coverage]
        print("", markdown(list(coverage[0]), cells), sep="\n")
