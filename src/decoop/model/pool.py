"""What a model keeps of unlabelled images: where each class's images lie among them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from decoop.methods.softdept.batch import LOOK_WEIGHT, PLAIN_WEIGHT, cluster
from decoop.methods.softdept.evidence import NAME_SLOPE, Evidence, Summary
from decoop.training.data import TrainingData

MOST_SAY = 0.8  # the method keeps the rest, so an answer is above 0.9 only where the two agree
FULL_DOUBT = 0.2  # the pool has less say where the method's top probabilities fall short of 1 by less than this
# Beyond this doubt, the clusters are often not the classes that they are named for, so the answers are softened.
GRAVE_DOUBT, SOFTENING = 0.35, 3.0
HALF_SAY_IMAGES = 2  # a class with this many images gets half of that say, and one with none is left to the method


@dataclass(frozen=True)
class Pool:
    """Its tensors are on the CPU."""

    centre: Tensor  # [dim]
    whitener: Tensor  # [dim, dim]
    directions: Tensor  # [classes, dim], of the whitened means
    say: Tensor  # [classes], the share of each class's probability that is dealt out anew
    trust: float  # as in `Clusters`
    temperature: float
    images: int

    @classmethod
    def of(cls, images: Tensor, plain: Tensor, data: TrainingData) -> "Pool":
        """`plain` [images, classes] holds the method's log-probabilities for the unit features `images`."""
        texts = data.clip.encode_names(data.template, data.classes.names).float().cpu()
        if num_base := len(data.classes.base):
            base = Summary.of(data.shots.features.float().cpu(), data.shots.labels.cpu(), texts[:num_base])
            evidence = Evidence(base, texts[num_base:], data.clip.logit_scale)
            centre, anchors = evidence.centre, evidence.means
            counts = functional.pad(base.counts, (0, len(data.classes.new)))
        else:
            base, anchors, counts = None, NAME_SLOPE * (texts - texts.mean(dim=0)), torch.zeros(len(texts))
            centre = images.mean(dim=0) - plain.exp().mean(dim=0) @ anchors
        _, clusters = cluster(plain, images - centre, anchors, counts, base)
        doubt, support = 1 - float(plain.amax(dim=1).exp().mean()), clusters.sizes + counts
        say = MOST_SAY * min(1, doubt / FULL_DOUBT) * support / (support + HALF_SAY_IMAGES)
        directions = functional.normalize(clusters.means, eps=1e-3)
        temperature = 1 + SOFTENING * max(0, doubt - GRAVE_DOUBT)
        return cls(centre, clusters.whitener, directions, say, clusters.trust, temperature, len(images))

    def refined(self, images: Tensor, plain: Tensor) -> Tensor:
        """Log-probabilities [images, classes]. Classes that were added after fitting keep the method's."""
        later = (0, plain.shape[1] - len(self.say))
        say = functional.pad(self.say, later).clamp(min=1e-12)
        look = functional.normalize((images - self.centre) @ self.whitener, eps=1e-3) @ self.directions.T
        logits = plain + self.trust * ((PLAIN_WEIGHT - 1) * plain + LOOK_WEIGHT * functional.pad(look, later))
        dealt = (plain + say.log()).logsumexp(dim=1, keepdim=True) + (logits + say.log()).log_softmax(dim=1)
        mixed = torch.stack([plain + (1 - say).log(), dealt]).logsumexp(dim=0)
        return (mixed / self.temperature).log_softmax(dim=1)
