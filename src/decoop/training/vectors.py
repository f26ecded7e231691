"""The vectors that are kept of a test image, for those who need its plain feature beside a method's own."""

from dataclasses import dataclass

from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.training.method import Pass


@dataclass(frozen=True)
class Vectors:
    """The plain feature comes first. It takes a pass of its own only where the method's first vector is another."""

    clip: Backbone
    methods_passes: list[Pass]

    @property
    def adds_a_pass(self) -> bool:
        return self.methods_passes[0].clip.images is not self.clip.images

    @property
    def passes(self) -> list[Pass]:
        return [Pass(self.clip), *self.methods_passes] if self.adds_a_pass else self.methods_passes

    def own(self, features: Tensor) -> Tensor:
        """What the method's scorer takes."""
        return features[:, 1:].squeeze(1) if self.adds_a_pass else features


def first(features: Tensor) -> Tensor:
    """[images, dim] or [images, vectors, dim] -> [images, dim]."""
    return features if features.ndim == 2 else features[:, 0]


def is_plain(passes: list[Pass], clip: Backbone) -> bool:
    """Whether they give just the feature that `clip` gives, so that ready embeddings can stand in."""
    return len(passes) == 1 and passes[0].clip.images is clip.images and passes[0].views is None
