"""What DePt and OPT share: a tuned model that is one of ours, or a host's."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from decoop.errors import DecoopError
from decoop.evaluation.records import read_run
from decoop.methods.base import Method, Prediction, without_detector
from decoop.methods.training import Training
from decoop.runs import keys
from decoop.runs.config import WRAPPERS, trainers_of
from decoop.runs.experiment import Experiment
from decoop.runs.lesson import Lesson
from decoop.runs.origin import Origin
from decoop.runs.run_folder import HOST_MODEL, RunFolder
from decoop.trainers import trainer_class
from decoop.trainers.base import Trainer


class Wrapper(Trainer):
    host_model_is_ready = False

    @classmethod
    def templates(cls, lesson: Lesson) -> Sequence[str]:
        return cls._tuned_class(lesson).templates(lesson)

    @classmethod
    def fit(cls, lesson: Lesson, training: Training) -> Method:
        return cls._tuned_class(lesson).fit(lesson, training)

    @classmethod
    def _tuned_class(cls, lesson: Lesson) -> type[Trainer]:
        if len(lesson.cfg.trainers) < 2:
            raise DecoopError(f"{cls.name} scores a model that exists. Give its run folder as --model-dir.")
        return trainer_class(lesson.cfg.trainers[1])

    def train(self) -> None:
        if not self.host.model_dir:
            return super().train()
        self.load_model(self.host.model_dir, self.host.load_epoch)
        self.test()

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        tuned = self.host.tuned
        if not (tuned and directory):
            return super().load_model(directory, epoch)
        path = Path(directory).expanduser()
        run = read_run(path)  # one of ours, which wrapped that trainer
        origin = tuned.load(path / HOST_MODEL if run else path, epoch, self.experiment.source)
        if run:
            data = {key: value for key, value in run.record["settings"].items() if key.startswith(keys.DATA_KEYS)}
            recorded = Origin.of_record(path, origin.trainer, data, run.record)
            origin = dataclasses.replace(recorded, base_labels=origin.base_labels)
        self.experiment = Experiment(origin.adopted_by(self.cfg, [self.name]), self.host, origin)
        self.host_model_is_ready, self.metrics = True, None

    def _tuned_title(self) -> str:
        if self.host.tuned:
            return f"host's {self.host.tuned.name}"
        return trainer_class(self.cfg.trainers[1]).title(self.cfg) if self.cfg.trainers[1:] else "no model"

    def _settings(self) -> keys.Flat:
        if not self.host.tuned:
            return super()._settings()
        return self.experiment.settings() | self.host.tuned.settings() | {WRAPPERS[self.name]: self.host.tuned.name}

    def _has_model(self) -> bool:
        return self.host_model_is_ready or super()._has_model()

    def _trainers_for(self, origin: Origin) -> list[str]:
        held = trainers_of(origin.settings | {"TRAINER.NAME": origin.trainer})
        trainers = [self.name, *(name for name in held if name not in (self.name, "OPT"))]
        if self.cfg.request.typed.get(key := WRAPPERS[self.name]) and self.cfg.trainers[1] != trainers[1]:
            raise DecoopError(f"{key} is {self.cfg.trainers[1]}, but {origin.path} holds a model of {trainers[1]}.")
        return trainers

    def _learn(self, run: RunFolder) -> None:
        if not self.host.tuned:
            return super()._learn(run)
        task = self.experiment.task
        task.check_shots(self.cfg.DATASET.NUM_SHOTS)
        with run.timed("train"):
            self.host.tuned.train(task, self.cfg.SEED, run.path / HOST_MODEL)
        self.host_model_is_ready = True

    def _host_prediction(self) -> Prediction:
        assert self.host.tuned
        task = self.experiment.task
        return without_detector(self.host.tuned.log_probs(task), len(task.tested.base))
