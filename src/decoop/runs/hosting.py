"""What a trainer asks of the program that runs it. Here that is decoop; the plugin puts in a Dassl checkout."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from decoop.datasets import dataset_class
from decoop.errors import DecoopError
from decoop.runs import keys
from decoop.runs.config import Config, Request, resolve

if TYPE_CHECKING:
    from torch import Tensor

    from decoop.datasets.task import Source, Task
    from decoop.runs.origin import Origin

# Our trainers divide the classes themselves.
WHOLE_DATASET = {"DATASET.SUBSAMPLE_CLASSES": "all", "DATASET.BASE_RATIO": -1.0}


class HostTrainer(Protocol):
    """A host's own trainer, which works on images and so cannot use cached embeddings."""

    name: str

    def settings(self) -> keys.Flat: ...

    def train(self, task: "Task", seed: int, folder: Path) -> None: ...

    def load(self, folder: Path, epoch: int | None, source: "Source") -> "Origin": ...

    def log_probs(self, task: "Task") -> "Tensor": ...


class Host:
    tuned: HostTrainer | None = None  # the trainer that DePt or OPT wraps, if it is the host's
    # A host passes these flags on to a trainer only with --eval-only.
    model_dir = ""
    load_epoch: int | None = None

    def __init__(self, cfg: Any) -> None:
        self.cfg = cfg

    def config(self, trainer: str) -> Config:
        if isinstance(self.cfg, Config):
            return self.cfg
        return resolve(Request(keys.flatten(self.cfg), {"TRAINER.NAME": trainer}))

    def dataset(self, cfg: Config) -> Any:
        return dataset_class(cfg.DATASET.NAME)(cfg.changed(WHOLE_DATASET))

    def writes_log(self, path: Path) -> bool:
        """Whether the host already copies stdout to that file."""
        return False

    def count_base_classes(self, lab2cname: Mapping[int, str]) -> int:
        raise DecoopError("Outside a Dassl checkout, give the evaluator `num_base`.")


class _Current:
    host_class = Host


current = _Current()


def host_of(cfg: Any) -> Host:
    return Host(cfg) if isinstance(cfg, Config) else current.host_class(cfg)
