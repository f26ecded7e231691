"""decoop predict."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from decoop.classifier.sorting import UNLISTED_FOLDER, Sorter, folder_name
from decoop.cli import options
from decoop.cli.predict_rows import Row, print_rows
from decoop.errors import DecoopError
from decoop.inputs.folders import find_images, report_others
from decoop.inputs.names import DOUBTFUL_FOLDER, listing
from decoop.util.console import log, progress
from decoop.util.outputs import PAGE
from decoop.util.tabular import printable

if TYPE_CHECKING:
    from decoop.api import Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="images, or folders searched at any depth")
    parser.add_argument("-k", "--top-k", type=int, default=1, metavar="K", help="rows for each image, the best first")
    parser.add_argument("--keep-all", action="store_true", help="also label images that seem to be of no class")
    parser.add_argument(
        "--min-probability", type=float, default=0, metavar="P", help="give no label below this, such as 0.8"
    )
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a web page on which to correct the labels")
    parser.add_argument("--sort-into", type=Path, metavar="DIR", help="link each image into a folder for its label")
    parser.add_argument("--copy", action="store_true", help="make --sort-into copy the images instead")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor save the images' embeddings")


def run(args: argparse.Namespace) -> int:
    _check(args)
    sorter = Sorter(args.sort_into, copies=args.copy) if args.sort_into else None
    count, widest, failed = _survey(args)
    classifier = options.load_classifier(args)
    from decoop.api import Unreadable
    from decoop.classifier.review.page import ReviewPage

    labels = list(map(str, classifier.classes_))
    page = ReviewPage(labels) if args.html else None
    if sorter:
        sorter.check(labels)

    def rows() -> Iterator[Row]:
        nonlocal failed
        answers = classifier.stream(_images(args, lambda _: None), cached=not args.no_cache)
        for answer in progress("Classifying", answers, total=count, unit="image", disable=sys.stdout.isatty()):
            path = Path(str(answer.image))
            if isinstance(answer, Unreadable):
                failed += 1
                log.error(printable(f"{path}: {answer.reason}"))
                continue
            is_listed = answer.is_listed or args.keep_all
            is_sure = answer.probabilities.max() >= args.min_probability
            own = _rows(answer, labels, args.top_k if is_listed and is_sure else 0)
            yield from own
            if page:
                page.add(path, answer.embedding, answer.probabilities, is_listed)
            if sorter:
                apart = DOUBTFUL_FOLDER if is_listed else UNLISTED_FOLDER
                try:
                    sorter.place(path, folder_name(own[0].label) if own[0].label else apart)
                except DecoopError as error:
                    failed += 1
                    log.error(printable(f"{path} was not sorted: {error}"))

    print_rows(rows(), args.format, (widest, max(map(len, labels))))
    if page:
        shown = page.save(args.html, classifier.model_.provenance)
        log.info(f"Wrote {args.html} with {shown} images to review. Open it in a browser.")
    if sorter and sorter.counts:
        log.info(f"Sorted into {args.sort_into}: {', '.join(f'{n} {what}' for what, n in sorter.counts.items())}.")
    if failed:
        log.error(f"{failed} path(s) could not be read{' or sorted' if sorter else ''}. The others were answered.")
    return 1 if failed else 0


def _check(args: argparse.Namespace) -> None:
    if args.top_k < 1:
        raise DecoopError("--top-k must be at least 1.")
    if not 0 <= args.min_probability <= 1:
        raise DecoopError("--min-probability must be from 0 to 1, such as 0.8.")
    if args.copy and not args.sort_into:
        raise DecoopError("--copy needs --sort-into DIR.")
    if args.html:
        PAGE.check(args.html)
    if args.sort_into:
        target, places = args.sort_into.resolve(), {path.resolve() for path in args.paths}
        # Among other paths, as `inbox/*` gives it, the folder itself is only passed over.
        if places == {target} or any(target in place.parents for place in places):
            raise DecoopError(f"The images lie inside {args.sort_into}. Give --sort-into a folder of its own.")


def _survey(args: argparse.Namespace) -> tuple[int, int, int]:
    """The number of images, the length of the longest path, and the number of paths that cannot be read."""
    problems: list[str] = []
    others: Counter[str] = Counter()
    count = widest = 0
    for path in _images(args, problems.append, others):
        count, widest = count + 1, max(widest, len(str(path)))
    report_others(others)
    if not count:
        raise DecoopError("\n".join(problems) or f"No images in {listing(args.paths)}.")
    for problem in problems:
        log.error(problem)
    return count, widest, len(problems)


def _images(
    args: argparse.Namespace, report: Callable[[str], object], others: Counter[str] | None = None
) -> Iterator[Path]:
    for path in args.paths:
        if path.is_dir():
            sorted_folder = {args.sort_into.resolve()} if args.sort_into else set()
            yield from find_images(path, sorted_folder, lambda e: report(f"{e.filename}: {e.strerror}"), others)
        elif path.exists():
            yield path
        else:
            report(f"{printable(str(path))}: no such file or folder")


def _rows(answer: "Answer", labels: Sequence[str], count: int) -> list[Row]:
    """The `count` best labels. With none, one row that has an empty label beside the best probability."""
    listed_score = answer.listed_score and round(answer.listed_score, 6)
    return [
        Row(
            str(answer.image),
            labels[label] if count else "",
            round(float(answer.probabilities[label]), 6),
            round(answer.base_score, 6),
            listed_score,
        )
        for label in (-answer.probabilities).argsort(kind="stable")[: count or 1]
    ]
