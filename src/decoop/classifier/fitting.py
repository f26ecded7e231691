"""Fitting a trainer on labelled images or embeddings, with no run folder."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.embedding.mismatches import check_names_fit
from decoop.backbone.kinds import prevailing_kind
from decoop.backbone.readable_names import warn_of_unreadable_names
from decoop.classifier.examples import Examples, LeftOut, labelled_and_junk, unlabelled_examples
from decoop.classifier.fitted import Fitted
from decoop.classifier.settings import Settings, config_of
from decoop.config.backbone import open_backbone, wanted_precision
from decoop.config.config import Config
from decoop.errors import DecoopError
from decoop.inputs.arrays import Inputs, as_labels
from decoop.inputs.classes import Classes
from decoop.inputs.descriptions import by_name, described_labels
from decoop.inputs.labels import ClassNames, Label, name_each, unknown_among
from decoop.inputs.names import name_key
from decoop.inputs.own_reading import own_reading
from decoop.inputs.reading import Reading
from decoop.inputs.screening import left_out_notice
from decoop.methods import DEFAULT_METHOD
from decoop.methods.softdept.few_shots import trusting_names_as_shown
from decoop.methods.softdept.method import SoftDePt
from decoop.model.listed import LISTED, fit_detector
from decoop.model.model import Model
from decoop.model.pool import Pool
from decoop.model.provenance import Provenance
from decoop.training.adaptation import adapt
from decoop.training.data import PLAIN_TEMPLATE, TrainingData
from decoop.training.scoring import score_all
from decoop.training.shots import Shots
from decoop.training.unnamed import warn_of_unnamed, with_unnamed
from decoop.training.vectors import first
from decoop.util.console import log

KIND_TEMPLATE = "a photo of a {{}}, a type of {}."
MOST_PAIRS = 50_000_000  # of an unlabelled image and a class. A few floats are kept for each


@dataclass(frozen=True)
class Fitting:
    cfg: Config
    data: TrainingData
    labels: tuple[Label, ...]  # of `data.classes.names`
    labelled: Examples  # in the order of the shots
    junk: Examples
    unlabelled: Examples
    left_out: LeftOut

    @classmethod
    def of(
        cls, settings: Settings, inputs: Inputs, labels: Sequence[Label], junk: Inputs, unlabelled: Inputs
    ) -> "Fitting":
        """Any of the inputs may be empty."""
        cfg = config_of(settings, has_embeddings=not all(isinstance(part, list) for part in (inputs, unlabelled)))
        new = as_labels(settings.new_classes)
        described = described_labels(settings.descriptions, like=labels or new)
        classes, every_label = _classes_of(labels, [*new, *described], settings.class_names)
        _check_trainer(cfg, classes, has_unlabelled=len(unlabelled) > 0)
        texts = by_name(described, dict(zip(every_label, classes.names, strict=True)))
        clip = open_backbone(cfg, cfg.MODEL.BACKBONE.NAME, cpu_default="bf16").remembering({})
        data = cfg.training_data(clip, classes.described(texts), PLAIN_TEMPLATE)

        images = [image for part in (inputs, junk, unlabelled) if isinstance(part, list) for image in part]
        encoder = ImageEncoder(clip, own_reading(images) if isinstance(inputs, list) else Reading())
        labelled, others, left_out = labelled_and_junk(encoder, inputs, labels, junk)
        pool, unusable = unlabelled_examples(encoder, unlabelled, np.append(labelled.digests(), others.digests()))
        cfg, shots = _with_template_for(pool, cfg, data), dataclasses.replace(data.shots, reading=encoder.reading)
        if labels:
            number_of = {label: number for number, label in enumerate(every_label)}
            numbers = torch.tensor([number_of[labels[place]] for place in labelled.places])
            check_names_fit(clip, data.template, data.classes.base, labelled.features, numbers)
            # By class and content, so that neither the files' names nor their order changes the model.
            order = np.lexsort((labelled.features.sum(dim=1).numpy(), numbers.numpy())).tolist()
            labelled, numbers = labelled[order], numbers[order].to(clip.device)
            sources = labelled.inputs if isinstance(labelled.inputs, list) else None
            shots = Shots(labelled.features.to(clip.device), numbers, sources, encoder.reading)
        data = dataclasses.replace(data, shots=shots, template=cfg.values.get("DATASET.TEMPLATE") or data.template)
        return cls(cfg, with_unnamed(data), every_label, labelled, others, pool, left_out | unusable)

    def fit(self) -> Fitted:
        cfg, data, junk = self.cfg, self.data, self.junk.features if self.junk else None
        if self.left_out:
            log.warning(left_out_notice(self.left_out))
        warn_of_unnamed(data, "--classes, or `descriptions` in Python")
        warn_of_unreadable_names(data.clip, data.classes)
        digests = torch.from_numpy(np.append(self.labelled.digests(), self.junk.digests()))
        counts = {"left_out": len(self.left_out)}
        provenance = Provenance(data.seed, shots=counts, digests=digests, labels=data.shots.labels.cpu())
        if cfg.adapts:
            if not isinstance(self.junk.inputs, list):
                raise DecoopError("An adapted image tower takes images, and not embeddings.")
            data = adapt(data)
            junk = ImageEncoder(data.clip, data.shots.reading)(self.junk.inputs) if self.junk else None
        model = fit_model(cfg, data, provenance).with_texts(data.clip)
        model = dataclasses.replace(model, labels=self.labels, listed=fit_detector(data, junk))
        hardware = {key: cfg.given[key] for key in ("DEVICE", "USE_CUDA") if key in cfg.given}
        fitted = Fitted(model, model.backbone, hardware | {"PRECISION": wanted_precision(cfg)})
        return _with_pool(fitted, self.unlabelled.inputs, data) if self.unlabelled else fitted


def fit_model(cfg: Config, data: TrainingData, provenance: Provenance) -> Model:
    model = Model.fit(cfg, data, provenance)
    if not isinstance(model.method, SoftDePt) or model.method.tuned:
        return model
    return dataclasses.replace(model, method=trusting_names_as_shown(model.method, data))


def _check_trainer(cfg: Config, classes: Classes, *, has_unlabelled: bool) -> None:
    if cfg.uses_shots and cfg.trainers != [DEFAULT_METHOD]:
        if not classes.base:
            raise DecoopError(f"{cfg.trainers[-1]} needs images. With names alone, use the default trainer.")
        if len(classes.names) == 1:
            raise DecoopError(f"{cfg.trainers[-1]} cannot learn from only one class. Use the default trainer.")
    if has_unlabelled and cfg.values.get("TRAINER.SOFTDEPT.TRANSDUCTIVE"):
        raise DecoopError("A transductive model learns from each batch that it answers. Give it no unlabelled images.")


def _with_template_for(pool: Examples, cfg: Config, data: TrainingData) -> Config:
    """Says what kind of thing the names are names of, unless the user has. Without it, `peacock` is a bird."""
    if not pool or "DATASET.TEMPLATE" in cfg.given or not any(method.uses_template for method in cfg.learners):
        return cfg
    names = data.clip.encode_names(data.template, data.classes.names).float().cpu()
    kind = prevailing_kind(data.clip, pool.features, names)
    if kind is None or kind in map(name_key, data.classes.names):  # beside the class `cat`, a dog is no type of cat
        return cfg
    return cfg.changed({"DATASET.TEMPLATE": KIND_TEMPLATE.format(kind)})


def _with_pool(fitted: Fitted, unlabelled: Inputs, data: TrainingData) -> Fitted:
    """It learns only from the images that seem to be of some class."""
    features = fitted.embed(unlabelled, cached=True)[: MOST_PAIRS // len(data.classes.names)]
    scores = fitted.listed_scores(features)
    features = features[torch.from_numpy(np.asarray(scores) >= LISTED)]
    if len(features) < 2:
        return fitted
    pool = Pool.of(first(features), score_all(fitted.scorer, features, data.clip.device).log_probs, data)
    return dataclasses.replace(fitted, model=dataclasses.replace(fitted.model, pool=pool))


def _classes_of(
    labels: Sequence[Label], new: Sequence[Label], class_names: ClassNames | None
) -> tuple[Classes, tuple[Label, ...]]:
    """The classes, and the label of each. Those with images are sorted by name, whatever their labels."""
    new = unknown_among(new, set(labels))  # a name that has images is a class with images
    names = name_each([*labels, *new], class_names)
    if not names:
        raise DecoopError("There is nothing to fit. Give labelled images, or the names of classes.")
    base = sorted(set(labels), key=names.__getitem__)
    return Classes(*(tuple(names[label] for label in group) for group in (base, new))), (*base, *new)
