"""What a run asks of the program that it runs in. Here that is decoop; the plugin puts in a Dassl checkout."""

from pathlib import Path
from typing import Protocol

from decoop.config.config import Config
from decoop.datasets import dataset_class
from decoop.datasets.base import Dataset
from decoop.runs.experiment import Experiment
from decoop.training.method import Prediction


class HostTrainer(Protocol):
    """A checkout's own trainer, which works on images and so cannot use cached embeddings."""

    def settings(self) -> dict[str, object]: ...

    def device(self) -> str: ...

    def train(self, experiment: Experiment, folder: Path) -> None: ...

    def load(self, cfg: Config, path: Path, epoch: int | None) -> Experiment: ...

    def predict(self, experiment: Experiment) -> Prediction:
        """For `experiment.task.test` among `task.tested`, once it is trained or loaded."""


class Host:
    tuned: HostTrainer | None = None  # the trainer that DePt or OPT wraps, if it is the checkout's

    def dataset(self, cfg: Config) -> Dataset:
        """With all its classes and test images: a `Task` divides them."""
        whole = {"DATASET.SUBSAMPLE_CLASSES": "all", "DATASET.BASE_RATIO": -1.0}
        return dataset_class(cfg.DATASET.NAME)(cfg.changed(whole))

    def writes_log(self, path: Path) -> bool:
        """Whether the host already copies stdout to that file."""
        return False
