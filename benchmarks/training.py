"""Whole DeCoOp runs. The baseline would take hours, so it is scaled up from its steps."""

import os
import random
import statistics
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from baseline import encode_files
from measuring import IMAGENET, Bench, compare, decoop, random_data, seconds, show, write_photos
from towers import BASELINE_CHUNK, image_floor, plain_step, step_floor

from decoop.backbone.clip import Backbone
from decoop.cli.options import data_config
from decoop.datasets import dataset_class
from decoop.methods.decoop import DeCoOp
from decoop.training.recipe import Recipe

EPOCHS, BATCH, SHOTS, SEEDS = 150, 32, 16, 5
PASSES_OVER_THE_TEST_SET = 4


def fit_steps(clip: Backbone, names: tuple[str, ...], steps: int) -> DeCoOp:
    """DeCoOp on one batch, with a third of the steps for the detectors, as in the paper."""
    data = random_data(clip, names, Recipe(steps - steps // 3, BATCH, 0.002))
    return DeCoOp.fit(data, DeCoOp.Options(detector_epochs=steps // 3))


def training_step(bench: Bench) -> None:
    """On a GPU, the time of recording is spread over the steps."""
    clip = bench.clip()
    batches, cases = (4, [(10, 30)]) if clip.device.type == "cpu" else (128, [(10, 450), (100, 450), (1000, 150)])
    paths = write_photos(bench.scratch / "batch", batches * BATCH, (64, 64))
    batch = seconds(lambda: encode_files(clip, paths), 1) / batches
    for classes, steps in cases:
        names = IMAGENET[: classes // 2]
        ours = seconds(partial(fit_steps, clip, names, steps), 1) / steps
        text = seconds(plain_step(clip, names[:BASELINE_CHUNK])) * max(1, len(names) / BASELINE_CHUNK)
        compare(f"A DeCoOp step at {classes} classes, the baseline's images included", ours, text + batch)


class SeedCosts(NamedTuple):
    """Seconds for one seed on EuroSAT."""

    baseline: float
    training_floor: float
    shots_floor: float
    test_floor: float


@cache
def seed_costs(bench: Bench) -> SeedCosts:
    clip, dataset = bench.clip(), dataset_class("eurosat")(data_config("eurosat", str(bench.eurosat_root), {}))
    names, test = dataset.classnames[:5], [Path(item.impath) for item in dataset.test]
    shots, steps = SHOTS * len(names), EPOCHS * Recipe(1, BATCH, 1).steps_per_epoch(SHOTS * len(names))
    sample = test[: 256 if clip.device.type == "cpu" else 4096]
    image = seconds(lambda: encode_files(clip, sample), 1) / len(sample)
    images = EPOCHS * shots + PASSES_OVER_THE_TEST_SET * len(test)
    floors = steps * step_floor(bench, clip, names), *(n * image_floor(bench, clip) for n in (shots, len(test)))
    return SeedCosts(steps * seconds(plain_step(clip, names)) + images * image, *floors)


def _flags(bench: Bench) -> tuple[object, ...]:
    return "--root", bench.eurosat_root, "--backbone", bench.clip().name, "--precision", bench.precision


def five_seeds(bench: Bench) -> None:
    costs, home = seed_costs(bench), bench.scratch / "five seeds"
    os.environ["DECOOP_CACHE"] = str(home / "cache")
    cold, _, table = decoop("sweep", "--trainers", "DeCoOp", "--datasets", "eurosat", *_flags(bench), "--output", home)
    floor = SEEDS * (costs.training_floor + costs.shots_floor) + costs.test_floor
    compare("Five seeds from a cold cache", cold, SEEDS * costs.baseline, floor)
    show("Their accuracy", next(row for row in table.splitlines() if "| DeCoOp" in row).split("|")[4].strip())


def further_seed(bench: Bench) -> None:
    """On the cache of `five_seeds`, or else on your own, to which the test images are added first."""
    costs, home = seed_costs(bench), bench.scratch / "further seeds"
    train = ("train", "--dataset", "eurosat", *_flags(bench))
    decoop(*train, "--trainer", "CLIP", "--output-dir", home / "zero-shot")
    seeds = random.sample(range(100, 10**6), 3)  # whose shots no earlier call has cached

    def median_and_peak(folder: str) -> tuple[float, float]:
        runs = [
            decoop(*train, "--trainer", "DeCoOp", "--seed", n, "--output-dir", home / folder / str(n)) for n in seeds
        ]
        return statistics.median(run[0] for run in runs), max(run[1] for run in runs)

    first, memory = median_and_peak("first")
    floor = costs.training_floor + costs.shots_floor
    compare(f"A further seed, encoding its shots ({memory:.1f} GB)", first, costs.baseline, floor)
    compare("The same with its shots cached", median_and_peak("again")[0], costs.baseline, costs.training_floor)
