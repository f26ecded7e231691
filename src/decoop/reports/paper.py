"""The DeCoOp paper's published numbers, and which of our runs they can stand beside."""

import csv
import functools
from pathlib import Path

from decoop.datasets.benchmarks import BENCHMARKS
from decoop.reports.conditions import Conditions
from decoop.reports.estimates import Stat
from decoop.reports.groups import Group

SHOTS = 16
OUR_NAMES = {"Prompt Ens.": "PromptEnsemble"}
TEST_IMAGES = {benchmark.name: benchmark.test_images for benchmark in BENCHMARKS}


@functools.cache
def _published() -> dict[tuple[str, str, str, str], Stat]:
    with (Path(__file__).parent / "paper_results.csv").open(newline="", encoding="utf-8") as file:
        return {
            (row["backbone"], OUR_NAMES.get(row["method"], row["method"]), row["dataset"], row["metric"]): Stat(
                float(row["mean"]), float(row["std"]) if row["std"] else None
            )
            for row in csv.DictReader(file)
        }


def follows_protocol(group: Group) -> bool:
    """16 shots, the first half of the classes as base, and a benchmark's whole test split."""
    return group.conditions == Conditions(group.conditions.backbone, SHOTS) and all(
        run.record["test_images"] == TEST_IMAGES.get(group.dataset) for run in group.runs.values()
    )


def published(backbone: str, method: str, dataset: str, metric: str) -> Stat | None:
    """`dataset` may be "average", which is over all eleven benchmarks."""
    return _published().get((backbone, method, dataset, metric))
