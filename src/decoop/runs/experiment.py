"""What a run works on: its data and its backbone, each opened when it is first needed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.encoding import Encoder, ImageEncoder
from decoop.backbone.embedding.mismatches import check_embeddings
from decoop.backbone.loading import names as backbone_names
from decoop.backbone.readable_names import warn_of_unreadable_names
from decoop.config.backbone import open_backbone
from decoop.config.config import Config
from decoop.config.keys import BASE_KEYS
from decoop.datasets.base import Dataset
from decoop.datasets.embeddings import OpenWorldEmbeddings
from decoop.datasets.sampling import by_class
from decoop.datasets.task import Datum, Task, choose_base, relabelled
from decoop.errors import DecoopError
from decoop.evaluation.records import Record
from decoop.inputs.images import DECODER, JPEG_LIBRARY
from decoop.inputs.names import listing
from decoop.inputs.own_reading import own_reading
from decoop.inputs.reading import BENCHMARK, Reading
from decoop.model.provenance import Provenance, image_digests
from decoop.training.data import TrainingData
from decoop.training.shots import Shots
from decoop.training.unnamed import warn_of_unnamed, with_unnamed
from decoop.util.console import log
from decoop.util.files import digest


class Experiment:
    def __init__(self, cfg: Config, open_dataset: Callable[[Config], Dataset]) -> None:
        self.cfg, self.open_dataset = cfg, open_dataset
        self.loaded: Provenance | None = None  # of a model that exists, with its base labels in this dataset

    @cached_property
    def dataset(self) -> Dataset:
        return self.open_dataset(self.cfg).tested_on(self.cfg.TEST.SPLIT, self.cfg.TEST.VAL_SHOTS)

    def test_loaded(self, provenance: Provenance, reading: Reading) -> None:
        """For a model that exists. Call it before the task is asked for."""
        self.loaded = provenance
        self.reading = replace(reading, as_displayed=True) if self.dataset.as_displayed else BENCHMARK
        if self.dataset.is_users_own:
            seen = provenance.trained_on(image_digests(self.inputs(self.dataset.test)))
            self.dataset = self.dataset.without_tests(seen.tolist())

    @cached_property
    def reading(self) -> Reading:
        return own_reading([item.impath for item in self.task.shots]) if self.dataset.as_displayed else BENCHMARK

    @cached_property
    def encoder(self) -> ImageEncoder:
        """With the frozen tower."""
        return ImageEncoder(self.clip, self.reading)

    @cached_property
    def task(self) -> Task:
        dataset, trained = self.dataset, self.loaded.base_labels if self.loaded else None
        typed = self.cfg.typed.keys() & BASE_KEYS
        if (
            typed
            and self.loaded
            and choose_base(self.cfg.DATASET, dataset.classnames, dataset.base) != sorted(trained or ())
        ):
            raise DecoopError(f"The model was trained on other classes than {listing(sorted(typed))} chooses.")
        return Task.of(dataset, self.cfg, dataset.base, trained)

    @property
    def trained_elsewhere(self) -> str | None:
        """The dataset that a loaded model was trained on, unless it is this one."""
        return self.loaded.dataset if self.loaded and self.loaded.dataset != self.dataset.title else None

    @cached_property
    def backbone_name(self) -> str:
        asked = self.cfg.MODEL.BACKBONE.NAME
        if not isinstance(self.dataset, OpenWorldEmbeddings):
            return asked
        own = self.dataset.file.backbone
        if "MODEL.BACKBONE.NAME" not in self.cfg.given:
            return own
        if not backbone_names.may_be_same(asked, own):
            raise DecoopError(f"{self.dataset.root} holds embeddings of {own}, but the backbone is {asked}.")
        return asked

    @cached_property
    def clip(self) -> Backbone:
        clip, dataset = open_backbone(self.cfg, self.backbone_name), self.dataset
        if isinstance(dataset, OpenWorldEmbeddings) and (size := dataset.file.test_features.shape[1]) != clip.dim:
            raise DecoopError(f"{dataset.root} holds features of size {size}, but {clip.name} gives {clip.dim}.")
        return clip

    def inputs(self, items: Sequence[Datum]) -> list[str] | np.ndarray:
        """Their paths, or their embeddings."""
        if items and isinstance(self.dataset, OpenWorldEmbeddings):
            return self.dataset.features(items)
        return [item.impath for item in items]

    def encode(self, items: Sequence[Datum], encoder: Encoder | None = None) -> Tensor:
        if not isinstance(inputs := self.inputs(items), np.ndarray):
            return (encoder or self.encoder)(inputs)
        if encoder:
            raise DecoopError(
                f"{self.cfg.title()} needs the images themselves, and {self.dataset.root} has embeddings."
            )
        check_embeddings(self.clip, features := torch.from_numpy(inputs))
        return features

    @cached_property
    def test_features(self) -> Tensor:
        return self.encode(self.task.test)

    @property
    def shots(self) -> list[Datum]:
        return self.task.shots if self.cfg.uses_shots else []

    @property
    def may_tune_images(self) -> bool:
        return self.cfg.adapts or any(method.may_tune() for method in self.cfg.learners)

    def encode_shots(self) -> Shots:
        """With the test images, so that one error lists every unreadable image before any training."""
        # Sorted, so that a host that lists the same shots in another order trains the same model.
        items = sorted(self.shots, key=lambda item: (item.label, item.impath))
        if items and self.may_tune_images and isinstance(images := self.inputs([*items, *self.task.test]), list):
            self.encoder.check(images)  # the test images wait for the tuned tower
            return self._as_shots(items, self.encode(items))
        features, self.test_features = self.encode([*items, *self.task.test]).tensor_split([len(items)])
        return self._as_shots(items, features)

    def validation(self, clip: Backbone) -> Shots | None:
        """A few images of each base class, as CoOp draws them."""
        dataset = self.dataset
        items = relabelled(dataset.val or [], self.task.base_labels, dataset.classnames)
        if not items or not {item.impath for item in items}.isdisjoint(item.impath for item in dataset.test):
            return None
        return self._as_shots(items, ImageEncoder(clip, self.reading)([item.impath for item in items]))

    def _as_shots(self, items: Sequence[Datum], features: Tensor) -> Shots:
        images, device = inputs if isinstance(inputs := self.inputs(items), list) else None, self.clip.device
        labels = torch.tensor([item.label for item in items], dtype=torch.long, device=device)
        return Shots(features.to(device), labels, images, self.reading)

    def with_names_checked(self, data: TrainingData) -> TrainingData:
        """A benchmark's names are trusted, even such as 737-200. Embeddings may be one's, so all must be poor."""
        warn_of_unreadable_names(data.clip, data.classes)
        if self.dataset.is_users_own or isinstance(self.dataset, OpenWorldEmbeddings):
            data = with_unnamed(data, one_by_one=self.dataset.is_users_own)
        if data.unnamed:
            warn_of_unnamed(data, "DATASET.DESCRIPTIONS")
        return data

    @cached_property
    def provenance(self) -> Provenance:
        if self.loaded:
            return self.loaded
        task, dataset = self.task, self.dataset
        if not self.shots:
            return Provenance(self.cfg.SEED, dataset.title, task.base_labels)
        names, content = dataset.names_of(task.shots), self._content(task.shots)
        shots = {"images": names, "counts": task.shot_counts(), "content": content}
        digests = torch.from_numpy(image_digests(self.inputs(task.shots)))
        return Provenance(self.cfg.SEED, dataset.title, task.base_labels, shots, self._pool(), digests)

    def describe(self) -> Record:
        """The part of a run's record that is about its data."""
        task, dataset, group = self.task, self.dataset, self.cfg.DATASET.SUBSAMPLE_CLASSES
        mixed = "cross-dataset" if self.trained_elsewhere else "OPT" if task.classes.new else "closed-world"
        decoder = (
            None if isinstance(dataset, OpenWorldEmbeddings) else DECODER if dataset.as_displayed else JPEG_LIBRARY
        )
        optional = {"pool": None if self.trained_elsewhere else self.provenance.pool, "left_out": len(dataset.left_out)}
        return {
            "dataset": dataset.title,
            "data": dataset.identity_of(dataset.test),
            "content": digest([self._content(dataset.test), decoder]),
            "seed": self.cfg.SEED,
            "protocol": mixed if group == "all" else group,
            "test_images": len(task.test),
            "base_labels": task.base_labels,
            "shots": self.provenance.shots,
        } | {key: value for key, value in optional.items() if value}

    def check_for_leaks(self) -> None:
        """Published benchmarks hold a few copies across their splits, and their results are quoted with those."""
        test, trained = self.task.test, self.provenance
        names = np.array(self.dataset.names_of(test))
        same_files = np.isin(names, [] if self.trained_elsewhere else trained.shots.get("images", []))
        if not (leaked := names[same_files | trained.trained_on(image_digests(self.inputs(test)))].tolist()):
            return
        problem = f"These training images are also test images: {listing(leaked)}."
        is_mostly_leaked = 2 * len(leaked) > len(() if trained.digests is None else trained.digests)
        if same_files.any() or is_mostly_leaked or self.dataset.is_users_own:
            raise DecoopError(f"{problem} Mend the split; in a CoOp checkout, delete its split_fewshot folder too.")
        log.warning(f"{problem} They are copies under other names, and count in the result.")

    def _content(self, items: Sequence[Datum]) -> str:
        """Of the images' bytes with their labels, in any order and under any names."""
        labels = (item.label for item in items)
        return digest(sorted(zip(image_digests(self.inputs(items)).tolist(), labels, strict=True)))

    def _pool(self) -> str | None:
        """Of what the shots are drawn from: every name, but the bytes of one image a class, as ImageNet is large."""
        if not (pool := self.dataset.pool(self.task.base_labels)):
            return None
        samples = [pool[rows[0]] for rows in by_class(item.label for item in pool).values()]
        return digest([self.dataset.identity_of(pool), self._content(samples)])
