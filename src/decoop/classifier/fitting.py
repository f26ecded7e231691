"""Fitting a trainer on labelled images or embeddings, with no run folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.encoding import ImageEncoder, JointEncoder
from decoop.backbone.embedding.mismatches import check_embeddings, check_names_fit
from decoop.backbone.vocabulary import encode_vocabulary
from decoop.classifier.estimate import NO_ESTIMATE, Answers, Estimate, estimate, objection
from decoop.config.backbone import open_backbone
from decoop.config.config import Config
from decoop.config.keys import own_key
from decoop.config.reading import Flat
from decoop.datasets.embeddings import unit_length
from decoop.datasets.sampling import by_class
from decoop.errors import DecoopError
from decoop.inputs.arrays import Inputs
from decoop.inputs.classes import Classes
from decoop.inputs.descriptions import LabelDescriptions, by_name, described_labels
from decoop.inputs.labelled import refuse_two_labels
from decoop.inputs.labels import ClassNames, Label, name_each, unknown_among
from decoop.inputs.names import listing
from decoop.inputs.reading import Reading
from decoop.methods import DEFAULT_METHOD
from decoop.methods.zeroshot import ZeroShot
from decoop.model.listed import fit_detector
from decoop.model.model import Model
from decoop.model.provenance import Provenance, image_digests
from decoop.training.adaptation import adapt
from decoop.training.data import PLAIN_TEMPLATE, TrainingData
from decoop.training.scoring import score_batches
from decoop.training.shots import Shots
from decoop.training.unnamed import warn_of_unnamed, with_unnamed
from decoop.training.vectors import is_plain
from decoop.util.console import log

BEST_BACKBONE = "SigLIP2-B/16"  # of those that cost no more than the papers' ViT-B/16
FOLDS = 5
RUN_KEYS = ("DATASET.", "OUTPUT_DIR", "RESUME", "TEST.")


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
        descriptions: LabelDescriptions | None = None,
        adapts: bool = False,
    ) -> "Fitting":
        """There may be no `inputs`, for names alone."""
        if idle := [key for key in options if key.startswith(RUN_KEYS) and key != "DATASET.TEMPLATE"]:
            raise DecoopError(f"{listing(idle)} is for `decoop train`. Fitting uses every image that it is given.")
        cfg = Config({"DATASET.NUM_SHOTS": -1} | typed | dict(options))
        if isinstance(inputs, list):
            refuse_two_labels(inputs, labels)
        elif "MODEL.BACKBONE.NAME" not in cfg.given:
            raise DecoopError(
                'Say which backbone made these embeddings, as in backbone="ViT-B/32". Several have the same size.'
            )
        if all(method.any_backbone for method in cfg.learners) and "MODEL.BACKBONE.NAME" not in cfg.given:
            cfg = cfg.changed({"MODEL.BACKBONE.NAME": BEST_BACKBONE})
        if adapts:
            if not cfg.uses_shots:
                raise DecoopError(f"{cfg.trainers[-1]} uses no images, so it cannot adapt the image tower to them.")
            cfg = cfg.changed({own_key(cfg.method, "adapt"): True})
        if not labels and cfg.uses_shots and cfg.trainers != [DEFAULT_METHOD]:
            raise DecoopError(f"{cfg.trainers[-1]} needs images. With names alone, use the default trainer.")
        described = described_labels(descriptions, like=labels or new)
        classes, every_label = _classes_of(labels, [*new, *described], class_names)
        texts = by_name(described, dict(zip(every_label, classes.names, strict=True)))
        clip = open_backbone(cfg, cfg.MODEL.BACKBONE.NAME, cpu_default="bf16").remembering({})
        data = cfg.training_data(clip, classes.described(texts), PLAIN_TEMPLATE)
        if not labels:
            return cls(cfg, data, every_label)
        number_of = {label: number for number, label in enumerate(every_label)}
        features, numbers = embed(clip, inputs, cached=True), torch.tensor([number_of[label] for label in labels])
        check_names_fit(clip, data.template, data.classes.base, features, numbers)
        # By class and content, so that neither the files' names nor their order changes the model.
        order = np.lexsort((features.sum(dim=1).numpy(), numbers.numpy())).tolist()
        images = [inputs[index] for index in order] if isinstance(inputs, list) else None
        shots = Shots(features[order].to(clip.device), numbers[order].to(clip.device), images)
        return cls(cfg, with_unnamed(dataclasses.replace(data, shots=shots)), every_label)

    def fit(self, junk: Inputs | None = None) -> Model:
        data, shots = self.data, self.data.shots
        warn_of_unnamed(data, "--classes, or `descriptions` in Python")
        digests = torch.from_numpy(image_digests(shots.images or shots.features.cpu().numpy()))
        provenance, junk_features = Provenance(data.seed, digests=digests, labels=shots.labels.cpu()), None
        if junk is not None:
            junk_features = embed(data.clip, junk, cached=True)
            junk_digests = _digests(junk, junk_features)
            if both := int(provenance.trained_on(junk_digests).sum()):
                raise DecoopError(f"{both} junk image(s) are also among the labelled ones. Keep each in one place.")
            provenance = dataclasses.replace(provenance, digests=torch.cat([digests, torch.from_numpy(junk_digests)]))
        if self.cfg.adapts:
            data = adapt(data)
            junk_features = None if junk is None else embed(data.clip, junk, cached=True)
        model = Model.fit(self.cfg, data, provenance).with_texts(data.clip)
        listed = fit_detector(data, encode_vocabulary(self.data.clip), junk_features)
        return dataclasses.replace(model, labels=self.labels, listed=listed)

    def estimate(self) -> Estimate | None:
        """Cross-validation; with gradients to take, which is slow, its first fold alone."""
        clip, classes, shots, folds = self.data.clip, self.data.classes, self.data.shots, self._folds()
        zero_shot = ZeroShot((self.data.template,)).scorer(clip, classes)
        truth: list[int] = []
        best: tuple[list[Any], list[Any]] = [], []  # each held-out image's top class, by the model and by zero-shot
        for fold in range(1 if self.data.recipe or self.cfg.adapts else FOLDS):
            if (held := folds == fold).any():
                rest, features = shots[(~held).nonzero()[:, 0].tolist()], (frozen := shots.features[held])
                model = Model.fit(self.cfg, dataclasses.replace(self.data, shots=rest), Provenance())
                if not is_plain(passes := model.passes(clip), clip):  # this fold's own tower, which has not seen them
                    images = list(compress(shots.images or (), held.tolist()))
                    features = JointEncoder([own.encoder(shots.reading) for own in passes])(images, cached=False)
                scorers = (model.scorer(clip, classes), features), (zero_shot, frozen)
                for own, (scorer, scored) in zip(best, scorers, strict=True):
                    parts = score_batches(scorer, scored, clip.device, model.method.needs_whole_batch)
                    own.extend(part.log_probs.max(dim=1) for part in parts)
                truth += shots.labels[held].tolist()
        reason: str | None = "that needs a class with two different images"
        if truth:
            labels, (fitted, by_names) = np.array(truth), (Answers.of(parts, truth) for parts in best)
            if not (reason := objection(labels, fitted, by_names, ~self.data.named.numpy())):
                return estimate(labels, fitted, by_names)
        log.warning(NO_ESTIMATE.format(reason))
        return None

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
        return ImageEncoder(clip, Reading())(inputs, cached=cached)
    if clip.has_tuned_images:
        raise DecoopError("An adapted image tower takes images, and not embeddings.")
    return checked_embeddings(clip, inputs)


def checked_embeddings(clip: Backbone, embeddings: np.ndarray) -> Tensor:
    check_embeddings(clip, features := torch.from_numpy(unit_length(embeddings)))
    return features


def count_fitted_on(provenance: Provenance, inputs: Inputs, features: Tensor) -> int:
    return int(provenance.trained_on(_digests(inputs, features)).sum())


def _digests(inputs: Inputs, features: Tensor) -> np.ndarray:
    """Embeddings are known by their unit-length form, which is what a model is fitted on."""
    return image_digests(inputs if isinstance(inputs, list) else features.numpy())


def _classes_of(
    labels: Sequence[Label], new: Sequence[Label], class_names: ClassNames | None
) -> tuple[Classes, tuple[Label, ...]]:
    """The classes, and the label of each. Those with images are sorted by name, whatever their labels."""
    new = unknown_among(new, set(labels))  # a name that has images is a class with images
    names = name_each([*labels, *new], class_names)
    if not names:
        raise DecoopError("There is nothing to fit. Give labelled images, or the names of classes.")
    if len(names) < 2:
        raise DecoopError(f"There is only one class, {next(iter(names))!r}. Add images of another, or a new name.")
    base = sorted(set(labels), key=names.__getitem__)
    return Classes(*(tuple(names[label] for label in group) for group in (base, new))), (*base, *new)
