"""The detectors of DeCoOp and GMoP: K prompts, each of which knows some base classes and holds out the others."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.training.otsu import otsu_threshold
from decoop.training.prompts import PairedPrompts

UNKNOWN_LOGIT = -1e4  # has probability 0, and unlike -inf gives no NaN in the entropy


def held_out(labels: Tensor, count: int) -> Tensor:
    """[K, labels]: detector k holds out the classes that are k modulo K."""
    return labels % count == torch.arange(count, device=labels.device)[:, None]


def known_names(num_base: int, count: int) -> Tensor:
    """[K, base]. A detector with too few names is given that of class k, whose images stay held out."""
    known = ~held_out(torch.arange(num_base), count)
    too_few = known.sum(dim=1, keepdim=True) < math.ceil(num_base * (count - 1) / count)
    return known | (too_few & torch.eye(count, num_base, dtype=torch.bool))


class DetectorLogits:
    """For training `contexts` [K, length, width] in place. Only the names that a detector knows are encoded."""

    def __init__(self, clip: Backbone, names: Sequence[str], contexts: Tensor) -> None:
        count, length, _ = contexts.shape
        owners, columns = known_names(len(names), count).nonzero().T
        self.prompts = PairedPrompts(clip, [names[column] for column in columns], owners.tolist(), length)
        self.places = (owners * len(names) + columns).to(clip.device)
        self.contexts, self.scale, self.shape = contexts, clip.logit_scale, (count, len(names))

    def __call__(self, features: Tensor) -> Tensor:
        """[batch, dim] -> [K, batch, base]."""
        known = self.scale * features @ self.prompts(self.contexts).T
        logits = known.new_full((len(features), math.prod(self.shape)), UNKNOWN_LOGIT)
        # `index_copy` would do, but has no kernel for Apple's GPU in torch 2.6.
        return logits.scatter(1, self.places.expand_as(known), known).unflatten(1, self.shape).transpose(0, 1)


def detector_scores(logits: Tensor, known: Tensor) -> Tensor:
    """[K, images, all names] -> [K, images]: the largest probability of a name that the detector knows."""
    return (logits.softmax(dim=2)[..., : known.shape[1]] * known[:, None]).amax(dim=2)


def otsu_thresholds(scores: Tensor) -> Tensor:
    """[K, shots] -> [K]."""
    return scores.new_tensor([otsu_threshold(row) for row in scores.cpu().numpy()])


def cross_entropy(log_probs: Tensor, labels: Tensor) -> Tensor:
    """[K, batch, classes] -> [K, batch]."""
    return F.nll_loss(log_probs.mT, labels.expand(len(log_probs), -1), reduction="none")


def mean_over(values: Tensor, group: Tensor) -> Tensor:
    """Over each row's group; 0 for an empty one. Masks in place of indexing spare a GPU any host sync."""
    return (values * group).sum(dim=1) / group.sum(dim=1).clamp(min=1)
