"""decoop sweep."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from decoop.cli import options
from decoop.datasets import dataset_class
from decoop.datasets.benchmark import Benchmark
from decoop.errors import DecoopError
from decoop.evaluation.records import RunRecord, read_run
from decoop.reports.formats import render
from decoop.reports.tables import build_tables
from decoop.runs.sweep import executors, slurm
from decoop.runs.sweep.axes import BASE_KEYS, read_axes
from decoop.runs.sweep.jobs import Job, Outcome, by_dataset, plan
from decoop.util.console import NOTICE, Console

CONSOLES = [Console("stderr", NOTICE)]  # each run's own lines are in its log.txt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trainers", nargs="+", required=True, metavar="NAME", help=options.TRAINER_HELP)
    parser.add_argument("--datasets", nargs="+", required=True, metavar="NAME", help=options.DATASET_HELP)
    parser.add_argument("--shots", nargs="+", type=int, default=[16], metavar="N", help="default: 16")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5], metavar="N", help="default: 1 to 5")
    parser.add_argument(
        "--base-ratios", nargs="+", type=float, default=[], metavar="RATIO", help="also test each model at these"
    )
    parser.add_argument(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="a further axis; may be repeated",
    )
    protocol = parser.add_mutually_exclusive_group()
    protocol.add_argument(
        "--base-to-new", action="store_true", help="also test each model on base classes alone, and on new ones alone"
    )
    protocol.add_argument(
        "--test-on", nargs="+", default=[], metavar="NAME", help="train on all classes, and also test on these datasets"
    )
    parser.add_argument("--cfg", default="", help="vit_b16 (the default), vit_b32, or a YAML file")
    parser.add_argument("--backbone", help=options.BACKBONE_HELP)
    options.add_root(parser)
    options.add_device(parser)
    parser.add_argument("--output", type=Path, default=Path("output"), metavar="DIR", help="default: output")
    parser.add_argument("--download", action="store_true", help="fetch missing benchmarks first")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--gpus", nargs="+", type=int, metavar="N", help="one process on each of these GPUs")
    where.add_argument(
        "--slurm",
        nargs="*",
        metavar="OPTION",
        help="submit job arrays, with sbatch options such as gpus=1 or exclusive",
    )
    options.add_set(parser)


def run(args: argparse.Namespace) -> int:
    typed = options.typed_keys(args, {"DATASET.ROOT": args.root, "MODEL.BACKBONE.NAME": args.backbone})
    axes = read_axes(args.vary, typed)
    if args.test_on and (typed | axes).keys().isdisjoint(BASE_KEYS):
        axes["DATASET.BASE_FRACTION"] = [1]  # as an axis, it keeps these runs' folders apart from open-world ones
    tests = [{"DATASET.BASE_RATIO": ratio} for ratio in args.base_ratios]
    tests += [{"DATASET.SUBSAMPLE_CLASSES": group} for group in ("base", "new") if args.base_to_new]
    shared = {"output": args.output, "cfg": args.cfg, "typed": typed, "targets": tuple(args.test_on)}
    jobs = plan(args.trainers, args.datasets, args.shots, args.seeds, axes, further_tests=tuple(tests), **shared)
    execute = _executor(args)
    failures: dict[str, list[Job]] = defaultdict(list)
    ready = []
    for own in by_dataset(jobs):
        try:
            for job in (own[0], *map(own[0].on, args.test_on)):
                _prepare(job, args.download)
            ready += own
        except DecoopError as error:
            failures[str(error)] += own
    outcomes = execute(ready) if ready else []
    for job, outcome in zip(ready, outcomes, strict=True):
        if outcome.failure:
            failures[outcome.failure].append(job)
    # The folder of a failed job may hold a run with other settings, which is none of this sweep's.
    runs = (read_run(folder) for outcome in outcomes if not outcome.failure for folder in outcome.folders)
    _print_tables(list(filter(None, runs)), args, jobs[0].config().TEST.PER_CLASS_RESULT)
    for reason, failed in failures.items():
        print(f"\nerror: {reason}\nFailed: {'; '.join(map(str, failed))}", file=sys.stderr)
    return 1 if failures else 0


def _print_tables(runs: list[RunRecord], args: argparse.Namespace, per_class: bool) -> None:
    wanted = {
        "cross-dataset": args.test_on,
        "domain": args.test_on,
        "base-to-new": args.base_to_new,
        "classes": per_class,
    }
    tables = build_tables(runs, [name for name, is_wanted in wanted.items() if is_wanted], seeds=args.seeds)
    if not (args.test_on and tables):
        shown = [run for run in runs if not (args.base_to_new and run.record["protocol"] in ("base", "new"))]
        tables = build_tables(shown, ["summary", "few-shot"], seeds=args.seeds, with_paper=True) + tables
    if tables:
        print(render(tables, "github"), end="", flush=True)


def _prepare(job: Job, may_download: bool) -> None:
    cfg = job.config()
    dataset, root = dataset_class(cfg.DATASET.NAME), Path(cfg.DATASET.ROOT).expanduser()
    if may_download and issubclass(dataset, Benchmark) and dataset.missing(root):
        from decoop.datasets.download import download

        download(dataset, root)


def _executor(args: argparse.Namespace) -> Callable[[list[Job]], list[Outcome]]:
    """Bad GPUs or Slurm options are refused here, before any download."""
    if args.gpus:
        return partial(executors.run_on_gpus, gpus=executors.visible_gpus(args.gpus))
    if args.slurm is not None:
        return partial(slurm.run_on_slurm, logs=args.output / "slurm", options=slurm.parse_options(args.slurm))
    return executors.run_here
