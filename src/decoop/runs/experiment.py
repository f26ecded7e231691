"""What a run works on: its config, data and backbone, each opened when it is first needed."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from decoop.backbone import names as backbone_names
from decoop.backbone.clip import Backbone
from decoop.backbone.encoding import ImageEncoder
from decoop.datasets.base import Datum, choose_base
from decoop.datasets.embeddings import OpenWorldEmbeddings
from decoop.datasets.task import Source, Task, labels_named
from decoop.errors import DecoopError
from decoop.evaluation.records import Record
from decoop.methods.base import Classes, Shots
from decoop.names import listing
from decoop.runs import keys
from decoop.runs.config import Config
from decoop.runs.hosting import Host
from decoop.runs.lesson import Lesson, open_backbone
from decoop.runs.origin import Origin


class Experiment:
    def __init__(self, cfg: Config, host: Host, origin: Origin | None = None) -> None:
        self.cfg, self.host, self.origin = cfg, host, origin
        self.trained: Sequence[str] = ()  # a loaded model's base classes

    @cached_property
    def source(self) -> Source:
        return Source.of(self.host.dataset(self.cfg), self.cfg.DATASET)

    @cached_property
    def task(self) -> Task:
        task = Task.of(self.source, self.cfg.DATASET, self.cfg.SEED, self._trained_labels() if self.origin else None)
        shots = self.origin.shots.get("images", []) if self.origin else self.source.names_of(task.shots)
        if self.is_home and (leaked := sorted(set(shots).intersection(self.source.names_of(task.test)))):
            raise DecoopError(
                f"These training images are also test images: {listing(leaked)}. Mend the split; in a CoOp "
                "checkout, delete the dataset's split_fewshot folder too."
            )
        return task

    @property
    def is_home(self) -> bool:
        """Whether this is the dataset that the model is, or was, trained on."""
        return self.origin is None or self.origin.dataset in (None, self.source.title)

    @property
    def embeddings(self) -> OpenWorldEmbeddings | None:
        return self.source.dataset if isinstance(self.source.dataset, OpenWorldEmbeddings) else None

    @cached_property
    def backbone_name(self) -> str:
        asked = self.cfg.MODEL.BACKBONE.NAME
        if not self.embeddings:
            return asked
        own = self.embeddings.file.backbone
        if "MODEL.BACKBONE.NAME" not in self.cfg.request.said:
            return own
        if not backbone_names.may_be_same(asked, own):
            raise DecoopError(f"{self.source.root} holds embeddings of {own}, but the backbone is {asked}.")
        return asked

    @cached_property
    def clip(self) -> Backbone:
        clip = open_backbone(self.cfg, self.backbone_name)
        if self.embeddings and (size := self.embeddings.file.test_features.shape[1]) != clip.dim:
            raise DecoopError(f"{self.source.root} holds features of size {size}, but {clip.name} gives {clip.dim}.")
        return clip

    @property
    def lesson(self) -> Lesson:
        return Lesson(self.cfg, self.clip, self.task.classes, self.source.template)

    def encode(self, items: Sequence[Datum]) -> Tensor:
        if self.embeddings:
            return torch.from_numpy(self.embeddings.features(items))
        return ImageEncoder(self.clip, self.source.as_displayed)([item.impath for item in items])

    @cached_property
    def test_features(self) -> Tensor:
        return self.encode(self.task.test)

    def encode_shots(self, with_shots: bool = True) -> Shots:
        """With the test images, so that one error lists every unreadable image before any training."""
        # Sorted, so that a host that lists the same shots in another order trains the same model.
        items = sorted(self.task.shots if with_shots else [], key=lambda item: (item.label, item.impath))
        features, self.test_features = self.encode([*items, *self.task.test]).tensor_split([len(items)])
        images = None if self.embeddings else [item.impath for item in items]
        augmented = self.lesson.augmentation(images, self.source.as_displayed)
        labels = torch.tensor([item.label for item in items], device=self.clip.device)
        return Shots(features.to(self.clip.device), labels, augmented)

    def tested_as_trained(self) -> Classes:
        """The tested classes, with the base ones spelled as a loaded model knows them."""
        tested = self.task.tested
        if not (self.trained and tested.base):
            return tested
        return Classes(tuple(labels_named(self.trained, self.source.dataset.classnames).values()), tested.new)

    def settings(self) -> keys.Flat:
        settings = self.cfg.settings() | {"MODEL.BACKBONE.NAME": self.backbone_name}
        if not self.origin:
            return settings
        # Our defaults say nothing of how another program trained its checkpoint.
        known = (*self.cfg.request.said, "DATASET.BASE_", "DATASET.SUB", "MODEL.", "TRAINER.DEPT.")
        settings = {key: value for key, value in settings.items() if key.startswith(known)}
        settings |= {key: value for key, value in self.origin.settings.items() if key not in keys.schema()}
        return settings if self.is_home else settings | {"TRAINED_ON": self.origin.dataset}

    def describe(self, uses_shots: bool) -> Record:
        task, source = self.task, self.source
        if self.origin:
            shots = self.origin.shots
        else:
            shots = {"images": source.names_of(task.shots), "counts": task.shot_counts()} if uses_shots else {}
        return {
            "dataset": source.title,
            "data": source.identity,
            "seed": self.cfg.SEED,
            "protocol": self._protocol(),
            "test_images": len(task.test),
            "base_labels": task.base_labels,
            "shots": shots,
        }

    def _protocol(self) -> str:
        if (group := self.cfg.DATASET.SUBSAMPLE_CLASSES) != "all":
            return group
        if not self.is_home:
            return "cross-dataset"
        return "OPT" if self.task.classes.new else "closed-world"

    def _trained_labels(self) -> list[int]:
        """Base is what the loaded model was trained on, whatever the keys would choose."""
        assert self.origin
        names, labels = self.source.dataset.classnames, list(self.origin.base_labels)
        if self.trained and [names[label] for label in labels if label < len(names)] != list(self.trained):
            labels = list(labels_named(self.trained, names))
        typed = {"DATASET.BASE_FRACTION", "DATASET.BASE_SEED", "DATASET.BASE_CLASSES"} & self.cfg.request.typed.keys()
        if typed and choose_base(self.cfg.DATASET, names, self.source.base) != sorted(labels):
            raise DecoopError(
                f"{self.origin.path} was trained on other classes than {listing(sorted(typed))} chooses. Drop that."
            )
        return labels
