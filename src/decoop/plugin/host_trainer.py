"""A checkout's own trainer, trained on our base classes and scored on all of them."""

import dataclasses
import functools
import shutil
from pathlib import Path
from typing import Any

import torch
from dassl.config import get_cfg_default
from dassl.engine import TRAINER_REGISTRY
from dassl.utils import set_random_seed
from torch import Tensor

from decoop.backbone.devices import describe_device
from decoop.config.config import Config
from decoop.config.keys import Affects, keys_of, own_key
from decoop.config.reading import Flat, flatten, literal
from decoop.datasets.base import DatasetView
from decoop.datasets.task import labels_named
from decoop.errors import DecoopError
from decoop.evaluation.records import read_run
from decoop.runs import dassl_files
from decoop.runs.experiment import Experiment
from decoop.runs.loading import recorded
from decoop.runs.run_folder import HOST_MODEL
from decoop.training.method import Prediction, without_detector


class DasslTrainer:
    def __init__(self, host: Any, name: str) -> None:
        self.host, self.name = host, name
        fixed = {"TEST.NO_TEST": True, "TEST.SPLIT": "test", "TEST.EVALUATOR": "Classification"}
        self.cfg = changed(host.cfg, fixed | {"TRAINER.NAME": name})
        self.folder, self.epoch = Path(), None  # of the trained model
        self.logged: Flat = {}
        if self.cfg.TEST.FINAL_MODEL != "last_step":
            raise DecoopError(f"TEST.FINAL_MODEL must be last_step. Train {name} by itself, and give --model-dir.")
        if flatten(self.cfg).get(key := f"TRAINER.{name.upper()}.CSC"):
            raise DecoopError(f"{key} must be False: a context for each base class has none to give a new class.")

    def settings(self) -> Flat:
        """Its recipe, as far as it is not Dassl's default. A loaded model's own log comes first."""
        flat, defaults = flatten(self.cfg), flatten(get_cfg_default())
        # Our methods of these names put their keys among the defaults. Those say nothing of the checkout's own.
        own = [name for name in ("MaPLe", "PromptSRC") if name in TRAINER_REGISTRY.registered_names()]
        sections = tuple(f"TRAINER.{name.upper()}." for name in own)
        defaults = {key: defaults[key] for key in defaults if not key.startswith(sections) or key.endswith(".ADAPT")}
        recipe = {key: self.logged.get(key, value) for key, value in flat.items() if _is_recipe(key)}
        changes = {key: value for key, value in recipe.items() if value != defaults.get(key)}
        return changes | {own_key(self.host.config.methods[0], "tuned"): self.name}

    def device(self) -> str:
        return describe_device(torch.device("cuda" if self.cfg.USE_CUDA and torch.cuda.is_available() else "cpu"))

    def train(self, experiment: Experiment, folder: Path) -> None:
        if not folder.exists():
            # The checkout's checkpoints can be left half written, so they get their final place only at the end.
            task, seed, scratch = experiment.task, experiment.cfg.SEED, folder.with_name(f"{folder.name}.part")
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            set_random_seed(seed)
            items = task.shots or task.test  # Dassl cannot build even a zero-shot trainer without any
            view = DatasetView(list(task.classes.base), items, items)
            trainer = self._build(view, {"OUTPUT_DIR": str(scratch), "SEED": seed, "DATASET.SUBSAMPLE_CLASSES": "base"})
            if trainer.get_model_names():  # a zero-shot trainer has none
                task.check_shots(experiment.cfg.DATASET.NUM_SHOTS)
                trainer.train()
            scratch.rename(folder)
        self.folder = folder

    def load(self, cfg: Config, path: Path, epoch: int | None) -> Experiment:
        """`path` is a run of the checkout's own, or one of ours that wrapped this trainer."""
        run = read_run(path)
        self.folder, self.epoch = path / HOST_MODEL if run else path, epoch  # type: ignore[assignment]
        self.logged = dassl_files.logged_config(self.folder)
        self._check_log()
        dataset, provenance = self.host.dataset(cfg), dassl_files.logged_provenance(self.logged)
        trainer = self._build(DatasetView(dataset.classnames, dataset.test, dataset.test), {})
        settings: Flat = {
            key: self.logged[key] for key in ("DATASET.NUM_SHOTS", "MODEL.BACKBONE.NAME") if key in self.logged
        }
        for name in trainer.get_model_names():
            settings |= dassl_files.which_checkpoint(self._checkpoint(name), flatten(self.cfg) | self.logged)
        if run:
            provenance, keys = recorded(run.record, provenance), keys_of([])
            trained = (key for key in keys if keys[key].affects in (Affects.TRAINING, Affects.SETUP))
            settings = {key: run.record["settings"][key] for key in trained if key in run.record["settings"]}
        labels = self._trained_labels(trainer, is_home=provenance.dataset in (None, dataset.title))
        experiment = Experiment(cfg.for_model(path, cfg.trainers[1], settings, provenance.seed), self.host.dataset)
        experiment.loaded = dataclasses.replace(provenance, base_labels=labels)
        return experiment

    def predict(self, experiment: Experiment) -> Prediction:
        task = experiment.task
        trainer = self._build(DatasetView(list(task.tested.names), task.test, task.test), {})
        if trainer.get_model_names():  # its own loader knows which buffers belong to the training classes
            last = self._checkpoint(trainer.get_model_names()[0]).name.rpartition("-")[2]
            trainer.load_model(str(self.folder), epoch=int(last) if last.isdigit() else None)
        trainer.evaluator = collector = _Collector()
        trainer.test()
        if torch.cat(collector.labels).tolist() != [item.label for item in task.test]:
            raise DecoopError(f"{self.name} did not test in order. Use DATALOADER.TEST.SAMPLER SequentialSampler.")
        return without_detector(torch.cat(collector.outputs), len(task.tested.base))

    def _build(self, view: DatasetView, changes: Flat) -> Any:
        """On our division of the data, while cfg keeps the dataset's name, by which trainers choose templates."""

        class OnOurTask(TRAINER_REGISTRY.get(self.name)):  # type: ignore[misc]
            def build_data_loader(self) -> None:
                own: Any = self.cfg  # type: ignore[has-type]
                self.cfg = changed(own, {"DATASET.NAME": OpenWorldTask.__name__})
                vars(self.cfg)["view"] = view
                super().build_data_loader()
                self.cfg = own

        return OnOurTask(changed(self.cfg, changes))

    def _checkpoint(self, model_name: str) -> Path:
        return dassl_files.find_checkpoint(self.folder / model_name, self.epoch)

    def _check_log(self) -> None:
        flat = flatten(self.cfg)
        if self.logged.get("TRAINER.NAME", self.name) != self.name:
            raise DecoopError(f"{self.folder} holds a model of {self.logged['TRAINER.NAME']}, not of {self.name}.")
        for key in sorted(flat.keys() & self.logged.keys()):
            shapes_model = key == "MODEL.BACKBONE.NAME" or (key.startswith("TRAINER.") and _is_recipe(key))
            if shapes_model and not key.endswith(".PREC") and literal(flat[key]) != self.logged[key]:
                raise DecoopError(f"{key} is {flat[key]!r}, but {self.folder} was trained with {self.logged[key]!r}.")

    def _trained_labels(self, trainer: Any, is_home: bool) -> list[int]:
        """Which of the classes that `trainer` was built on are those that the checkpoint was trained on."""
        states = [(self._checked_state(name, trainer._models[name]), name) for name in trainer.get_model_names()]
        for state, name in states:
            if saved := dassl_files.spelled_classes(state):
                labels = list(labels_named(saved, dassl_files.spelled_classes(trainer._models[name].state_dict())))
                if is_home and not labels:
                    raise DecoopError(f"{self.folder} was trained on none of these classes, or on another backbone.")
                return labels
        return list(range(dassl_files.count_trained_classes(self.folder, self.epoch, trainer.num_classes) * is_home))

    def _checked_state(self, name: str, model: torch.nn.Module) -> dict[str, Tensor]:
        """Checkouts load with strict=False, which would score untrained prompts for another method's checkpoint."""
        state = dassl_files.read_state(self._checkpoint(name))
        saved, needed = (
            {key: value.shape for key, value in each.items() if not key.endswith(dassl_files.CLASS_BUFFERS)}
            for each in (state, model.state_dict())
        )
        learned = {key for key, parameter in model.named_parameters() if parameter.requires_grad}
        if saved.keys() - needed.keys() or any(saved.get(key) != needed[key] for key in learned):
            raise DecoopError(f"{self.folder / name} does not fit {self.name} with this config.")
        return state


class OpenWorldTask:
    """The registered dataset through which a trainer gets our division of the data."""

    def __new__(cls, cfg: Any) -> Any:
        return vars(cfg)["view"]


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


def changed(cfg: Any, changes: Flat) -> Any:
    copy = cfg.clone()
    for key, value in changes.items():
        *path, last = key.split(".")
        functools.reduce(getattr, path, copy)[last] = value  # as an item, which a frozen config allows
    return copy


def _is_recipe(key: str) -> bool:
    is_ours = key.startswith(("TRAINER.NAME", "TRAINER.DEPT.", "TRAINER.OPT.", "TRAINER.DECOOP.", "TRAINER.SOFTDEPT."))
    return key.startswith(("OPTIM.", "INPUT.", "DATALOADER.TRAIN_X.", "TRAINER.")) and not is_ours
