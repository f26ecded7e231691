"""A host's own trainer, trained on our base classes and scored on all of them."""

import dataclasses
import math
import shutil
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from dassl.config import get_cfg_default
from dassl.data import data_manager
from dassl.engine import build_trainer
from dassl.utils import set_random_seed
from torch import Tensor

from decoop.datasets.base import DatasetView
from decoop.datasets.task import Source, Task
from decoop.errors import DecoopError
from decoop.runs import keys
from decoop.runs.coop_checkpoint import logged_origin
from decoop.runs.dassl_files import CLASS_BUFFERS, find_checkpoint, logged_config, read_state, which_checkpoint
from decoop.runs.origin import Origin

RECIPE_KEYS = ("OPTIM.", "INPUT.", "DATALOADER.TRAIN_X.", "TRAINER.")
OUR_SECTIONS = ("TRAINER.NAME", "TRAINER.DEPT.", "TRAINER.OPT.", "TRAINER.DECOOP.", "TRAINER.SOFTDEPT.")


class DasslTrainer:
    def __init__(self, cfg: Any, name: str) -> None:
        self.name = name
        fixed = {"TEST.NO_TEST": True, "TEST.SPLIT": "test", "TEST.EVALUATOR": "Classification"}
        self.cfg = changed(cfg, fixed | {"TRAINER.NAME": name})
        self.folder: Path | None = None  # of the trained model
        self.epoch: int | None = None
        self.logged: keys.Flat = {}
        if cfg.TEST.FINAL_MODEL != "last_step":
            raise DecoopError(
                "TEST.FINAL_MODEL must be last_step. Train the host's trainer by itself, and give --model-dir."
            )
        if keys.flatten(cfg).get(f"TRAINER.{name.upper()}.CSC"):
            raise DecoopError(
                f"TRAINER.{name.upper()}.CSC must be False: a context for each base class has none to give a new class."
            )

    def settings(self) -> keys.Flat:
        """Its recipe, as far as it is not Dassl's default. A loaded model's own log comes first."""
        flat, defaults = keys.flatten(self.cfg), keys.flatten(get_cfg_default())
        recipe = {key: self.logged.get(key, value) for key, value in flat.items() if _is_recipe(key)}
        return {key: value for key, value in recipe.items() if value != defaults.get(key)}

    def train(self, task: Task, seed: int, folder: Path) -> None:
        if not folder.exists():
            # The host's checkpoints can be left half written, so they get their final place only at the end.
            scratch = folder.with_name(f"{folder.name}.part")
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            set_random_seed(seed)
            view = DatasetView(list(task.classes.base), task.shots, task.shots)
            trainer = self._build(view, {"OUTPUT_DIR": str(scratch), "SEED": seed, "DATASET.SUBSAMPLE_CLASSES": "base"})
            if trainer.get_model_names():  # a zero-shot trainer has none
                trainer.train()
            scratch.rename(folder)
        self.folder = folder

    def load(self, folder: Path, epoch: int | None, source: Source) -> Origin:
        """Finds out which of the dataset's classes the model was trained on."""
        self.folder, self.epoch, self.logged = folder, epoch, logged_config(folder)
        self._check_log()
        names, test = list(source.dataset.classnames), source.dataset.test
        trainer = self._build(DatasetView(names, test, test), {})
        data = {key: value for key, value in self.logged.items() if key in ("DATASET.NUM_SHOTS", "MODEL.BACKBONE.NAME")}
        for name in trainer.get_model_names():
            data |= which_checkpoint(find_checkpoint(folder / name, epoch), keys.flatten(self.cfg) | self.logged)
        origin = logged_origin(folder, self.name, data, self.logged)
        for name, state in self._checked_states(trainer).items():
            if key := _suffix_key(state):  # each row spells a class name
                fresh = _rows(trainer._models[name].state_dict()[key])
                free = dict(enumerate(fresh))
                labels = [label for row in _rows(state[key]) if (label := _take(free, row)) is not None]
                if not labels and origin.dataset in (None, source.title):
                    raise DecoopError(
                        f"{folder} was trained on none of {source.title}'s classes, or on another backbone."
                    )
                return dataclasses.replace(origin, base_labels=labels)
        is_home = origin.dataset in (None, source.title)
        return dataclasses.replace(
            origin, base_labels=range(count_trained_classes(folder, epoch, len(names)) * is_home)
        )

    def log_probs(self, task: Task) -> Tensor:
        trainer = self._build(DatasetView(list(task.tested.names), task.test, task.test), {})
        if trainer.get_model_names():
            assert self.folder
            # Its own loader knows which buffers belong to the training classes.
            last = find_checkpoint(self.folder / trainer.get_model_names()[0], self.epoch).name.rpartition("-")[2]
            trainer.load_model(str(self.folder), epoch=int(last) if last.isdigit() else None)
        trainer.evaluator = collector = _Collector()
        trainer.test()
        if torch.cat(collector.labels).tolist() != [item.label for item in task.test]:
            raise DecoopError(
                f"{self.name} did not test the images in order. Use DATALOADER.TEST.SAMPLER SequentialSampler."
            )
        return torch.cat(collector.outputs).log_softmax(dim=1)

    def _build(self, view: DatasetView, changes: keys.Flat) -> Any:
        """On our division of the data, while cfg keeps the dataset's name, by which trainers choose templates."""
        with mock.patch.object(data_manager, "build_dataset", lambda _: view):
            return build_trainer(changed(self.cfg, changes))

    def _check_log(self) -> None:
        flat = keys.flatten(self.cfg)
        if self.logged.get("TRAINER.NAME", self.name) != self.name:
            raise DecoopError(f"{self.folder} holds a model of {self.logged['TRAINER.NAME']}, not of {self.name}.")
        for key in sorted(flat.keys() & self.logged.keys()):
            shapes_model = key == "MODEL.BACKBONE.NAME" or (key.startswith("TRAINER.") and _is_recipe(key))
            if shapes_model and not key.endswith(".PREC") and keys.literal(flat[key]) != self.logged[key]:
                raise DecoopError(f"{key} is {flat[key]!r}, but {self.folder} was trained with {self.logged[key]!r}.")

    def _checked_states(self, trainer: Any) -> dict[str, dict[str, Tensor]]:
        """Hosts load with strict=False, which would score untrained prompts for another method's checkpoint."""
        assert self.folder
        states = {
            name: read_state(find_checkpoint(self.folder / name, self.epoch)) for name in trainer.get_model_names()
        }
        for name, state in states.items():
            saved, needed = (
                {key: value.shape for key, value in each.items() if not key.endswith(CLASS_BUFFERS)}
                for each in (state, trainer._models[name].state_dict())
            )
            learned = {key for key, parameter in trainer._models[name].named_parameters() if parameter.requires_grad}
            if saved.keys() - needed.keys() or any(saved.get(key) != needed[key] for key in learned):
                raise DecoopError(f"{self.folder / name} does not fit {self.name} with this config.")
        return states


class _Collector:
    """An evaluator that only keeps what it is given."""

    def reset(self) -> None:
        self.outputs: list[Tensor] = []
        self.labels: list[Tensor] = []

    def process(self, output: Tensor, label: Tensor) -> None:
        self.outputs.append(output.float().cpu())
        self.labels.append(label.cpu())

    def evaluate(self) -> dict[str, float]:
        return {"images": sum(map(len, self.labels))}


def changed(cfg: Any, changes: keys.Flat) -> Any:
    copy = cfg.clone()
    copy.defrost()
    for key, value in changes.items():
        *path, last = key.split(".")
        node = copy
        for name in path:
            node = node[name]
        node[last] = value
    copy.freeze()
    return copy


def count_trained_classes(run: Path, epoch: int | None, num_classes: int) -> int:
    """From the names that a checkpoint spells, or else from the run's log."""
    for folder in sorted({path.parent for path in run.glob("*/model*.pth.tar*")}):
        if key := _suffix_key(state := read_state(find_checkpoint(folder, epoch))):
            return len(state[key])
    group = logged_config(run).get("DATASET.SUBSAMPLE_CLASSES")
    if group not in ("all", "base"):
        raise DecoopError(f"Neither a checkpoint nor log.txt in {run} shows that it was trained on the base classes.")
    return num_classes if group == "all" else math.ceil(num_classes / 2)


def _is_recipe(key: str) -> bool:
    return key.startswith(RECIPE_KEYS) and not key.startswith(OUR_SECTIONS)


def _suffix_key(state: dict[str, Tensor]) -> str | None:
    return next((key for key in state if key.endswith("token_suffix")), None)


def _rows(buffer: Tensor) -> list[bytes]:
    """Comparable whether the model ran in half or full precision."""
    return [row.tobytes() for row in buffer.half().cpu().numpy()]


def _take(free: dict[int, bytes], row: bytes) -> int | None:
    """The first label with that row, once."""
    label = next((label for label, other in free.items() if other == row), None)
    if label is not None:
        del free[label]
    return label
