"""Checks parity, then times everything, as rows of the table in docs/performance.md."""

import argparse
import tempfile
from pathlib import Path

import commands
import scale
import towers
import training
from measuring import Bench, hardware, show

from decoop.runs.lesson import PRECISIONS

PARTS = {
    "parity": towers.parity,
    "text": towers.text_step,
    "cocoop": towers.cocoop,
    "step": training.training_step,
    "images": towers.images,
    "classes": scale.classes,
    "streaming": scale.streaming,
    "commands": commands.commands,
    "api": commands.api,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--root", type=Path, help="the data folder: adds the whole EuroSAT runs")
    parser.add_argument("--random-weights", action="store_true", help="of the real size, for a machine with no network")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32", help="for the parts up to images")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), args.random_weights, PRECISIONS[args.precision])
        print("| Work | Measured |\n|---|---|")
        show(f"Matrix rate ({hardware()}, {args.precision})", f"{bench.matrix_rate / 1e9:.0f} GFLOP/s")
        for name in args.only:
            PARTS[name](bench)
        if args.root:
            training.eurosat(bench, args.root)


if __name__ == "__main__":
    main()
