"""decoop report."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from decoop.errors import DecoopError
from decoop.evaluation.records import RunRecord, find_runs
from decoop.inputs.names import listing
from decoop.reports.formats import FORMATS, render
from decoop.reports.grid import SPREADS
from decoop.reports.rows import RowChoice, row_listing
from decoop.reports.tables import LAYOUTS, build_tables
from decoop.util.console import log
from decoop.util.tabular import printable

ALL = [name for name in LAYOUTS if name not in ("summary", "classes", "cost")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runs(parser)
    parser.add_argument(
        "--table", action="append", choices=[*LAYOUTS, "all"], help="may be repeated (default: summary)"
    )
    parser.add_argument("--format", choices=FORMATS, default="github")
    parser.add_argument(
        "--against", metavar="METHOD", help="add each row's paired difference from this one, with a 95%% interval"
    )
    parser.add_argument("--paper", action="store_true", help="add the paper's numbers where the protocol is the same")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="the seeds that every row should have")
    parser.add_argument(
        "--spread",
        choices=SPREADS,
        default="std",
        help="what follows a ±: the standard deviation (the default), the standard error, a 95%% interval, or nothing",
    )


def add_runs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="searched for runs at any depth")
    parser.add_argument("--rows", nargs="+", default=[], metavar="METHOD", help="only these, in this order")
    parser.add_argument(
        "--rename", nargs=2, action="append", default=[], metavar=("METHOD", "NAME"), help="may be repeated"
    )


def run(args: argparse.Namespace) -> None:
    asked = args.table or ["summary"]
    names = dict.fromkeys(each for name in asked for each in (ALL if name == "all" else [name]))
    runs, rows = runs_in(args.folders), RowChoice(args.rows, args.rename)
    tables = build_tables(runs, list(names), seeds=args.seeds, with_paper=args.paper, against=args.against, rows=rows)
    filled = {table.name for table in tables if table.cells}
    empty = [f"--table {name} needs {LAYOUTS[name].needs}." for name in asked if name not in (*filled, "all")]
    if not filled:
        raise DecoopError(" ".join(empty) or "Those rows have no finished run.")
    if args.against and not any(place.row.against for table in tables for place in table.cells):
        finished = [group for table in tables for group in table.groups if group.runs]
        raise DecoopError(
            f"Nothing can be compared with {args.against!r}. That takes it and another row in one table of results, "
            f"with a dataset and a seed in common. The rows are {row_listing(finished)}."
        )
    print(render(tables, args.format, args.spread), end="")
    notes = [note for table in tables for note in table.notes if args.format != "github"]
    for line in dict.fromkeys(empty + notes):
        log.warning(printable(line))


def runs_in(folders: Sequence[Path]) -> list[RunRecord]:
    runs = list(find_runs(folders))
    if not any(run.finished for run in runs):
        names = dict.fromkeys(f"{run.record['method']} on {run.record['dataset']}" for run in runs)
        unfinished = f" Unfinished: {listing(list(names))}." if runs else ""
        raise DecoopError(f"No finished run under {listing(folders)}.{unfinished}")
    return runs
