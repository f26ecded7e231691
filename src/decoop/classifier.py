"""The Python API: one classifier, with scikit-learn's habits."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from decoop.backbone.encoding import ImageEncoder
from decoop.config.backbone import open_backbone
from decoop.config.config import Config
from decoop.console import log
from decoop.errors import DecoopError
from decoop.evaluation.metrics import Outcomes, judge
from decoop.fitting import Estimate, Fitting, embed, labelled_inputs, with_new_names
from decoop.inputs.images import ImageSource
from decoop.methods import DEFAULT_METHOD, method_class
from decoop.methods.base import Method, Prediction
from decoop.methods.scoring import score_all
from decoop.model import Model
from decoop.names import listing, name_key
from decoop.provenance import image_digests

# Paths or PIL images; or embeddings [images, dim] from the same backbone.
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

    `trainer` is a method's name, its "module:Class", or the class itself. `options` are its config keys, such as
    {"OPTIM.MAX_EPOCH": 20}. `device` is "cpu", "cuda", "cuda:1" or "mps", and by default the fastest there is.
    `precision` is "fp16" by default on CUDA, and "fp32" elsewhere.
    """

    new_classes: Sequence[str] = ()
    _: dataclasses.KW_ONLY
    trainer: str | type[Method] = DEFAULT_METHOD
    backbone: str | None = None
    template: str | None = None
    seed: int = 1
    options: Mapping[str, Any] | None = None
    device: str | None = None
    precision: str | None = None

    def fit(self, X: Images, y: Iterable[str]) -> Self:
        """`y` holds class names. One error lists every unreadable image, before any training."""
        fitting = self._fitting(X, y)
        self._clip = fitting.data.clip
        return self._use(fitting.fit())

    def estimate_accuracy(self, X: Images, y: Iterable[str]) -> Estimate | None:
        """By fitting afresh with some images held out. None if no class has two different images."""
        return self._fitting(X, y).estimate()

    def add_classes(self, names: Sequence[str]) -> Self:
        """More classes by name, with no refitting."""
        model = self._fitted()
        self._use(dataclasses.replace(model, classes=with_new_names(model.classes, names)))
        self.new_classes = self.model_.classes.new
        return self

    def predict(self, X: Images) -> np.ndarray:
        best = self._predict(X).log_probs.argmax(dim=1).numpy()
        return self.classes_[best]

    def predict_proba(self, X: Images) -> np.ndarray:
        """[images, classes], in the order of `classes_`."""
        return self._predict(X).log_probs.exp().numpy()

    def base_score(self, X: Images) -> np.ndarray:
        """From 0 to 1: higher for an image that is more likely of a class that had training images."""
        return self._predict(X).base_score.numpy()

    def score(self, X: Images, y: Iterable[str]) -> float:
        """The accuracy, from 0 to 1."""
        outcomes = self.evaluate(X, y)
        return float((outcomes.predicted == outcomes.labels).mean())

    def evaluate(self, X: Images, y: Iterable[str]) -> Outcomes:
        """For `decoop.evaluation.metrics.compute_metrics`."""
        classes, (images, names) = self._fitted().classes, labelled_inputs(X, y)
        labels = {name_key(name): label for label, name in enumerate(classes.names)}
        if unknown := sorted({name for name in names if name_key(name) not in labels}):
            raise DecoopError(f"The model does not know the class(es) {listing(unknown)}. Add them as new names.")
        log_probs, base_score = self._predict(images)
        inputs = images if isinstance(images, list) else embed(self._clip, images, cached=False).numpy()
        if seen := int(self.model_.provenance.trained_on(image_digests(inputs)).sum()):
            log.warning(f"The model was fitted on {seen} of these {len(names)} images, so its scores are too high.")
        truth = np.array([labels[name_key(name)] for name in names])
        return judge(log_probs.numpy(), base_score.numpy(), truth, len(classes.base))

    def stream(self, images: Iterable[ImageSource]) -> Iterator[Answer | Unreadable]:
        """Any number of images in constant memory, unless the method is transductive. A bad one stops nothing."""
        model = self._fitted()
        batches: Iterable[list[Any]] = ImageEncoder(self._clip, as_displayed=True).stream(images)
        if model.method.needs_whole_batch:
            batches = [[pair for batch in batches for pair in batch]]
        for batch in batches:
            good = [features for _, features in batch if isinstance(features, np.ndarray)]
            answers = zip(*self._predict(np.stack(good)), strict=True) if good else iter(())
            for image, outcome in batch:
                if isinstance(outcome, DecoopError):
                    yield Unreadable(image, str(outcome))
                else:
                    log_probs, base_score = next(answers)
                    yield Answer(image, log_probs.exp().numpy(), float(base_score))

    def save(self, path: str | os.PathLike[str]) -> None:
        self._fitted().save(Path(path))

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
        self = cls(
            model.classes.new,
            trainer=model.trainer,
            backbone=backbone or model.backbone,
            template=model.settings.get("DATASET.TEMPLATE") or None,
            seed=1 if model.provenance.seed is None else model.provenance.seed,
            options={key: value for key, value in model.settings.items() if key.startswith(own)},
            device=device,
            precision=precision,
        )
        cfg = Config({"DEVICE": str(device or ""), "PRECISION": precision or "auto"}, trainers=[])
        try:
            self._clip = open_backbone(cfg, backbone or model.backbone)
        except DecoopError as error:
            raise DecoopError(f"{error}\n{path} needs {model.backbone}. If that has moved, give --backbone.") from error
        model.check_backbone(self._clip)
        return self._use(model)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise DecoopError(f"OpenWorldClassifier has no parameter {listing(unknown)}.")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags  # a base class would slow every import

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def _fitting(self, X: Images, y: Iterable[str]) -> Fitting:
        trainer = self.trainer if isinstance(self.trainer, str) else self.trainer.__name__
        flags = {"DEVICE": self.device and str(self.device), "PRECISION": self.precision}
        flags |= {"TRAINER.NAME": trainer, "MODEL.BACKBONE.NAME": self.backbone, "DATASET.TEMPLATE": self.template}
        typed = {key: value for key, value in flags.items() if value is not None} | {"SEED": self.seed}
        return Fitting.of(typed, self.options or {}, *labelled_inputs(X, y), self.new_classes)

    def _use(self, model: Model) -> Self:
        self._scorer = model.scorer(self._clip, model.classes)
        self.model_, self.classes_ = model, np.array(model.classes.names, dtype=object)
        return self

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):
            raise DecoopError("This classifier is not fitted yet. Call fit, or load a saved model.")
        return self.model_

    def _predict(self, X: Images) -> Prediction:
        model = self._fitted()
        features = embed(self._clip, X, cached=False)
        return score_all(self._scorer, features, self._clip.device, model.method.needs_whole_batch)
