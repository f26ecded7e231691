"""Fitting a trainer on labelled images or embeddings, with no run folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.encoding import ImageEncoder
from decoop.backbone.mismatches import check_embeddings, check_names_fit
from decoop.classes import Classes
from decoop.config.backbone import open_backbone
from decoop.config.config import Config
from decoop.config.reading import Flat
from decoop.console import log
from decoop.datasets.embeddings import unit_length
from decoop.datasets.sampling import by_class
from decoop.errors import DecoopError
from decoop.inputs.arrays import Inputs
from decoop.inputs.labelled import refuse_two_labels
from decoop.labels import ClassNames, Label, label_key, name_each, unknown_among
from decoop.methods.scoring import score_batches
from decoop.methods.training import PLAIN_TEMPLATE, Shots, TrainingData
from decoop.methods.zeroshot import ZeroShot
from decoop.model import Model
from decoop.names import listing
from decoop.provenance import Provenance, image_digests

FOLDS = 5
RUN_KEYS = ("DATASET.", "OUTPUT_DIR", "RESUME", "TEST.")


class Estimate(NamedTuple):
    """Percent of held-out images that got their own label, among all names."""

    accuracy: float
    zero_shot: float
    images: int


@dataclass(frozen=True)
class Fitting:
    cfg: Config
    data: TrainingData
    labels: tuple[Label, ...]  # of `data.classes.names`

    @classmethod
    def of(
        cls,
        typed: Flat,
        options: Mapping[str, Any],
        inputs: Inputs,
        labels: Sequence[Label],
        new: Sequence[Label],
        class_names: ClassNames | None = None,
    ) -> "Fitting":
        if idle := [key for key in options if key.startswith(RUN_KEYS) and key != "DATASET.TEMPLATE"]:
            raise DecoopError(f"{listing(idle)} is for `decoop train`. Fitting uses every image that it is given.")
        cfg = Config({"DATASET.NUM_SHOTS": -1} | typed | dict(options))
        if isinstance(inputs, list):
            refuse_two_labels(inputs, labels)
        elif "MODEL.BACKBONE.NAME" not in cfg.given:
            raise DecoopError(
                'Say which backbone made these embeddings, as in backbone="ViT-B/32". Several have the same size.'
            )
        classes, every_label = _classes_of(labels, new, class_names)
        clip = open_backbone(cfg, cfg.MODEL.BACKBONE.NAME)
        data = cfg.training_data(clip, classes, PLAIN_TEMPLATE)
        number_of = {label: number for number, label in enumerate(every_label)}
        features, numbers = embed(clip, inputs, cached=True), torch.tensor([number_of[label] for label in labels])
        check_names_fit(clip, data.template, classes.base, features, numbers)
        # By class and content, so that neither the files' names nor their order changes the model.
        order = np.lexsort((features.sum(dim=1).numpy(), numbers.numpy())).tolist()
        images = [inputs[index] for index in order] if isinstance(inputs, list) else None
        shots = Shots(features[order].to(clip.device), numbers[order].to(clip.device), images)
        return cls(cfg, dataclasses.replace(data, shots=shots), every_label)

    def fit(self) -> Model:
        shots = self.data.shots
        digests = torch.from_numpy(image_digests(shots.images or shots.features.cpu().numpy()))
        model = Model.fit(self.cfg, self.data, Provenance(self.data.seed, digests=digests))
        return dataclasses.replace(model, labels=self.labels)

    def estimate(self) -> Estimate | None:
        """Cross-validation; for trainers that take gradients, which are slow, its first fold alone."""
        clip, classes, shots, folds = self.data.clip, self.data.classes, self.data.shots, self._folds()
        zero_shot = ZeroShot((self.data.template,)).scorer(clip, classes)
        right, total = np.zeros(2), 0
        for fold in range(1 if self.data.recipe else FOLDS):
            if (held := folds == fold).any():
                kept = (~held).nonzero()[:, 0].tolist()
                rest = Shots(shots.features[kept], shots.labels[kept], shots.images and [shots.images[i] for i in kept])
                model = Model.fit(self.cfg, dataclasses.replace(self.data, shots=rest), Provenance())
                for column, scorer in enumerate((model.scorer(clip, classes), zero_shot)):
                    parts = score_batches(scorer, shots.features[held], clip.device, model.method.needs_whole_batch)
                    predicted = torch.cat([part.log_probs.argmax(dim=1) for part in parts])
                    right[column] += int((predicted == shots.labels[held].cpu()).sum())
                total += int(held.sum())
        return Estimate(100 * right[0] / total, 100 * right[1] / total, total) if total else None

    def _folds(self) -> Tensor:
        """Each image's fold. Copies share one, and a class's only picture is in none (-1)."""
        every_feature, labels = self.data.shots.features.cpu(), self.data.shots.labels.cpu()
        folds = torch.full_like(labels, -1)
        for rows in by_class(labels.tolist()).values():
            features = every_feature[rows]  # sorted, so copies are neighbours
            is_another = (features[1:] * features[:-1]).sum(dim=1) < 1 - 1e-5
            if is_another.any():
                folds[rows] = torch.cat([folds.new_zeros(1), is_another.cumsum(dim=0)]) % FOLDS
        return folds


def embed(clip: Backbone, inputs: Inputs, *, cached: bool) -> Tensor:
    """Unit features [images, dim], on the CPU."""
    if isinstance(inputs, list):
        return ImageEncoder(clip, as_displayed=True)(inputs, cached=cached)
    features = torch.from_numpy(unit_length(inputs))
    check_embeddings(clip, features)
    return features


def _classes_of(
    labels: Sequence[Label], new: Sequence[Label], class_names: ClassNames | None
) -> tuple[Classes, tuple[Label, ...]]:
    """The classes, and the label of each. Those with images are sorted by name, whatever their labels."""
    known = set(map(label_key, set(labels)))
    if both := [label for label in new if label_key(label) in known]:
        raise DecoopError(f"{listing(both)} has images, and is also given as a new name. Leave out one or the other.")
    new = unknown_among(new, ())
    names = name_each([*labels, *new], class_names)
    if len(names) < 2:
        raise DecoopError(f"There is only one class, {labels[0]!r}. Add images of another, or a new name.")
    if not isinstance(labels[0], str) and class_names is None:
        log.warning("The labels are numbers, which tell CLIP nothing. `class_names` can say what each stands for.")
    base = sorted(set(labels), key=names.__getitem__)
    return Classes(*(tuple(names[label] for label in group) for group in (base, new))), (*base, *new)
