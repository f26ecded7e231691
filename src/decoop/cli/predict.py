"""decoop predict."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from decoop.cli import options
from decoop.console import log, progress
from decoop.errors import DecoopError
from decoop.evaluation.review_page import ContactSheet
from decoop.inputs.folders import find_images, report_others
from decoop.names import listing
from decoop.outputs import PAGE
from decoop.tabular import printable, write_csv

COLUMNS = ("path", "label", "probability", "base_score", "listed_score")
Row = tuple[str, str, float, float, float | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="images, or folders searched at any depth")
    parser.add_argument("-k", "--top-k", type=int, default=1, metavar="K", help="rows for each image, the best first")
    parser.add_argument("--keep-all", action="store_true", help="also label images that seem to be of no class")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a page of each label's least certain images")


def run(args: argparse.Namespace) -> int:
    if args.top_k < 1:
        raise DecoopError("--top-k must be at least 1.")
    if args.html:
        PAGE.check(args.html)
    problems: list[str] = []
    others: Counter[str] = Counter()
    count = widest = 0
    for path in _images(args.paths, problems.append, others):
        count, widest = count + 1, max(widest, len(str(path)))
    report_others(others)
    if not count:
        raise DecoopError("\n".join(problems) or f"No images in {listing(args.paths)}.")
    for problem in problems:
        log.error(problem)
    classifier, sheet, failed = options.load_classifier(args), ContactSheet(), len(problems)
    from decoop.api import Unreadable

    labels = list(map(str, classifier.classes_))

    def rows() -> Iterator[Row]:
        nonlocal failed
        answers = classifier.stream(_images(args.paths, lambda _: None))
        for answer in progress("Classifying", answers, total=count, unit="image", disable=sys.stdout.isatty()):
            path = str(answer.image)
            if isinstance(answer, Unreadable):
                failed += 1
                log.error(printable(f"{path}: {answer.reason}"))
                continue
            answered = answer.is_listed or args.keep_all
            best = (-answer.probabilities).argsort(kind="stable")[: args.top_k if answered else 1]
            sheet.add(path, labels[best[0]] if answered else "none of these", float(answer.probabilities[best[0]]))
            for label in best:
                yield (
                    path,
                    labels[label] if answered else "",
                    round(float(answer.probabilities[label]), 6),
                    round(answer.base_score, 6),
                    answer.listed_score and round(answer.listed_score, 6),
                )

    _print(rows(), args.format, (widest, max(map(len, labels))))
    if args.html:
        sheet.save(args.html)
    if failed:
        log.error(f"{failed} path(s) could not be read. The others were answered.")
    return 1 if failed else 0


def _images(
    paths: Sequence[Path], report: Callable[[str], object], others: Counter[str] | None = None
) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from find_images(
                path, on_error=lambda error: report(f"{error.filename}: {error.strerror}"), others=others
            )
        elif path.exists():
            yield path
        else:
            report(f"{printable(str(path))}: no such file or folder")


def _print(rows: Iterator[Row], form: str, widths: tuple[int, int]) -> None:
    """Row by row, so that nothing piles up."""
    if form == "json":
        print("[", end="")
        for number, row in enumerate(rows):
            print("," if number else "", json.dumps(dict(zip(COLUMNS, row, strict=True))), sep="\n ", end="")
        print("\n]")
    elif form == "csv":
        write_csv(sys.stdout, [COLUMNS])
        if sys.stdout.isatty():  # a file keeps its paths whole, so that they still lead to the images
            rows = ((printable(path), printable(label), *scores) for path, label, *scores in rows)  # type: ignore[misc]
        # With ./ in front, a path that starts like a formula is harmless, and still that path.
        write_csv(sys.stdout, ((f"./{row[0]}" if row[0][0] in "=+-@ " else row[0], *row[1:]) for row in rows))
    else:
        line = f"{{:{max(widths[0], 4)}}}  {{:{max(widths[1], 5)}}}  {{:>11}}  {{:>10}}  {{:>12}}".format
        print(line(*COLUMNS))
        for path, label, *scores in rows:
            print(line(printable(path), printable(label), *("" if x is None else f"{x:.3f}" for x in scores)))
