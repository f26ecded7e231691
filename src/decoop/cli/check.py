"""decoop check."""

import argparse

from decoop.cli import options
from decoop.datasets import dataset_class
from decoop.datasets.check import find_faults


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help=options.DATASET_HELP)
    options.add_root(parser)


def run(args: argparse.Namespace) -> int:
    dataset = dataset_class(args.dataset)(options.data_config(args.dataset, args.root, {}))
    faults, splits = find_faults(dataset), dataset.splits
    sizes = f"{len(splits.classnames)} classes, {len(splits.train)} training and {len(splits.test)} test images"
    print(*faults, f"{dataset.title}: {sizes}, {len(faults) or 'no'} fault(s).", sep="\n")
    return 1 if faults else 0
