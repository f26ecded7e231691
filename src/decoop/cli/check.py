"""decoop check."""

import argparse

from decoop.cli import options
from decoop.datasets import dataset_class
from decoop.datasets.check import find_faults
from decoop.errors import without_escapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help=options.DATASET_HELP)
    options.add_root(parser)


def run(args: argparse.Namespace) -> int:
    cfg = options.data_config(args.dataset, args.root, {})
    dataset = dataset_class(cfg.DATASET.NAME)(cfg)
    faults, splits = find_faults(dataset), dataset.splits
    sizes = f"{len(splits.classnames)} classes, {len(splits.train)} training and {len(splits.test)} test images"
    print(without_escapes("\n".join([*faults, f"{dataset.title}: {sizes}, {len(faults) or 'no'} fault(s)."])))
    return 1 if faults else 0
