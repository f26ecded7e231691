"""decoop download."""

import argparse
from pathlib import Path

from decoop.cli import options
from decoop.config.keys import GENERAL
from decoop.datasets import dataset_class
from decoop.datasets.benchmark import Benchmark
from decoop.datasets.benchmarks import BENCHMARKS
from decoop.datasets.imagenet_variants import IMAGENET_VARIANTS
from decoop.errors import DecoopError
from decoop.util.console import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(benchmark.name for benchmark in BENCHMARKS + IMAGENET_VARIANTS)
    parser.add_argument("datasets", nargs="+", metavar="DATASET", help=f"any of {names}")
    options.add_root(parser)


def run(args: argparse.Namespace) -> None:
    datasets, root = (
        list(map(dataset_class, args.datasets)),
        Path(args.root or GENERAL["DATASET.ROOT"].default).expanduser(),
    )
    from decoop.datasets.download import download

    problems = []
    for dataset in datasets:
        try:
            if not issubclass(dataset, Benchmark):
                raise DecoopError(f"{dataset.name} is not a benchmark, and has nothing to download.")
            download(dataset, root)
            log.info(f"{dataset.name} is in {root / dataset.folder}.")
        except DecoopError as error:
            problems.append(str(error))
    if problems:
        raise DecoopError("\n".join(problems))
