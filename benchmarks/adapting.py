"""What adapting the image tower gains and costs, as the tables of benchmarks/README.md."""

import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from measuring import process
from photo_trials import Trial, Workbench

from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.precision import PRECISIONS
from decoop.inputs.reading import Reading
from decoop.training.adaptation import Adaptation, tune_norms

DEFAULT = Adaptation()
TIMED = replace(DEFAULT, steps=3)  # every step costs the same


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def mean(results: Sequence[dict[str, float]], metric: str = "accuracy") -> float:
    return statistics.mean(result[metric] for result in results)


def compare(bench: Workbench, title: str, trials: Sequence[Trial], adaptation: Adaptation = DEFAULT) -> None:
    frozen = [bench.measure(trial) for trial in trials]
    trials = [replace(trial, adaptation=adaptation) for trial in trials]
    adapted = [bench.measure(trial) for trial in trials]
    flattered = [bench.measure(trial, rehearse_on_frozen=False) for trial in trials]
    new = " → ".join(f"{mean(results, 'new among all'):.0f}" for results in (frozen, adapted))
    each = ", ".join(f"{result['accuracy']:.1f}" for result in adapted)
    row(title, len(bench.task(trials[0]).test), mean(frozen), mean(adapted), new, mean(flattered), each)


def header() -> None:
    row("Set", "Test images", "Frozen", "Adapted", "New classes", "Rehearsed on adapted features", "Each seed")


def eurosat(bench: Workbench) -> None:
    header()
    compare(bench, "EuroSAT", [Trial("ViT-B/16", "eurosat", 16, seed) for seed in (1, 2, 3)])


def photos(bench: Workbench) -> None:
    header()
    for task in ("cats", "groceries", "flowers"):
        for shots in (1, 4, 16):
            seeds = (1, 2, 3) if (task, shots) == ("cats", 16) else (1,)  # its test set is the smallest
            compare(bench, f"{task}, {shots}", [Trial("ViT-B/32", task, shots, seed) for seed in seeds])
    compare(bench, "cats, 8, SigLIP2-B/16", [Trial("SigLIP2-B/16", "cats", 8, 1)])


def ablation(bench: Workbench) -> None:
    header()
    for title, adaptation in (
        ("Default", DEFAULT),
        ("No crops or flips", replace(DEFAULT, crop_scale=None, flip=False)),
    ):
        compare(bench, title, [Trial("ViT-B/32", "eurosat", 16, seed, {"every": 11}) for seed in (1, 2)], adaptation)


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


PARTS = {part.__name__: part for part in (eurosat, photos, ablation, cost)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--time"]:
        time_one(*sys.argv[2:])
    else:
        workbench, chosen = Workbench.from_arguments(__doc__, list(PARTS))
        for name in chosen:
            PARTS[name](workbench)
