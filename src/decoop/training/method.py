"""What a method is: its options, how it is fitted, and how it scores images."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, cast, dataclass_transform

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from decoop.backbone.clip import Backbone
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.recipe import Recipe
from decoop.training.registry import register

# Marks an option, as in `Annotated[bool, OMIT_DEFAULT]`, that a run records only when it is changed. Runs from
# before the option existed then still count as finished, and share a table's row with later ones.
OMIT_DEFAULT = "omit default"


class Prediction(NamedTuple):
    log_probs: Tensor  # [images, classes]
    base_score: Tensor  # [images], in [0, 1]; higher means more likely of a base class


Scorer = Callable[[Tensor], Prediction]  # takes unit features [images, dim]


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
    uses_shots: ClassVar[bool] = True
    uses_template: ClassVar[bool] = False  # whether DATASET.TEMPLATE applies
    any_backbone: ClassVar[bool] = False  # whether it needs only features, and not CLIP's own text tower

    def __init_subclass__(cls) -> None:
        for field in dataclasses.fields(dataclasses.dataclass(cast(Any, cls))):
            if isinstance(field.type, type) and issubclass(field.type, nn.Module | np.ndarray):
                raise DecoopError(f"A model file cannot store {cls.__name__}.{field.name}. Keep its tensors instead.")
        register(cls)

    @classmethod
    def fit(cls, data: TrainingData, options: Any) -> "Method":
        """`options` is an instance of `cls.Options`."""
        raise NotImplementedError

    @classmethod
    def title(cls, options: Any) -> str:
        """The method's row in a table."""
        return cls.__name__

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        """`classes.base` is the classes it was fitted on, or empty. `classes.new` is any names, or none."""
        raise NotImplementedError

    @property
    def needs_whole_batch(self) -> bool:
        """Whether the answer for one image depends on the others, so that a batch must not be split."""
        return False


def without_detector(logits: Tensor, num_base: int) -> Prediction:
    """The base score of a plain classifier is its largest base-class probability."""
    log_probs = logits.log_softmax(dim=1)
    if num_base == 0:
        return Prediction(log_probs, torch.zeros_like(logits[:, 0]))
    return Prediction(log_probs, log_probs[:, :num_base].amax(dim=1).exp())
