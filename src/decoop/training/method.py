"""What a method is: its options, how it is fitted, and how it scores images."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, cast, dataclass_transform, get_args

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.augmentation import Turn, Views
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.towers.tuning import Tuning, refuse_misspellings
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.inputs.reading import Reading
from decoop.training.data import TrainingData
from decoop.training.recipe import Recipe
from decoop.util.fields import fields_of

# Marks an option, as in `Annotated[bool, OMIT_DEFAULT]`, that a run records only when it is changed. Runs from
# before the option existed then still count as finished, and share a table's row with later ones.
OMIT_DEFAULT = "omit default"

# Every method that has been imported, by its module and name. A notebook's later definition replaces the earlier.
DEFINED: dict[tuple[str, str], "type[Method]"] = {}


class Prediction(NamedTuple):
    log_probs: Tensor  # [images, classes]
    base_score: Tensor  # [images], in [0, 1]; higher means more likely of a base class


Scorer = Callable[[Tensor], Prediction]  # takes unit features [images, dim], or [images, vectors, dim]


class Pass(NamedTuple):
    """An image tower, and the views of an image that go through it."""

    clip: Backbone
    views: Views | Turn | None = None

    def encoder(self, reading: Reading) -> ImageEncoder:
        return ImageEncoder(self.clip, reading, self.views.each() if self.views else (None,))


class MethodOptions(BaseModel):
    """A method's settings, with their types, ranges and defaults. The field `x` is the key TRAINER.METHOD.X."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def check(self, data: TrainingData) -> None:
        """Refuses what cannot be fitted, before any image is encoded: `data` has no shots yet."""
        data.clip.check_names(data.template, data.classes.names)


@dataclass_transform()
class Method:
    """The class says how to fit, and an instance is the fitted method.

    A subclass is a dataclass, and a model file stores its fields: tensors, text and numbers, and tuples, lists,
    dicts and dataclasses of those.
    """

    Options: ClassVar[type[MethodOptions]] = MethodOptions
    recipe: ClassVar[Recipe | None] = None  # the defaults of the OPTIM keys; None if it takes no gradient steps
    # For a dataset's name, the fields of `recipe` or `Options` that have other defaults there.
    dataset_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    learns: ClassVar[bool] = True  # if not, it only goes around another method, whose model may exist already
    uses_shots: ClassVar[bool] = True
    uses_template: ClassVar[bool] = False  # whether DATASET.TEMPLATE applies
    any_backbone: ClassVar[bool] = False  # whether it needs only features, and not CLIP's own text tower

    def __init_subclass__(cls) -> None:
        for field in dataclasses.fields(dataclasses.dataclass(cast(Any, cls))):
            if isinstance(field.type, type) and issubclass(field.type, nn.Module | np.ndarray):
                raise DecoopError(f"A model file cannot store {cls.__name__}.{field.name}. Keep its tensors instead.")
        refuse_misspellings(cls, ["test_views", "name_features"])
        if inspect.isfunction(vars(cls).get("test_views")):
            raise DecoopError(f"{cls.__name__}.test_views must be a value or a @property.")
        DEFINED[cls.__module__, cls.__qualname__] = cls

    @classmethod
    def fit(cls, data: TrainingData, options: Any) -> "Method":
        """`options` is an instance of `cls.Options`."""
        raise NotImplementedError

    @classmethod
    def fit_around(cls, tuned: "Method", data: TrainingData, options: Any) -> "Method":
        """In place of `fit`, for a method whose option `tuned` names another, which is fitted first."""
        raise NotImplementedError

    @classmethod
    def title(cls, options: Any) -> str:
        """The method's row in a table."""
        return cls.__name__

    @classmethod
    def title_around(cls, tuned: str, options: Any) -> str:
        """The same, given the title of the method that it goes around."""
        return with_detail(cls.title(options), tuned)

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        """`classes.base` is the classes it was fitted on, or empty. `classes.new` is any names, or none."""
        raise NotImplementedError

    def name_features(self, clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
        """Its own unit features [names, dim] of the classes, for SoftDePt around it."""
        return clip.encode_names(template, names)

    @property
    def needs_whole_batch(self) -> bool:
        """Whether the answer for one image depends on the others, so that a batch must not be split."""
        return False

    @property
    def test_views(self) -> Views | None:
        """To be given several views of each test image."""
        return None

    def image_passes(self, clip: Backbone) -> list[Pass]:
        """What a test image goes through. The scorer gets the vectors of all passes, one after another."""
        return [Pass(with_tunings(self, clip), self.test_views)]

    @classmethod
    def may_tune(cls) -> bool:
        """Whether it says, before it is fitted, that it has a tuning."""
        kinds = [cls, *(field.type for field in dataclasses.fields(cast(Any, cls)))]
        for kind in kinds:
            kinds += get_args(kind)
        return any(isinstance(kind, type) and issubclass(kind, Tuning) for kind in kinds)


def with_detail(title: str, detail: str) -> str:
    return f"{title[:-1]}, {detail})" if title.endswith(")") else f"{title} ({detail})"


def with_tunings(method: Method, clip: Backbone) -> Backbone:
    """With the method itself if it is a tuning, and with each tuning in its fields."""
    for tuning in [*([method] if isinstance(method, Tuning) else []), *_tunings_in(fields_of(method))]:
        clip = clip.tuned(tuning, is_trained=True)
    return clip


def _tunings_in(value: Any) -> Iterator[Tuning]:
    """Another method's are its own affair."""
    if isinstance(value, Tuning) and not isinstance(value, Method):
        yield value
    elif dataclasses.is_dataclass(value) and not isinstance(value, Method):
        yield from _tunings_in(fields_of(value))
    elif isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tunings_in(part)


def scorer_of(method: Method, clip: Backbone, classes: Classes) -> Scorer:
    """The method's scorer on its own backbone, with its answers checked."""
    with torch.no_grad():
        score = method.scorer(with_tunings(method, clip), classes)
    clip.pretrained.refuse_edits()

    def checked(features: Tensor) -> Prediction:
        answer = score(features)
        if not torch.compiler.is_compiling() and (fault := _fault_in(answer, len(features), len(classes.names))):
            raise DecoopError(f"The scorer of {type(method).__name__} {fault}.")
        return Prediction(*answer)

    return checked


def _fault_in(answer: Any, images: int, classes: int) -> str | None:
    if not (isinstance(answer, tuple) and len(answer) == 2 and all(isinstance(part, Tensor) for part in answer)):
        return "must return a Prediction of two tensors. `without_detector` makes one from logits"
    log_probs, base_score = answer
    if (log_probs.shape, base_score.shape) != ((images, classes), (images,)):
        return (
            f"gave the shapes {tuple(log_probs.shape)} and {tuple(base_score.shape)} for {images} images and {classes} "
            "classes. It must answer for all of `classes.names`"
        )
    totals = log_probs.float().logsumexp(dim=1)
    if not (totals.isfinite().all() and base_score.isfinite().all()):
        return "gave NaN or infinity"
    if (totals.abs() > 0.01).any():  # which leaves room for half precision
        return "gave `log_probs` whose probabilities do not sum to 1. For logits, use `without_detector`"
    return None


def without_detector(logits: Tensor, num_base: int) -> Prediction:
    """The base score of a plain classifier is its largest base-class probability."""
    log_probs = logits.log_softmax(dim=1)
    if num_base == 0:
        return Prediction(log_probs, torch.zeros_like(logits[:, 0]))
    return Prediction(log_probs, log_probs[:, :num_base].amax(dim=1).exp())
