"""The Python API: one classifier, with scikit-learn's habits."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from decoop.classifier.estimate import Estimate
from decoop.classifier.export import write_onnx
from decoop.classifier.fitted import Fitted
from decoop.classifier.fitting import Fitting, count_fitted_on
from decoop.classifier.unlisted import ListedOutcomes
from decoop.config.backbone import wanted_precision
from decoop.config.registry import is_built_in, method_class
from decoop.errors import DecoopError
from decoop.evaluation.metrics import judge_batches
from decoop.evaluation.records import refuse_model_of_run
from decoop.inputs.arrays import as_inputs, as_labels, labelled_inputs, plain
from decoop.inputs.descriptions import LabelDescriptions, by_name, described_labels
from decoop.inputs.images import ImageSource
from decoop.inputs.labels import ClassNames, Label, label_key, name_each, unknown_among
from decoop.inputs.names import check_class_count, listing, name_key
from decoop.methods import DEFAULT_METHOD
from decoop.methods.softdept.batch import check_batch
from decoop.model.listed import LISTED
from decoop.model.model import Model
from decoop.training.method import Method
from decoop.util.console import log

# Paths, files' bytes, PIL images or pixel arrays; or embeddings [images, dim]. A DataFrame may hold either.
Images = Iterable[ImageSource] | np.ndarray | Tensor


class Answer(NamedTuple):
    image: ImageSource
    probabilities: np.ndarray  # in the order of `classes_`
    base_score: float
    listed_score: float | None  # None for a model that has none
    embedding: np.ndarray  # [dim], of unit length

    @property
    def is_listed(self) -> bool:
        """Whether the image seems to be of one of the classes."""
        return self.listed_score is None or self.listed_score >= LISTED


class Unreadable(NamedTuple):
    image: ImageSource
    reason: str


@dataclass(eq=False)
class OpenWorldClassifier:
    """Learns the classes that `fit` is given images of, and knows `new_classes` by name alone.

    Labels are strings or integers, and come back as they were given. CLIP reads each label as its class's name, unless
    `class_names` gives another: as a mapping from labels, or as a list for the labels 0, 1, and so on. `descriptions`
    maps labels to one or more texts for CLIP to read, or is a file of them. A described label that has no images is
    a new class.

    `trainer` is a method's name, its "module:Class", or the class itself. `options` are its config keys, such as
    {"OPTIM.MAX_EPOCH": 20}. `backbone` is SigLIP2-B/16 by default, or ViT-B/16 for a trainer that tunes prompts. It
    has to be stated for fitting on embeddings. `adapt` tunes the image tower on the images first, which takes minutes
    on a CPU; the classifier then takes only images, and no embeddings.
    `device` is "cpu", "cuda", "cuda:1" or "mps", and by default the fastest there is. `precision` is "fp16" by default
    on CUDA, and "fp32" elsewhere.

    After `fit`, `classes_` holds all labels in sorted order, and `model_.labels` holds them with the new ones last.
    """

    new_classes: Sequence[Label] = ()
    _: dataclasses.KW_ONLY
    class_names: ClassNames | None = None
    descriptions: LabelDescriptions | None = None
    trainer: str | type[Method] = DEFAULT_METHOD
    backbone: str | None = None
    adapt: bool = False
    template: str | None = None
    seed: int = 1
    options: Mapping[str, Any] | None = None
    device: str | None = None
    precision: str | None = None

    def fit(self, X: Images | None = None, y: Iterable[Label] | None = None, *, junk: Images | None = None) -> Self:
        """Without `X` and `y` it goes by names alone. `junk` is images of no class, for `listed_score`'s threshold.

        One error lists every unreadable image, before any training.
        """
        fitting = self._fitting(X, y)
        model, keys = fitting.fit(None if junk is None else as_inputs(junk)), fitting.cfg.given
        hardware = {key: keys[key] for key in ("DEVICE", "USE_CUDA") if key in keys}
        return self._use(Fitted(model, model.backbone, hardware | {"PRECISION": wanted_precision(fitting.cfg)}))

    def estimate_accuracy(self, X: Images, y: Iterable[Label]) -> Estimate | None:
        """By fitting afresh with some images held out. None, with the reason logged, where that would mislead."""
        return self._fitting(X, y).estimate()

    def add_classes(self, names: Sequence[Label] = (), descriptions: LabelDescriptions | None = None) -> Self:
        """More classes by name or description, with no refitting. A label that is there already stays as it is."""
        model = self._fitted().model
        described = described_labels(descriptions, like=model.labels)
        labels = unknown_among([*as_labels(names), *described], [*model.labels, *model.classes.names])
        check_class_count(len(model.labels) + len(labels))
        _, *named = name_each([model.labels[0], *labels], self.class_names).items()  # also of the same type
        old = by_name(described, dict(zip(model.labels, model.classes.names, strict=True)))
        if changed := [name for name, texts in old.items() if texts != model.descriptions.get(name_key(name))]:
            raise DecoopError(f"The model has {listing(changed)} already. To describe them otherwise, fit it anew.")
        model = model.with_classes(self._fitted().clip, dict(named), by_name(described, dict(named)))
        self._use(dataclasses.replace(self._fitted(), model=model))
        self.new_classes = model.labels[len(model.classes.base) :]
        self.descriptions = _descriptions_in(model)
        return self

    def transform(self, X: Images, *, cached: bool = False) -> np.ndarray:
        """Embeddings [images, dim], which the other methods take in place of images. `cached` is as in `stream`."""
        return self._fitted().transform(as_inputs(X), cached=cached)

    def fit_transform(self, X: Images, y: Iterable[Label]) -> np.ndarray:
        inputs = as_inputs(X)  # `X` may be an iterator
        return self.fit(inputs, y).transform(inputs, cached=True)

    def predict(self, X: Images) -> np.ndarray:
        best = [self._fitted().probabilities(batch).argmax(axis=1) for batch in self._fitted().batches(self._embed(X))]
        return self.classes_[np.concatenate(best)]

    def predict_proba(self, X: Images) -> np.ndarray:
        """[images, classes], in the order of `classes_`."""
        fitted, features = self._fitted(), self._embed(X)
        rows = (row for batch in fitted.batches(features) for row in fitted.probabilities(batch))
        return np.fromiter(rows, (np.float32, len(self.classes_)), len(features))

    def base_score(self, X: Images) -> np.ndarray:
        """From 0 to 1: higher for an image that is more likely of a class that had training images."""
        return torch.cat([batch.base_score for batch in self._fitted().batches(self._embed(X))]).numpy()

    def listed_score(self, X: Images) -> np.ndarray:
        """From 0 to 1. Below 0.5, an image seems to be of none of the classes, whatever `predict` answers."""
        if not self._fitted().model.listed:
            raise DecoopError("This model has no listed score: it is from a run, or from an older decoop. Fit it anew.")
        return np.asarray(self._fitted().listed_scores(self._embed(X)))

    def score(self, X: Images, y: Iterable[Label]) -> float:
        """The accuracy, from 0 to 1."""
        outcomes = self.evaluate(X, y)
        return float((outcomes.predicted == outcomes.labels).mean())

    def evaluate(self, X: Images, y: Iterable[Label]) -> ListedOutcomes:
        """For `decoop.evaluation.metrics.compute_metrics`. Its classes are numbered as in `model_.labels`."""
        fitted, (inputs, labels) = self._fitted(), labelled_inputs(X, y)
        numbers = {label_key(label): number for number, label in enumerate(fitted.model.labels)}
        if unknown := sorted(map(str, unknown_among(dict.fromkeys(labels), fitted.model.labels))):
            raise DecoopError(f"The model does not know the class(es) {listing(unknown)}. Add them as new names.")
        features, truth = fitted.embed(inputs, cached=True), np.array([numbers[label_key(y)] for y in labels])
        if seen := count_fitted_on(fitted.model.provenance, inputs, features):
            log.warning(f"The model was fitted on {seen} of these {len(labels)} images, so its scores are too high.")
        outcomes = judge_batches(fitted.batches(features), truth, len(fitted.model.classes.base))
        return ListedOutcomes(**vars(outcomes), listed_score=fitted.listed_scores(features))

    def stream(self, images: Iterable[ImageSource], *, cached: bool = False) -> Iterator[Answer | Unreadable]:
        """Any number of images in constant memory, unless the method is transductive. A bad one stops nothing.

        `cached` keeps their embeddings on disk, as `fit` does. It looks thousands of images ahead, so give it paths.
        """
        fitted = self._fitted()
        if fitted.model.method.needs_whole_batch:  # before the time for encoding is spent
            check_batch(len(images := list(images)), len(self.classes_))
        encoder = fitted.encoder
        batches: Iterable[list[Any]] = encoder.stream_cached(images) if cached else encoder.stream(images)
        if fitted.model.method.needs_whole_batch:
            batches = [[pair for batch in batches for pair in batch]]
        for batch in batches:
            good = [features for _, features in batch if isinstance(features, np.ndarray)]
            answers = fitted.answers(torch.from_numpy(np.stack(good))) if good else iter(())
            for image, outcome in batch:
                if isinstance(outcome, DecoopError):
                    yield Unreadable(image, str(outcome))
                else:
                    yield Answer(image, *next(answers), outcome if outcome.ndim == 1 else outcome[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """It replaces an earlier model, and no other file."""
        refuse_model_of_run(Path(path))
        self._fitted().model.save(Path(path))

    def export(self, path: str | os.PathLike[str], *, small: bool = False) -> None:
        """One ONNX file from pixels to answers, as docs/guide/export.md describes it. `small` quarters its size."""
        write_onnx(self._fitted(), Path(path), small)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        backbone: str | None = None,
        *,
        trainer: str | type[Method] | None = None,
        device: str | None = None,
        precision: str | None = None,
    ) -> Self:
        """From a model file or a run folder. `backbone` says where its weights are now, if they have moved.

        A method that is neither decoop's nor installed has to be imported first, or given as `trainer="module:Class"`.
        """
        known = [method_class(trainer)] if trainer else []
        model = Model.load(Path(path), known)
        names = dict(zip(model.labels, model.classes.names, strict=True))
        self = cls(
            model.labels[len(model.classes.base) :],
            class_names=names if model.labels != model.classes.names else None,
            descriptions=_descriptions_in(model),
            trainer=next((own for own in [*known, type(model.method)] if _is_users(own, model.trainer)), model.trainer),
            backbone=backbone or model.backbone,
            adapt=bool(model.norms),
            template=model.settings.get("DATASET.TEMPLATE") or None,
            seed=1 if model.provenance.seed is None else model.provenance.seed,
            options=model.options,
            device=device,
            precision=precision,
        )
        hardware = {"DEVICE": str(device or ""), "PRECISION": precision or "auto"}
        return self._use(Fitted(model, str(backbone or model.backbone), hardware))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise DecoopError(f"OpenWorldClassifier has no parameter {listing(unknown)}.")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags, TransformerTags  # a base class is slow to import

        # `poor_score` is about scikit-learn's blobs in the plane, which are not CLIP embeddings.
        return Tags(
            "classifier", TargetTags(required=True), TransformerTags(["float32"]), ClassifierTags(poor_score=True)
        )

    def _fitting(self, X: Images | None, y: Iterable[Label] | None) -> Fitting:
        flags = {"DEVICE": self.device, "PRECISION": self.precision}
        flags |= {"MODEL.BACKBONE.NAME": self.backbone, "DATASET.TEMPLATE": self.template}
        typed: dict[str, Any] = {key: str(value) for key, value in flags.items() if value is not None}
        typed |= {"TRAINER.NAME": self.trainer, "SEED": plain(self.seed)}
        options = {key: plain(value) for key, value in (self.options or {}).items()}
        inputs, labels = ([], []) if _is_nothing(X) and _is_nothing(y) else labelled_inputs(X, y)
        new = as_labels(self.new_classes)
        return Fitting.of(typed, options, inputs, labels, new, self.class_names, self.descriptions, self.adapt)

    def _use(self, fitted: Fitted) -> Self:
        fitted.scorer  # noqa: B018  (a missing backbone or a name that is too long shows now)
        labels = sorted(fitted.model.labels)
        self._state, self.model_, self.n_features_in_ = fitted, fitted.model, fitted.clip.dim
        self.classes_ = np.array(labels, dtype=object if isinstance(labels[0], str) else None)
        return self

    def _fitted(self) -> Fitted:
        if not hasattr(self, "_state"):
            from sklearn.exceptions import NotFittedError

            error = type("NotFitted", (DecoopError, NotFittedError), {})
            raise error("This classifier is not fitted yet. Call fit, or load a saved model.")
        return self._state

    def _embed(self, X: Images) -> Tensor:
        return self._fitted().embed(as_inputs(X), cached=False)


def _descriptions_in(model: Model) -> dict[Label, tuple[str, ...]] | None:
    pairs = zip(model.labels, model.classes.names, strict=True)
    return {label: model.descriptions.get(name_key(name), ()) for label, name in pairs} if model.descriptions else None


def _is_users(method: type[Method], name: str) -> bool:
    return method.__name__ == name and not is_built_in(method)


def _is_nothing(given: Any) -> bool:
    return given is None or (isinstance(given, list | tuple) and not given)
