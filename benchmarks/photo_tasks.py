"""Open-world tasks on real images, for the benchmarks of adapting and of backbones.

The data folder holds `eurosat` and `oxford_flowers` in CoOp's layout, `cats` with a folder for each breed,
and `grocery`, which is the Grocery Store dataset's repository.
"""

import csv
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.datasets.sampling import draw_shots
from decoop.evaluation.metrics import compute_metrics, judge
from decoop.inputs.classes import Classes
from decoop.training.method import Method

Rows = list[tuple[Path, int]]
PLAIN = "a photo of a {}."


@dataclass(frozen=True)
class PhotoTask:
    template: str
    classes: Classes
    shots: list[Path]
    shot_labels: Tensor
    test: list[Path]
    test_labels: Tensor

    @classmethod
    def of(
        cls, template: str, names: Sequence[str], base: Sequence[int], train: Rows, test: Rows, shots: int, seed: int
    ) -> "PhotoTask":
        order = [*base, *(label for label in range(len(names)) if label not in base)]
        ordered = tuple(names[label] for label in order)
        drawn = [train[row] for row in draw_shots([label for _, label in train], shots, seed) if train[row][1] in base]

        def columns(rows: Rows) -> tuple[list[Path], Tensor]:
            return [path for path, _ in rows], torch.tensor([order.index(label) for _, label in rows])

        return cls(template, Classes(ordered[: len(base)], ordered[len(base) :]), *columns(drawn), *columns(test))

    def measure(self, method: Method, clip: Backbone, features: Tensor) -> dict[str, float]:
        log_probs, base_score = (part.cpu() for part in method.scorer(clip, self.classes)(features.to(clip.device)))
        labels, num_base = self.test_labels, len(self.classes.base)
        return compute_metrics(judge(log_probs.numpy(), base_score.numpy(), labels.numpy(), num_base))


def groceries(data: Path, shots: int, seed: int, every: int = 3) -> PhotoTask:
    """Like products are listed together, so every second one is base."""
    folder = data / "grocery" / "dataset"

    def table(name: str) -> list[list[str]]:
        return list(csv.reader((folder / name).read_text(encoding="utf-8").splitlines()))

    names = [row[0].replace("-", " ") for row in table("classes.csv")[1:]]
    train, test = ([(folder / row[0], int(row[1])) for row in table(name)] for name in ("train.txt", "test.txt"))
    return PhotoTask.of(PLAIN, names, range(0, len(names), 2), train, test[::every], shots, seed)


def cats(data: Path, shots: int, seed: int) -> PhotoTask:
    """Eight of twelve breeds are base. Every breed sets aside `shots` photos, and the rest are the test."""
    names, rng = sorted(path.name for path in (data / "cats").iterdir()), random.Random(seed)
    train: Rows = []
    test: Rows = []
    for label, name in enumerate(names):
        rows = [(path, label) for path in sorted((data / "cats" / name).glob("*.jpg"))]
        rng.shuffle(rows)
        train += rows[:shots]
        test += rows[shots:]
    return PhotoTask.of(PLAIN, names, range(8), train, test, shots, seed)


TASKS: dict[str, Callable[..., PhotoTask]] = {task.__name__: task for task in (cats, groceries)}
