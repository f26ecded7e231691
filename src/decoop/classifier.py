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

from decoop.backbone.encoding import ImageEncoder
from decoop.config.backbone import wanted_precision
from decoop.console import log
from decoop.errors import DecoopError
from decoop.evaluation.metrics import Outcomes, judge
from decoop.evaluation.records import refuse_model_of_run
from decoop.fitted import Fitted
from decoop.fitting import Estimate, Fitting, embed
from decoop.inputs.arrays import as_inputs, as_labels, labelled_inputs, plain
from decoop.inputs.images import ImageSource
from decoop.labels import ClassNames, Label, label_key, name_each, unknown_among
from decoop.methods import DEFAULT_METHOD, method_class
from decoop.methods.base import Method
from decoop.model import Model
from decoop.names import check_class_count, listing
from decoop.provenance import image_digests

# Paths, files' bytes, PIL images or pixel arrays; or embeddings [images, dim]. A DataFrame may hold either.
Images = Iterable[ImageSource] | np.ndarray | Tensor


class Answer(NamedTuple):
    image: ImageSource
    probabilities: np.ndarray  # in the order of `classes_`
    base_score: float


class Unreadable(NamedTuple):
    image: ImageSource
    reason: str


@dataclass(eq=False)
class OpenWorldClassifier:
    """Learns the classes that `fit` is given images of, and knows `new_classes` by name alone.

    Labels are strings or integers, and come back as they were given. CLIP reads each label as its class's name, unless
    `class_names` gives another: as a mapping from labels, or as a list for the labels 0, 1, and so on.

    `trainer` is a method's name, its "module:Class", or the class itself. `options` are its config keys, such as
    {"OPTIM.MAX_EPOCH": 20}. `backbone` is ViT-B/16 by default, but has to be stated for fitting on embeddings.
    `device` is "cpu", "cuda", "cuda:1" or "mps", and by default the fastest there is. `precision` is "fp16" by default
    on CUDA, and "fp32" elsewhere.

    After `fit`, `classes_` holds all labels in sorted order, and `model_.labels` holds them with the new ones last.
    """

    new_classes: Sequence[Label] = ()
    _: dataclasses.KW_ONLY
    class_names: ClassNames | None = None
    trainer: str | type[Method] = DEFAULT_METHOD
    backbone: str | None = None
    template: str | None = None
    seed: int = 1
    options: Mapping[str, Any] | None = None
    device: str | None = None
    precision: str | None = None

    def fit(self, X: Images, y: Iterable[Label]) -> Self:
        """One error lists every unreadable image, before any training."""
        fitting = self._fitting(X, y)
        model, keys = fitting.fit(), fitting.cfg.given
        hardware = {key: keys[key] for key in ("DEVICE", "USE_CUDA") if key in keys}
        return self._use(Fitted(model, model.backbone, hardware | {"PRECISION": wanted_precision(fitting.cfg)}))

    def estimate_accuracy(self, X: Images, y: Iterable[Label]) -> Estimate | None:
        """By fitting afresh with some images held out. None if no class has two different images."""
        return self._fitting(X, y).estimate()

    def add_classes(self, names: Sequence[Label]) -> Self:
        """More classes by name, with no refitting. A label that is there already is not added again."""
        model = self._fitted().model
        labels = unknown_among(as_labels(names), [*model.labels, *model.classes.names])
        check_class_count(len(model.labels) + len(labels))
        texts = list(name_each([model.labels[0], *labels], self.class_names).values())[1:]  # also of the same type
        classes = dataclasses.replace(model.classes, new=(*model.classes.new, *texts))
        model = dataclasses.replace(model, classes=classes, labels=(*model.labels, *labels))
        self._use(dataclasses.replace(self._fitted(), model=model))
        self.new_classes = model.labels[len(classes.base) :]
        return self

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

    def score(self, X: Images, y: Iterable[Label]) -> float:
        """The accuracy, from 0 to 1."""
        outcomes = self.evaluate(X, y)
        return float((outcomes.predicted == outcomes.labels).mean())

    def evaluate(self, X: Images, y: Iterable[Label]) -> Outcomes:
        """For `decoop.evaluation.metrics.compute_metrics`. Its classes are numbered as in `model_.labels`."""
        fitted, (inputs, labels) = self._fitted(), labelled_inputs(X, y)
        numbers = {label_key(label): number for number, label in enumerate(fitted.model.labels)}
        if unknown := sorted(map(str, unknown_among(dict.fromkeys(labels), fitted.model.labels))):
            raise DecoopError(f"The model does not know the class(es) {listing(unknown)}. Add them as new names.")
        features, truth = embed(fitted.clip, inputs, cached=False), np.array([numbers[label_key(y)] for y in labels])
        digests = image_digests(inputs if isinstance(inputs, list) else features.numpy())
        if seen := int(fitted.model.provenance.trained_on(digests).sum()):
            log.warning(f"The model was fitted on {seen} of these {len(labels)} images, so its scores are too high.")
        parts = []
        for log_probs, base_score in fitted.batches(features):
            own, truth = np.split(truth, [len(log_probs)])
            parts.append(judge(log_probs.numpy(), base_score.numpy(), own, len(fitted.model.classes.base)))
        return Outcomes.join(parts)

    def stream(self, images: Iterable[ImageSource]) -> Iterator[Answer | Unreadable]:
        """Any number of images in constant memory, unless the method is transductive. A bad one stops nothing."""
        fitted = self._fitted()
        batches: Iterable[list[Any]] = ImageEncoder(fitted.clip, as_displayed=True).stream(images)
        if fitted.model.method.needs_whole_batch:
            batches = [[pair for batch in batches for pair in batch]]
        for batch in batches:
            good = [features for _, features in batch if isinstance(features, np.ndarray)]
            parts = fitted.batches(torch.from_numpy(np.stack(good))) if good else ()
            answers = (row for part in parts for row in zip(fitted.probabilities(part), part.base_score, strict=True))
            for image, outcome in batch:
                if isinstance(outcome, DecoopError):
                    yield Unreadable(image, str(outcome))
                else:
                    probabilities, base_score = next(answers)
                    yield Answer(image, probabilities, float(base_score))

    def save(self, path: str | os.PathLike[str]) -> None:
        """It replaces an earlier model, and no other file."""
        refuse_model_of_run(Path(path))
        self._fitted().model.save(Path(path))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        backbone: str | None = None,
        *,
        trainer: str | None = None,
        device: str | None = None,
        precision: str | None = None,
    ) -> Self:
        """From a model file or a run folder. `backbone` says where its weights are now, if they have moved.

        A method that is neither decoop's nor installed has to be imported first, or given as `trainer="module:Class"`.
        """
        if trainer:
            method_class(trainer)
        model = Model.load(Path(path))
        own = ("TRAINER.", "OPTIM.", "INPUT.", "DATALOADER.")
        names = dict(zip(model.labels, model.classes.names, strict=True))
        self = cls(
            model.labels[len(model.classes.base) :],
            class_names=names if model.labels != model.classes.names else None,
            trainer=model.trainer,
            backbone=backbone or model.backbone,
            template=model.settings.get("DATASET.TEMPLATE") or None,
            seed=1 if model.provenance.seed is None else model.provenance.seed,
            options={key: value for key, value in model.settings.items() if key.startswith(own)},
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
        from sklearn.utils import ClassifierTags, Tags, TargetTags  # a base class would slow every import

        # `poor_score` is about scikit-learn's blobs in the plane, which are not CLIP embeddings.
        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags(poor_score=True))

    def _fitting(self, X: Images, y: Iterable[Label]) -> Fitting:
        trainer = self.trainer if isinstance(self.trainer, str) else self.trainer.__name__
        flags = {"DEVICE": self.device, "PRECISION": self.precision}
        flags |= {"TRAINER.NAME": trainer, "MODEL.BACKBONE.NAME": self.backbone, "DATASET.TEMPLATE": self.template}
        typed = {key: str(value) for key, value in flags.items() if value is not None} | {"SEED": plain(self.seed)}
        options = {key: plain(value) for key, value in (self.options or {}).items()}
        return Fitting.of(typed, options, *labelled_inputs(X, y), as_labels(self.new_classes), self.class_names)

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
        return embed(self._fitted().clip, as_inputs(X), cached=False)
