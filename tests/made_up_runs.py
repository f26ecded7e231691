"""Run folders with chosen numbers, under runs/ in the working directory."""

import json
from pathlib import Path

import numpy as np

from decoop.datasets.benchmarks import BENCHMARKS
from decoop.evaluation.metrics import METRICS, judge
from decoop.evaluation.records import save_predictions

TEST_IMAGES = {benchmark.name: benchmark.test_images for benchmark in BENCHMARKS}


def add_run(method, dataset, seed, value, settings=None, **more):
    """`value` is that of every metric, or a dict of metrics, or None for a run that has not finished."""
    folder = Path("runs", str(len(list(Path().glob("runs/*")))))
    folder.mkdir(parents=True)
    record = {"decoop_format": 1, "trainer": method, "method": method, "dataset": dataset, "data": "abcdef00"}
    record |= {"seed": seed, "protocol": "OPT", "test_images": TEST_IMAGES.get(dataset, 9)}
    record["shots"] = {} if method == "CLIP" else {"images": [f"a/{seed}.jpg"]}
    record["settings"] = {"MODEL.BACKBONE.NAME": "ViT-B/16", "DATASET.NUM_SHOTS": 16} | (settings or {})
    if value is None:
        (folder / "settings.json").write_text(json.dumps(record | more))
        return folder
    record["metrics"] = value if isinstance(value, dict) else dict.fromkeys(METRICS, value)
    (folder / "result.json").write_text(json.dumps(record | {"versions": {"jpeg": "libjpeg-turbo"}} | more))
    rng = np.random.default_rng(seed)
    outcomes = judge(-rng.random((20, 2)), rng.random(20), np.arange(20) % 2, 1)
    save_predictions(folder, outcomes, 20 * ["image"], ["a", "b"])
    return folder


def entries_of(decoop, *words, **wanted):
    entries = json.loads(decoop("report", "runs", "--format", "json", *words).out)
    return [entry for entry in entries if wanted.items() <= entry.items()]


def rows_of(markdown):
    lines = (line for line in markdown.splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in line.strip("|").split(" |")] for line in lines]
