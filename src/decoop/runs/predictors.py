"""What answers for a task's test images. OPT scores one predictor, and DePt routes between two."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch

from decoop.datasets.task import labels_named
from decoop.evaluation import theorem
from decoop.inputs.classes import Classes
from decoop.methods import dept
from decoop.model.model import Model
from decoop.runs.experiment import Experiment
from decoop.training.method import Prediction
from decoop.training.scoring import IMAGES_AT_ONCE, score_batches


class Predictor(Protocol):
    def predict(self, experiment: Experiment) -> Iterator[Prediction]:
        """For `experiment.task.test` among `task.tested`, in order, in the batches of `in_batches`."""


@dataclass(frozen=True)
class ModelPredictor:
    model: Model

    def predict(self, experiment: Experiment) -> Iterator[Prediction]:
        clip, tested = experiment.clip, experiment.task.tested
        if tested.base:  # spelled as the model knows them
            tested = Classes(tuple(labels_named(self.model.classes.base, tested.base).values()), tested.new)
        score = self.model.scorer(clip, tested)
        return score_batches(score, experiment.test_features, clip.device, self.model.method.needs_whole_batch)


@dataclass
class DePtPredictor:
    tuned: Predictor
    detector: str
    theorem: dict[str, float] = field(default_factory=dict)  # its terms, once every image has been answered

    def predict(self, experiment: Experiment) -> Iterator[Prediction]:
        clip, task = experiment.clip, experiment.task
        score, num_base = dept.ZERO_SHOT.scorer(clip, task.tested), len(task.tested.base)
        zero_shot = score_batches(score, experiment.test_features, clip.device, whole_batch=False)
        labels, losses = torch.tensor([item.label for item in task.test]), []
        batches = zip(zero_shot, self.tuned.predict(experiment), labels.split(IMAGES_AT_ONCE), strict=True)
        for (untuned, _), (tuned, _), truth in batches:
            losses.append(theorem.losses(untuned.numpy(), tuned.numpy(), truth.numpy(), num_base))
            yield dept.route(tuned, untuned, num_base, self.detector)
        self.theorem = theorem.measure(np.concatenate(losses, axis=1), labels.numpy() < num_base)
