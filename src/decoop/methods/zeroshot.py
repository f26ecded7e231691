"""Zero-shot CLIP, with one template or an ensemble."""

from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.training.data import PLAIN_TEMPLATE, TrainingData
from decoop.training.method import OMIT_DEFAULT, Method, MethodOptions, Scorer, without_detector

# The seven that CLIP's authors selected for ImageNet.
SEVEN_TEMPLATES = (
    "itap of a {}.",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
)


class ZeroShot(Method):
    templates: tuple[str, ...]

    uses_shots = False
    any_backbone = True

    def weights(self, clip: Backbone, names: tuple[str, ...]) -> Tensor:
        """[dim, classes]. Left unnormalised, the mean feature gives the mean of the templates' logits."""
        features = torch.stack([clip.encode_names(template, names) for template in self.templates])
        return clip.logit_scale * features.mean(dim=0).T

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        weights = self.weights(clip, classes.names)
        return lambda features: without_detector(features @ weights, len(classes.base))


class CLIP(ZeroShot):
    """The paper's CLIP row: one template for every dataset."""

    @classmethod
    def fit(cls, data: TrainingData, options: MethodOptions) -> Self:
        return cls((PLAIN_TEMPLATE,))


class ZeroshotCLIP(ZeroShot):
    """The dataset's own template, as in CoOp's repository."""

    uses_template = True

    @classmethod
    def fit(cls, data: TrainingData, options: MethodOptions) -> Self:
        return cls((data.template,))


class PromptEnsemble(ZeroShot):
    class Options(MethodOptions):
        templates: Annotated[tuple[str, ...], OMIT_DEFAULT] = Field(SEVEN_TEMPLATES, min_length=1)

        def check(self, data: TrainingData) -> None:
            for template in self.templates:
                if "{}" not in template:
                    raise DecoopError(f"The template {template!r} needs {{}} where the class name goes.")
                data.clip.check_names(template, data.classes.names)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        return cls(options.templates)
