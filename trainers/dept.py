"""The DePt trainer."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from decoop.evaluation import theorem
from decoop.evaluation.records import Record
from decoop.methods import dept
from decoop.methods.base import Prediction
from decoop.methods.training import Training
from decoop.runs.lesson import Lesson
from decoop.runs.run_folder import RunFolder
from decoop.runs.scoring import score_all
from decoop.trainers.wrapper import Wrapper


class DePt(Wrapper):
    name = "DePt"

    @classmethod
    def templates(cls, lesson: Lesson) -> Sequence[str]:
        return *super().templates(lesson), *dept.ZERO_SHOT.templates

    @classmethod
    def fit(cls, lesson: Lesson, training: Training) -> dept.DePt:
        return dept.DePt(super().fit(lesson, training), lesson.cfg.TRAINER.DEPT.DETECTOR)

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        """A run of DePt, or of a trainer to wrap."""
        super().load_model(directory, epoch)
        if model := self.model:
            tuned = model.method.tuned if isinstance(model.method, dept.DePt) else model.method
            own = {key: value for key, value in self.cfg.settings().items() if key.startswith("TRAINER.DEPT.")}
            method = dept.DePt(tuned, self.cfg.TRAINER.DEPT.DETECTOR)
            self.model = dataclasses.replace(model, trainer=self.name, method=method, settings=model.settings | own)

    def _title(self) -> str:
        details = [self._tuned_title(), self.cfg.TRAINER.DEPT.DETECTOR]
        unusual = [detail for detail in details if detail not in ("CoOp", "max")]
        return f"DePt ({', '.join(unusual)})" if unusual else "DePt"

    def _learn(self, run: RunFolder) -> None:
        if self.host.tuned:  # so that a fault in the images or the backbone shows before the host trains
            with run.timed("encode"):
                self.experiment.encode_shots()
        super()._learn(run)

    def _predict(self) -> tuple[Prediction, Record]:
        experiment, task = self.experiment, self.experiment.task
        if self.model:
            assert isinstance(self.model.method, dept.DePt)
            tuned = self._score(dataclasses.replace(self.model, method=self.model.method.tuned)).log_probs
        else:
            tuned = self._host_prediction().log_probs
        score = dept.ZERO_SHOT.scorer(experiment.clip, task.tested)
        zero_shot = score_all(score, experiment.test_features, experiment.clip.device).log_probs
        labels, num_base = np.array([item.label for item in task.test]), len(task.tested.base)
        terms = theorem.measure(zero_shot.numpy(), tuned.numpy(), labels, num_base)
        return dept.route(tuned, zero_shot, num_base, self.cfg.TRAINER.DEPT.DETECTOR), {"theorem": terms}
