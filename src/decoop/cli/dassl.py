"""decoop dassl."""

import argparse
import logging
import runpy
import sys
from pathlib import Path

from decoop.errors import DecoopError

CONSOLES: list[logging.Handler] = []  # `register` sends the log to stdout, which the host copies to log.txt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=Path, metavar="HOST/train.py")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS...", help="the host's own")


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    return parser.parse_args(argv)


def run(args: argparse.Namespace) -> None:
    if not args.script.is_file():
        raise DecoopError(
            f"There is no file {args.script}. Give the train.py of your CoOp, MaPLe or PromptSRC checkout."
        )
    from decoop.plugin import register

    # As `python HOST/train.py ARGS...` would have them.
    sys.path.insert(0, str(args.script.resolve().parent))
    sys.argv = [str(args.script), *args.arguments]
    register()
    runpy.run_path(str(args.script), run_name="__main__")
