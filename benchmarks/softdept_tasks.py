"""Open-world tasks drawn from embedding files, for the SoftDePt benchmark."""

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone, load_backbone
from decoop.datasets.embeddings import Embeddings
from decoop.datasets.sampling import by_class, draw_base_classes, draw_shots
from decoop.evaluation.metrics import compute_metrics, judge
from decoop.inputs.classes import Classes
from decoop.methods.softdept import method as softdept
from decoop.training.data import TrainingData
from decoop.training.method import Method
from decoop.training.shots import Shots


@functools.cache
def text_tower(backbone: str) -> Backbone:
    """It encodes each name once."""
    return load_backbone(backbone, torch.device("cpu")).remembering({})


@dataclass(frozen=True)
class Task:
    dataset: str
    clip: Backbone
    template: str
    seed: int
    classes: Classes
    shots: Shots
    features: Tensor
    labels: Tensor

    @property
    def data(self) -> TrainingData:
        return TrainingData(self.clip, self.classes, self.shots, self.seed, self.template)

    def only(self, rows: Sequence[int]) -> "Task":
        return replace(self, features=self.features[list(rows)], labels=self.labels[list(rows)])

    def sample(self, size: int, seed: int) -> "Task":
        rows = range(len(self.labels))
        return self.only(random.Random(seed).sample(rows, min(size, len(rows))))

    def fit(self, prior: tuple[float, ...] = softdept.PRIOR) -> softdept.SoftDePt:
        return softdept.fit(
            self.clip,
            self.shots,
            self.classes,
            template=self.template,
            transductive=False,
            seed=self.seed,
            prior=prior,
        )

    def measure(self, method: Method) -> dict[str, float]:
        log_probs, base_score = method.scorer(self.clip, self.classes)(self.features)
        outcomes = judge(log_probs.numpy(), base_score.numpy(), self.labels.numpy(), len(self.classes.base))
        return compute_metrics(outcomes)


def load_folder(folder: Path) -> dict[str, Embeddings]:
    return {path.stem: Embeddings.load(path) for path in sorted(folder.glob("*.npz"))}


def standard_task(dataset: str, file: Embeddings, seed: int, shots: int = 16) -> Task:
    """The first half of the classes are base, with shots from the training rows. All test rows are used."""
    num_base = len(draw_base_classes(len(file.classnames), 0.5, seed=-1))
    labels = file.train_labels
    rows = [row for row in draw_shots(labels, shots, seed) if labels[row] < num_base]
    return Task(
        dataset,
        text_tower(file.backbone),
        file.template,
        seed,
        Classes(tuple(file.classnames[:num_base]), tuple(file.classnames[num_base:])),
        Shots(torch.from_numpy(file.train_features[rows]), torch.from_numpy(labels[rows])),
        torch.from_numpy(file.test_features),
        torch.from_numpy(file.test_labels),
    )


def borrowed_task(
    dataset: str, file: Embeddings, seed: int, shots: int = 16, sizes: tuple[int, int] | None = None
) -> Task:
    """Random base and new classes, half each or `sizes` of them, with shots taken out of the test rows."""
    rng = random.Random(seed)
    num_classes = len(file.classnames)
    num_base, num_new = sizes or ((num_classes + 1) // 2, num_classes // 2)
    order = rng.sample(range(num_classes), num_classes)
    names = tuple(file.classnames[label] for label in order[: num_base + num_new])
    features = torch.from_numpy(file.test_features)
    labels = torch.tensor(order).argsort()[file.test_labels]

    train, test = [], []
    for label, rows in by_class(labels.tolist()).items():
        # New classes lose as many rows as base ones, so that borrowing does not shift the mix.
        rng.shuffle(rows)
        reserved = min(max(shots, 16), 2 * len(rows) // 3)
        train += rows[: min(shots, reserved)] if label < num_base else []
        test += rows[reserved:] if label < len(names) else []
    return Task(
        dataset,
        text_tower(file.backbone),
        file.template,
        seed,
        Classes(names[:num_base], names[num_base:]),
        Shots(features[train], labels[train]),
        features[test],
        labels[test],
    )
