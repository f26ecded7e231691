"""decoop plot."""

import argparse
from pathlib import Path

from decoop.cli.report import runs_in
from decoop.errors import DecoopError
from decoop.reports.groups import group_runs
from decoop.util.console import log
from decoop.util.files import digest

FIGURE_HELP = (
    "changes (the paper's Figure 2), scores (3), new-accuracy (4), roc (6), or accuracy against shots, the base "
    "ratio or the varied settings: shots, ratio, varied; may be repeated (default: all that the runs allow)"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="searched for runs at any depth")
    parser.add_argument("--figure", action="append", metavar="NAME", help=FIGURE_HELP)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: FOLDER/figures")
    parser.add_argument("--format", choices=("png", "pdf", "svg"), default="png")


def run(args: argparse.Namespace) -> None:
    groups = [group for group in group_runs(runs_in(args.folders)) if group.runs]
    from decoop.reports.drawing import picture
    from decoop.reports.figures import FIGURES, NothingToDraw

    if unknown := set(args.figure or ()) - FIGURES.keys():
        raise DecoopError(f"Unknown figure {unknown.pop()!r}. There are {', '.join(FIGURES)}.")
    for name in args.figure or FIGURES:
        path = (args.output or _figures_of(args.folders)) / f"{name}.{args.format}"
        try:
            with picture(path) as figure:
                FIGURES[name](figure, groups)
            print(path)
        except NothingToDraw as reason:
            if args.figure:
                raise DecoopError(f"Cannot draw {name}: {reason}.") from None
            log.info(f"Left out {name}: {reason}.")


def _figures_of(folders: list[Path]) -> Path:
    """Each choice of folders has a place of its own, so that plotting other runs replaces nothing."""
    others = sorted({str(folder.resolve()) for folder in folders} - {str(folders[0].resolve())})
    return folders[0] / (f"figures-{digest(others)[:8]}" if others else "figures")
