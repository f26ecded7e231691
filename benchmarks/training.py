"""Whole DeCoOp runs. The baseline would take hours, so it is scaled up from its steps."""

import os
import statistics
from functools import partial
from pathlib import Path

import torch
from baseline import encode_files
from measuring import IMAGENET, Bench, compare, decoop, random_features, seconds, show, write_photos
from towers import BASELINE_CHUNK, contexts_for, image_floor, plain_step, step_floor

from decoop.backbone.clip import Backbone
from decoop.cli.options import data_config
from decoop.datasets import dataset_class
from decoop.methods import decoop as method
from decoop.methods.base import Shots
from decoop.methods.recipe import Recipe
from decoop.methods.training import Training

EPOCHS, BATCH, SHOTS, SEEDS = 150, 32, 16, 5
PASSES_OVER_THE_TEST_SET = 4


def fit_steps(clip: Backbone, names: tuple[str, ...], steps: int) -> method.DeCoOp:
    """DeCoOp on one batch, with a third of the steps for the detectors, as in the paper."""
    labels = torch.arange(BATCH, device=clip.device) % len(names)
    start = contexts_for(clip).detach()
    recipes = {"detector_recipe": Recipe(steps // 3, BATCH, 0.002), "recipe": Recipe(steps - steps // 3, BATCH, 0.002)}
    training = Training(Shots(random_features(BATCH, clip), labels), seed=0)
    return method.fit(clip, names, training, detectors=start, classifiers=start, margin=0.4, **recipes)


def training_step(bench: Bench) -> None:
    """Needs no data, so that it runs on any GPU."""
    clip = bench.clip()
    paths = write_photos(bench.scratch / "batch", 4 * BATCH, (64, 64))
    batch = seconds(lambda: encode_files(clip, paths), 1) / 4
    on_cpu = clip.device.type == "cpu"
    for classes, steps in ((10, 30 if on_cpu else 450), *([] if on_cpu else [(1000, 90)])):
        names = IMAGENET[: classes // 2]
        ours = seconds(partial(fit_steps, clip, names, steps), 1) / steps
        text = seconds(plain_step(clip, names[:BASELINE_CHUNK])) * max(1, len(names) / BASELINE_CHUNK)
        compare(f"A DeCoOp step at {classes} classes, the baseline's images included", ours, text + batch)


def eurosat(bench: Bench, root: Path) -> None:
    clip, dataset = bench.clip(), dataset_class("eurosat")(data_config("eurosat", str(root), {}))
    names, test = dataset.classnames[:5], [Path(item.impath) for item in dataset.test]
    shots, steps = SHOTS * len(names), EPOCHS * Recipe(1, BATCH, 1).steps_per_epoch(SHOTS * len(names))
    image = seconds(lambda: encode_files(clip, test[:256]), 1) / 256
    baseline = (
        steps * seconds(plain_step(clip, names)) + (EPOCHS * shots + PASSES_OVER_THE_TEST_SET * len(test)) * image
    )
    training_floor, encoding_floor = steps * step_floor(bench, clip, names), image_floor(bench, clip)
    seed_floor = training_floor + shots * encoding_floor

    os.environ["DECOOP_CACHE"] = str(bench.scratch / "cold cache")
    common, home = ("--root", root, "--backbone", clip.name), bench.scratch / "eurosat"
    cold, _, table = decoop("sweep", "--trainers", "DeCoOp", "--datasets", "eurosat", *common, "--output", home)
    compare("Five seeds from a cold cache", cold, SEEDS * baseline, SEEDS * seed_floor + len(test) * encoding_floor)
    show("Their accuracy", table.splitlines()[-1].split("|")[4].strip())

    def further_seeds(folder: str) -> tuple[float, float]:
        """The median seconds and the peak memory of three processes."""
        train = ("train", "--trainer", "DeCoOp", "--dataset", "eurosat", *common)
        runs = [decoop(*train, "--seed", SEEDS + n, "--output-dir", home / folder / str(n)) for n in (1, 2, 3)]
        return statistics.median(run[0] for run in runs), max(run[1] for run in runs)

    further, memory = further_seeds("further")
    compare(f"A further seed, encoding its {shots} shots ({memory:.1f} GB)", further, baseline, seed_floor)
    compare("The same with its shots cached", further_seeds("again")[0], baseline, training_floor)
