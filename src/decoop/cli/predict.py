"""decoop predict."""

import argparse
import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from decoop.classifier.sorting import sorting_into
from decoop.cli import options
from decoop.cli.predict_rows import outliving_readers, print_rows
from decoop.errors import DecoopError
from decoop.inputs.folders import find_images, report_others
from decoop.inputs.names import listing
from decoop.inputs.sorted_folder import RECORD
from decoop.util.console import log, progress
from decoop.util.files import check_writable
from decoop.util.outputs import PAGE
from decoop.util.tabular import printable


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
    parser.add_argument("--sort-into", type=Path, metavar="DIR", help="copy each image into a folder for its label")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--copy", action="store_true", help="make --sort-into copy the images (the default)")
    how.add_argument("--link", action="store_true", help="make hard links, which change with the originals")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor save the images' embeddings")


def run(args: argparse.Namespace) -> int:
    _check(args)
    with contextlib.ExitStack() as stack:
        if args.html or args.sort_into:
            stack.enter_context(outliving_readers())
        count, widest, unfound = _survey(args)
        classifier = options.load_classifier(args)
        from decoop.cli.predict_inbox import Inbox  # it needs torch, which a mistake in the arguments need not wait for

        sorter = stack.enter_context(sorting_into(args.sort_into, copies=not args.link)) if args.sort_into else None
        inbox = Inbox(args, classifier, sorter)
        answers = classifier.stream(_images(args, lambda _: None), cached=not args.no_cache)
        shown = progress("Classifying", answers, total=count, unit="image", disable=sys.stdout.isatty())
        print_rows(chain.from_iterable(map(inbox.rows, shown)), args.format, (widest, max(map(len, inbox.labels))))
        inbox.finish()
        if failed := unfound + inbox.failed:
            log.error(f"{failed} path(s) could not be read{' or sorted' if sorter else ''}. The others were answered.")
        return 1 if failed else 0


def _check(args: argparse.Namespace) -> None:
    if args.top_k < 1:
        raise DecoopError("--top-k must be at least 1.")
    if not 0 <= args.min_probability <= 1:
        raise DecoopError("--min-probability must be from 0 to 1, such as 0.8.")
    if (args.copy or args.link) and not args.sort_into:
        raise DecoopError(f"{'--copy' if args.copy else '--link'} needs --sort-into DIR.")
    if args.html:
        PAGE.check(args.html)
    if args.sort_into:
        check_writable(args.sort_into / RECORD)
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
