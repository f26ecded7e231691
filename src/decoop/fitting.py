"""Fitting a trainer on labelled images or embeddings, with no run folder."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.encoding import ImageEncoder
from decoop.classes import Classes
from decoop.config.backbone import open_backbone
from decoop.config.config import Config
from decoop.config.reading import Flat
from decoop.datasets.embeddings import unit_length
from decoop.datasets.sampling import by_class
from decoop.errors import DecoopError
from decoop.methods.scoring import score_all
from decoop.methods.training import PLAIN_TEMPLATE, Shots, TrainingData
from decoop.methods.zeroshot import ZeroShot
from decoop.model import Model
from decoop.names import check_class_count, listing, name_key, refuse_near_twins, tidy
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

    @classmethod
    def of(
        cls, typed: Flat, options: Mapping[str, Any], inputs: Any, names: list[str], new: Sequence[str]
    ) -> "Fitting":
        if idle := [key for key in options if key.startswith(RUN_KEYS) and key != "DATASET.TEMPLATE"]:
            raise DecoopError(f"{listing(idle)} is for `decoop train`. Fitting uses every image that it is given.")
        cfg = Config({"DATASET.NUM_SHOTS": -1} | typed | dict(options))
        labels = {name: label for label, name in enumerate(sorted(set(names)))}
        classes = with_new_names(Classes(tuple(labels)), new, may_be_known=False)
        if len(classes.names) < 2:
            raise DecoopError(f"{classes.names[0]!r} is the only class. Add images of another, or a new name.")
        clip = open_backbone(cfg, cfg.MODEL.BACKBONE.NAME)
        data = cfg.training_data(clip, classes, PLAIN_TEMPLATE)
        features, numbers = embed(clip, inputs, cached=True), torch.tensor([labels[name] for name in names])
        # By class and content, so that neither the files' names nor their order changes the model.
        order = np.lexsort((features.sum(dim=1).numpy(), numbers.numpy())).tolist()
        images = [inputs[index] for index in order] if isinstance(inputs, list) else None
        shots = Shots(features[order].to(clip.device), numbers[order].to(clip.device), images)
        return cls(cfg, dataclasses.replace(data, shots=shots))

    def fit(self) -> Model:
        shots = self.data.shots
        digests = torch.from_numpy(image_digests(shots.images or shots.features.cpu().numpy()))
        return Model.fit(self.cfg, self.data, Provenance(self.data.seed, digests=digests))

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
                    log_probs, _ = score_all(scorer, shots.features[held], clip.device, model.method.needs_whole_batch)
                    right[column] += int((log_probs.argmax(dim=1) == shots.labels[held].cpu()).sum())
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


def with_new_names(classes: Classes, names: Sequence[str], may_be_known: bool = True) -> Classes:
    """A name that is there already is not added again."""
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise DecoopError(f"New classes are a list of names, not {names!r:.80}.")
    known = {name_key(name) for name in classes.names}
    if not may_be_known and (both := [name for name in names if name_key(name) in known]):
        raise DecoopError(f"{listing(both)} has images, and is also given as a new name. Leave out one or the other.")
    added = {name_key(name): tidy(name) for name in reversed(names) if name_key(name) not in known}
    new = [added[key] for key in dict.fromkeys(map(name_key, names)) if key in added]
    check_class_count(len(classes.names) + len(new))
    refuse_near_twins([*(() if may_be_known else classes.names), *new])
    return dataclasses.replace(classes, new=(*classes.new, *new))


def labelled_inputs(images: Any, labels: Iterable[str]) -> tuple[Any, list[str]]:
    inputs, names = _as_inputs(images), list(labels)
    if isinstance(labels, str) or not all(isinstance(name, str) for name in names):
        raise DecoopError("Labels must be a list of class names, such as 'tabby cat': CLIP reads them.")
    if len(inputs) != len(names):
        raise DecoopError(f"There are {len(inputs)} images but {len(names)} labels.")
    return inputs, [tidy(name) for name in names]


def embed(clip: Backbone, images: Any, *, cached: bool) -> Tensor:
    """Unit features [images, dim] of paths, PIL images or embeddings."""
    inputs = _as_inputs(images)
    if isinstance(inputs, list):
        return ImageEncoder(clip, as_displayed=True)(inputs, cached=cached)
    features = unit_length(inputs)
    if features.shape[1] != clip.dim:
        raise DecoopError(f"The embeddings have size {features.shape[1]}, but {clip.name} gives {clip.dim}.")
    return torch.from_numpy(features)


def _as_inputs(images: Any) -> list[Any] | np.ndarray:
    """A list of paths and PIL images, or an array of embeddings."""
    kinds = (str, os.PathLike, Image.Image)
    if isinstance(images, kinds):
        raise DecoopError("Give a list of images, even for one: [image].")
    if isinstance(images, Tensor):
        images = images.detach().float().cpu().numpy()
    items = images if isinstance(images, np.ndarray) else list(images)
    if not len(items):
        raise DecoopError("There are no images.")
    if all(isinstance(item, kinds) for item in items):
        return list(items)
    try:
        return np.asarray(items, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise DecoopError("Images must be all paths and PIL images, or all embeddings of one size.") from error
