"""decoop report."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from decoop.errors import DecoopError
from decoop.evaluation.groups import Group, group_runs
from decoop.evaluation.records import find_runs
from decoop.evaluation.tables import FORMATS, LAYOUTS, build_tables, render
from decoop.names import listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="searched for runs at any depth")
    parser.add_argument(
        "--table", action="append", choices=[*LAYOUTS, "all"], help="may be repeated (default: summary)"
    )
    parser.add_argument("--format", choices=FORMATS, default="github")
    parser.add_argument("--paper", action="store_true", help="add the paper's numbers where the protocol is the same")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="the seeds that every row should have")


def run(args: argparse.Namespace) -> None:
    names = args.table or ["summary"]
    names = [name for name in LAYOUTS if name != "summary"] if "all" in names else names
    tables = build_tables(groups_in(args.folders, args.seeds), names, args.paper)
    if not tables:
        raise DecoopError("The theorem's table needs a finished run of DePt on base and new classes.")
    print(render(tables, args.format), end="")


def groups_in(folders: Sequence[Path], seeds: Sequence[int] | None = None) -> list[Group]:
    groups = group_runs(find_runs(folders), seeds)
    if not any(group.runs for group in groups):
        unfinished = f" Unfinished: {listing([f'{g.method} on {g.dataset}' for g in groups])}." if groups else ""
        raise DecoopError(f"No finished run under {listing(folders)}.{unfinished}")
    return groups
