"""Zero-shot CLIP, with one template or an ensemble."""

from dataclasses import dataclass

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.methods.base import Classes, Method, Scorer, without_detector

PLAIN_TEMPLATE = "a photo of a {}."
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


@dataclass(frozen=True)
class ZeroShot(Method):
    templates: tuple[str, ...]

    def weights(self, clip: Backbone, names: tuple[str, ...]) -> Tensor:
        """[dim, classes]. Left unnormalised, the mean feature gives the mean of the templates' logits."""
        features = torch.stack([clip.encode_names(template, names) for template in self.templates])
        return clip.logit_scale * features.mean(dim=0).T

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        weights = self.weights(clip, classes.names)
        return lambda features: without_detector(features @ weights, len(classes.base))
