"""What adapting the image tower costs in time and memory."""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from measuring import process
from photo_trials import Trial, Workbench, row

from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.precision import PRECISIONS
from decoop.inputs.reading import Reading
from decoop.training.adaptation import Adaptation, tune_norms

TIMED = Adaptation(steps=3)  # every step costs the same


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that photo_tasks.py describes")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    parser.add_argument("--time", metavar="BACKBONE", help="only times that one, in this process")
    args = parser.parse_args()
    if args.time:
        return time_one(args.time, args.data, args.precision)
    row("Backbone", "Forward passes for each image drawn", "Peak memory, GB")
    for backbone in ("ViT-B/16", "SigLIP2-B/16"):  # each in a process of its own, for its peak memory
        _, peak, passes = process(__file__, args.data, "--precision", args.precision, "--time", backbone)
        row(backbone, passes, peak)


def time_one(backbone: str, data: Path, precision: str) -> None:
    bench = Workbench(data, Path(tempfile.gettempdir()), PRECISIONS[precision])
    training = bench.training_data(Trial(backbone, "cats", 3, 1))
    tune_norms(training, replace(TIMED, steps=1, batch_size=1))  # packs the weights
    images = training.shots.images or ()
    start = time.process_time()
    ImageEncoder(training.clip, Reading(as_displayed=False))(images, cached=False)
    forward, start = (time.process_time() - start) / len(images), time.process_time()
    tune_norms(training, TIMED)
    print(f"{(time.process_time() - start) / (TIMED.steps * TIMED.batch_size) / forward:.2f}")


if __name__ == "__main__":
    main()
