"""decoop check."""

import argparse
from collections.abc import Mapping

from decoop.cli import options
from decoop.datasets import dataset_class
from decoop.datasets.check import find_faults
from decoop.errors import without_escapes
from decoop.inputs.screening import TooManyLeftOut


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help=options.DATASET_HELP)
    options.add_root(parser)


def run(args: argparse.Namespace) -> int:
    cfg = options.data_config(args.dataset, args.root, {})
    try:
        dataset = dataset_class(cfg.DATASET.NAME)(cfg)
    except TooManyLeftOut as error:
        _print(error.reasons, str(error).partition(":\n")[0] + ".")
        return 1
    faults, splits = find_faults(dataset), dataset.splits
    sizes = f"{len(splits.classnames)} classes, {len(splits.train)} training and {len(splits.test)} test images"
    left_out = f", of which {len(dataset.left_out)} are left out" if dataset.left_out else ""
    _print(dataset.left_out, *faults, f"{dataset.title}: {sizes}{left_out}, {len(faults) or 'no'} fault(s).")
    return 1 if faults else 0


def _print(reasons: Mapping[str, str], *lines: str) -> None:
    print(without_escapes("\n".join([*(f"{image}: {reason}" for image, reason in reasons.items()), *lines])))
