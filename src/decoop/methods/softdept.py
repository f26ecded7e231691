"""SoftDePt: DePt with closed-form parts and a soft gate."""

from dataclasses import dataclass

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.methods.base import Classes, Method, Prediction, Scorer, Shots, without_detector

SHRINKAGE = 0.7
DISCRIMINANT_WEIGHT = 0.15


@dataclass(frozen=True)
class SoftDePt(Method):
    template: str
    transductive: bool
    weights: Tensor  # [base, dim]
    biases: Tensor  # [base]

    @property
    def needs_whole_batch(self) -> bool:
        return self.transductive

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        texts = clip.logit_scale * clip.encode_names(self.template, classes.names)
        num_base = len(classes.base)

        def score(features: Tensor) -> Prediction:
            logits = features @ texts.T
            if num_base == 0:
                return without_detector(logits, 0)
            zero_shot = logits.log_softmax(dim=1)
            log_gate = zero_shot[:, :num_base].logsumexp(dim=1, keepdim=True)
            head = (logits[:, :num_base] + features @ self.weights.T + self.biases).log_softmax(dim=1)
            log_probs = torch.cat([log_gate + head, zero_shot[:, num_base:]], dim=1)
            return Prediction(log_probs, log_gate[:, 0].exp().clamp(max=1))

        return score


def fit(
    clip: Backbone, shots: Shots, classes: Classes, *, template: str, transductive: bool, seed: int
) -> SoftDePt:
    features, labels = shots.features, shots.labels
    means = torch.stack([features[labels == label].mean(dim=0) for label in range(len(classes.base))])
    residuals = features - means[labels]
    covariance = residuals.T @ residuals / len(features)
    identity = torch.eye(features.shape[1], device=features.device)
    variance = covariance.diagonal().mean().clamp(min=1e-4)
    weights = torch.linalg.solve((1 - SHRINKAGE) * covariance + SHRINKAGE * variance * identity, means.T).T
    weights = DISCRIMINANT_WEIGHT * weights.contiguous()
    return SoftDePt(template, transductive, weights, -(weights * means).sum(dim=1) / 2)
