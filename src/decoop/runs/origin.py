"""Where a loaded model came from, and what that means for the run that scores it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from decoop.console import log
from decoop.errors import DecoopError
from decoop.evaluation.records import Record, read_run
from decoop.runs import keys
from decoop.runs.config import Config, Request, resolve
from decoop.runs.model_file import Model

# These may differ from the training run's: the backbone is checked by its weights, the rest is not trained.
FREE_KEYS = ("MODEL.BACKBONE.NAME", "TRAINER.DEPT.", "TRAINER.OPT.", "DATASET.BASE_", *keys.TEST_KEYS)


@dataclass(frozen=True)
class Origin:
    path: Path
    trainer: str
    settings: keys.Flat  # as far as they are known
    seed: int | None = None
    dataset: str | None = None
    base_labels: Sequence[int] = ()  # in that dataset
    shots: Record = field(default_factory=dict)

    @classmethod
    def of_model(cls, path: Path, model: Model) -> "Origin":
        """`path` is a run folder or a model file."""
        settings = model.settings | {"MODEL.BACKBONE.NAME": model.backbone}
        run = read_run(path) if path.is_dir() else None
        return cls.of_record(path, model.trainer, settings, run.record if run else {})

    @classmethod
    def of_record(cls, path: Path, trainer: str, settings: keys.Flat, record: Record) -> "Origin":
        if not record:
            return cls(path, trainer, settings)
        dataset = record["settings"].get("TRAINED_ON", record["dataset"])
        return cls(path, trainer, settings, record["seed"], dataset, record["base_labels"], record["shots"])

    def adopted_by(self, cfg: Config, trainers: Sequence[str]) -> Config:
        """`cfg` with the model's own settings. One that the user typed otherwise is an error."""
        request = cfg.request
        trained = {key: value for key, value in self.settings.items() if key in keys.schema()}
        fixed = {key: value for key, value in trained.items() if not key.startswith(FREE_KEYS)}
        for key in fixed.keys() & request.said.keys():
            if request.said[key] != fixed[key]:
                clash = f"{key} is {request.said[key]!r}, but {self.path} was trained with {fixed[key]!r}"
                if key in request.typed:
                    raise DecoopError(f"{clash}. Leave the key out, or train with it.")
                log.warning(f"{clash}, which is what counts.")
        seed = {} if self.seed is None else {"SEED": self.seed}
        return resolve(Request(seed | trained | request.from_files | fixed, request.typed), trainers)
