"""Tasks of real images on any backbone. The slow part is kept on disk."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from photo_tasks import TASKS, PhotoTask
from torch import Tensor

from decoop.backbone.clip import Backbone, load_backbone
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.precision import PRECISIONS
from decoop.inputs.reading import Reading
from decoop.methods.softdept.method import SoftDePt
from decoop.methods.zeroshot import ZeroShot
from decoop.training.data import TrainingData
from decoop.training.shots import Shots
from decoop.util.files import digest, write_atomically


@dataclass(frozen=True)
class Trial:
    backbone: str
    task: str
    shots: int
    seed: int
    subset: dict[str, int] = field(default_factory=dict)  # for the task's function


@dataclass(frozen=True)
class Workbench:
    data: Path
    work: Path
    dtype: torch.dtype

    @classmethod
    def from_arguments(cls, description: str | None, parts: list[str]) -> tuple["Workbench", list[str]]:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data", type=Path, help="the folder that photo_tasks.py describes")
        parser.add_argument("work", type=Path, help="keeps the features, so that a stopped run goes on")
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
        parser.add_argument("--precision", choices=PRECISIONS, default="fp32", help="bf16 applies on a CPU too")
        args = parser.parse_args()
        return cls(args.data, args.work, PRECISIONS[args.precision]), args.only

    def clip(self, backbone: str) -> Backbone:
        return load_backbone(backbone, dtype=self.dtype)

    def task(self, trial: Trial) -> PhotoTask:
        return TASKS[trial.task](self.data, trial.shots, trial.seed, **trial.subset)

    def training_data(self, trial: Trial) -> TrainingData:
        """With the frozen tower."""
        clip, task = self.clip(trial.backbone).remembering({}), self.task(trial)
        features = ImageEncoder(clip, Reading(as_displayed=False))(task.shots)
        shots = Shots(features, task.shot_labels, task.shots, Reading(as_displayed=False))
        return TrainingData(clip, task.classes, shots, trial.seed, task.template)

    def test_features(self, trial: Trial) -> Tensor:
        path = self.work / f"{digest([repr(trial), str(self.dtype)])}.safetensors"
        if not path.exists():
            data = self.training_data(trial)
            test = ImageEncoder(data.clip, Reading(as_displayed=False))(self.task(trial).test)
            write_atomically(path, safetensors.torch.save({"test": test}))
        return safetensors.torch.load_file(path)["test"]

    def measure(self, trial: Trial) -> dict[str, float]:
        """SoftDePt's metrics, and the accuracy by names alone."""
        test, data, task = self.test_features(trial), self.training_data(trial), self.task(trial)
        by_names = task.measure(ZeroShot((task.template,)), data.clip, test)
        metrics = task.measure(SoftDePt.fit(data, SoftDePt.Options()), data.clip, test)
        return metrics | {"zero-shot": by_names["accuracy"]}


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
