"""What adapting the image tower costs in time and memory."""

import sys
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


def cost(bench: Workbench) -> None:
    """Each backbone in a process of its own, for its peak memory."""
    row("Backbone", "Forward passes for each image drawn", "Peak memory, GB")
    precision = next(name for name, dtype in PRECISIONS.items() if dtype == bench.dtype)
    for backbone in ("ViT-B/16", "SigLIP2-B/16"):
        _, peak, passes = process(__file__, "--time", backbone, bench.data, precision)
        row(backbone, passes, peak)


def time_one(backbone: str, data: str, precision: str) -> None:
    bench = Workbench(Path(data), Path(tempfile.gettempdir()), PRECISIONS[precision])
    training = bench.training_data(Trial(backbone, "cats", 3, 1))
    tune_norms(training, replace(TIMED, steps=1, batch_size=1))  # packs the weights
    images = training.shots.images or ()
    start = time.process_time()
    ImageEncoder(training.clip, Reading(as_displayed=False))(images, cached=False)
    forward, start = (time.process_time() - start) / len(images), time.process_time()
    tune_norms(training, TIMED)
    print(f"{(time.process_time() - start) / (TIMED.steps * TIMED.batch_size) / forward:.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--time"]:
        time_one(*sys.argv[2:])
    else:
        cost(Workbench.from_arguments(__doc__, ["cost"])[0])
