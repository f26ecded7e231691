"""A model with its backbone, ready to score."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.config.backbone import open_backbone
from decoop.config.config import Config
from decoop.config.reading import Flat
from decoop.errors import DecoopError
from decoop.model import storage
from decoop.model.listed import Measure
from decoop.model.model import Model
from decoop.training.method import Prediction, Scorer
from decoop.training.scoring import IMAGES_AT_ONCE, score_batches


@dataclass
class Fitted:
    """A pickle leaves out the backbone, which is opened again when it is needed."""

    model: Model
    backbone: str
    hardware: Flat  # the DEVICE and PRECISION keys

    @cached_property
    def clip(self) -> Backbone:
        try:
            clip = open_backbone(Config(self.hardware, trainers=[]), self.backbone)
        except DecoopError as error:
            needed = f"The model needs {self.model.backbone}. If that has moved, give --backbone."
            raise DecoopError(f"{error}\n{needed}") from error
        self.model.check_backbone(clip)
        return self.model.adapted(clip)

    @cached_property
    def scorer(self) -> Scorer:
        return self.model.scorer(self.clip, self.model.classes)

    @cached_property
    def listed_scorer(self) -> Measure | None:
        return self.model.listed.scorer() if self.model.listed else None

    @cached_property
    def columns(self) -> np.ndarray:
        """The model's column for each label in sorted order, which is scikit-learn's."""
        return np.array(sorted(range(len(self.model.labels)), key=self.model.labels.__getitem__))

    def batches(self, features: Tensor) -> Iterator[Prediction]:
        """A few images at a time, so that no matrix of all images by all classes is held. Columns are the model's."""
        return score_batches(self.scorer, features, self.clip.device, self.model.method.needs_whole_batch)

    def listed_scores(self, features: Tensor) -> np.ndarray | None:
        score = self.listed_scorer
        return torch.cat([score(part) for part in features.split(IMAGES_AT_ONCE)]).numpy() if score else None

    def answers(self, features: Tensor) -> Iterator[tuple[np.ndarray, float, float | None]]:
        """Each image's probabilities, base score and listed score."""
        listed = self.listed_scores(features)
        scores = [None] * len(features) if listed is None else listed.tolist()
        parts = (zip(self.probabilities(b), b.base_score.tolist(), strict=True) for b in self.batches(features))
        return ((*row, score) for row, score in zip(chain.from_iterable(parts), scores, strict=True))

    def probabilities(self, batch: Prediction) -> np.ndarray:
        """[images, classes], in the order of the sorted labels."""
        return batch.log_probs.exp().numpy()[:, self.columns]

    def __reduce__(self) -> tuple[type, tuple]:
        return Fitted, (storage.on_device(self.model, torch.device("cpu")), self.backbone, self.hardware)
