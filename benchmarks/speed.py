"""Checks parity, then times everything, as rows of the table in docs/performance.md."""

import argparse
import tempfile
from pathlib import Path

import commands
import many_images
import scale
import towers
import training
from measuring import Bench, hardware, show

from decoop.backbone.devices import choose_device

PARTS = {
    "parity": towers.parity,
    "text": towers.text_step,
    "cocoop": towers.cocoop,
    "step": training.training_step,
    "images": towers.images,
    "seeds": training.five_seeds,
    "seed": training.further_seed,
    "classes": scale.classes,
    "many": many_images.many_images,
    "streaming": scale.streaming,
    "commands": commands.commands,
    "photos": commands.photos,
    "api": commands.api,
}


def main() -> None:
    default_precision = "fp16" if choose_device().type == "cuda" else "fp32"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--root", type=Path, help="the data folder that holds EuroSAT (default: generated images)")
    parser.add_argument("--backbone", default="ViT-B/32")
    parser.add_argument("--random-weights", action="store_true", help="of the real size, for a machine with no network")
    parser.add_argument("--precision", choices=("fp32", "fp16", "bf16"), default=default_precision, help="up to seed")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), args.random_weights, args.backbone, args.precision, args.root)
        print("| Work | Measured |\n|---|---|")
        show(f"Matrix rate ({hardware()}, {args.precision})", f"{bench.matrix_rate / 1e9:.0f} GFLOP/s")
        for name in args.only:
            PARTS[name](bench)


if __name__ == "__main__":
    main()
