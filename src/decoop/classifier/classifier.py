"""The classifier that the commands use, and that the Python API makes an estimator of."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from decoop.classifier.cross_validation import cross_validate
from decoop.classifier.estimate import Estimate
from decoop.classifier.export import write_onnx
from decoop.classifier.fitted import Fitted
from decoop.classifier.fitting import Fitting
from decoop.classifier.settings import Settings
from decoop.classifier.unlisted import ListedOutcomes
from decoop.config.registry import is_built_in, method_class
from decoop.errors import DecoopError
from decoop.evaluation.metrics import judge_batches
from decoop.evaluation.records import refuse_model_of_run
from decoop.inputs.arrays import as_inputs, as_labels, labelled_inputs
from decoop.inputs.descriptions import LabelDescriptions, by_name, described_labels
from decoop.inputs.images import ImageSource
from decoop.inputs.labels import Label, label_key, name_each, unknown_among
from decoop.inputs.names import check_class_count, listing, name_key
from decoop.inputs.screening import left_out_notice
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


class Classifier(Settings):
    """All of `OpenWorldClassifier` but scikit-learn, which would take the commands a second to import."""

    def fit(
        self,
        X: Images | None = None,
        y: Iterable[Label] | None = None,
        *,
        junk: Images | None = None,
        unlabelled: Images | None = None,
    ) -> Self:
        """Without `X` and `y` it goes by names alone. A few images that cannot be used are named and left out.

        `junk` is images of no class, for `listed_score`'s threshold. `unlabelled` is images like those to be answered,
        or those very images. The model learns from them what the classes look like.
        """
        return self._use(self._fitting(X, y, junk, unlabelled).fit())

    def estimate_accuracy(self, X: Images, y: Iterable[Label]) -> Estimate | None:
        """By fitting afresh with some images held out. None, with the reason logged, where that would mislead.

        It also logs the images whose label is confidently contradicted.
        """
        return cross_validate(self._fitting(X, y))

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
        tested, left_out = fitted.test_examples(inputs, labels)
        if left_out:
            log.warning(left_out_notice(left_out))
        if seen := int(fitted.model.provenance.trained_on(tested.digests()).sum()):
            log.warning(f"The model was fitted on {seen} of these {len(tested)} images, so its scores are too high.")
        truth = np.array([numbers[label_key(labels[place])] for place in tested.places])
        outcomes = judge_batches(fitted.batches(tested.features), truth, len(fitted.model.classes.base))
        return ListedOutcomes(**vars(outcomes), listed_score=fitted.listed_scores(tested.features))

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

    def _fitting(self, X: Any, y: Any, junk: Images | None = None, unlabelled: Images | None = None) -> Fitting:
        inputs, labels = ([], []) if _is_nothing(X) and _is_nothing(y) else labelled_inputs(X, y)
        others = ([] if _is_nothing(own) else as_inputs(own) for own in (junk, unlabelled))
        return Fitting.of(self, inputs, labels, *others)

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
        """Files go through the cache. It takes whole batches, so for fewer files than that it would cost time."""
        fitted, inputs = self._fitted(), as_inputs(X)
        are_files = isinstance(inputs, list) and all(isinstance(image, str | os.PathLike) for image in inputs)
        return fitted.embed(inputs, cached=are_files and len(inputs) >= fitted.clip.images.batch_size)


def _descriptions_in(model: Model) -> dict[Label, tuple[str, ...]] | None:
    pairs = zip(model.labels, model.classes.names, strict=True)
    return {label: model.descriptions.get(name_key(name), ()) for label, name in pairs} if model.descriptions else None


def _is_users(method: type[Method], name: str) -> bool:
    return method.__name__ == name and not is_built_in(method)


def _is_nothing(given: Any) -> bool:
    return given is None or (isinstance(given, list | tuple) and not given)
