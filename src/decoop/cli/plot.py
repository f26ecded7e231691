"""decoop plot."""

import argparse
from pathlib import Path

from decoop.cli.report import add_runs, runs_in
from decoop.errors import DecoopError
from decoop.evaluation.metrics import METRICS
from decoop.reports.groups import group_runs
from decoop.reports.rows import RowChoice
from decoop.util.console import log
from decoop.util.files import digest

FIGURE_HELP = (
    "changes (the paper's Figure 2), scores (3), new-accuracy (4), roc (6), or curves against the shots, the base "
    "ratio or the varied settings: shots, ratio, varied; may be repeated (default: all that the runs allow)"
)
METRIC_HELP = "of the curves; may be repeated (default: accuracy, and for varied also base, new and h)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runs(parser)
    parser.add_argument("--figure", action="append", metavar="NAME", help=FIGURE_HELP)
    parser.add_argument("--metric", action="append", choices=METRICS, default=[], help=METRIC_HELP)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: FOLDER/figures")
    parser.add_argument("--format", choices=("png", "pdf", "svg"), default="png")


def run(args: argparse.Namespace) -> None:
    runs, rows = [run for run in runs_in(args.folders) if run.finished], RowChoice(args.rows, args.rename)
    rows.check(group_runs(runs))
    from decoop.reports.drawing import picture
    from decoop.reports.figures import FIGURES
    from decoop.reports.plots import NothingToDraw, Subject

    if unknown := set(args.figure or ()) - FIGURES.keys():
        raise DecoopError(f"Unknown figure {unknown.pop()!r}. There are {', '.join(FIGURES)}.")
    for name in args.figure or FIGURES:
        path = (args.output or _figures_of(args.folders)) / f"{name}.{args.format}"
        try:
            with picture(path) as figure:
                FIGURES[name](figure, Subject(runs, rows, args.metric))
            print(path)
        except NothingToDraw as reason:
            if args.figure:
                raise DecoopError(f"Cannot draw {name}: {reason}.") from None
            log.info(f"Left out {name}: {reason}.")


def _figures_of(folders: list[Path]) -> Path:
    """Each choice of folders has a place of its own, so that plotting other runs replaces nothing."""
    others = sorted({str(folder.resolve()) for folder in folders} - {str(folders[0].resolve())})
    return folders[0] / (f"figures-{digest(others)[:8]}" if others else "figures")
