"""GMoP (Hua et al., ICML 2025): a tuned prompt for base images, zero-shot CLIP for new ones, and detectors between.

The detectors hold out classes as DeCoOp's do, but learn to rank: a known image should score above a held-out one,
and most of all where both are classified right. That is a smooth form of OpenworldAUC.
"""

from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.inputs.classes import Classes
from decoop.methods.zeroshot import ZeroShot
from decoop.training.data import TrainingData
from decoop.training.detectors import (
    DetectorLogits,
    cross_entropy,
    detector_scores,
    held_out,
    known_names,
    mean_over,
    otsu_thresholds,
)
from decoop.training.gradients import Batch
from decoop.training.groups import joined
from decoop.training.method import Method, Prediction, Scorer
from decoop.training.prompts import ContextOptions, Prompts
from decoop.training.recipe import Recipe


class GMoP(Method):
    classifier: Tensor  # [1, length, width]
    detectors: Tensor  # [K, length, width]
    threshold: float  # the authors only rank images, so this is found as DeCoOp finds its own
    template: str

    recipe = Recipe(epochs=100, batch_size=32, lr=0.002, schedule="cosine")
    uses_template = True
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "imagenet": {"epochs": 10, "alpha": 1.0},
        "caltech101": {"epochs": 40},
        "oxford_pets": {"epochs": 40},
    }

    class Options(ContextOptions):
        n_ctx: PositiveInt = 4  # of the classifier
        detector_n_ctx: PositiveInt = 16
        k: int = Field(3, ge=2)  # detectors
        alpha: NonNegativeFloat = 0.5  # the weight of the detectors' cross-entropy
        lambda_: NonNegativeFloat = 1.0  # the weight of their ranking loss

        def check(self, data: TrainingData) -> None:
            super().check(data)
            ContextOptions(n_ctx=self.detector_n_ctx).check(data)
            data.clip.check_names(data.template, data.classes.names)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        clip, names, count = data.clip, data.classes.base, options.k
        classifier = options.start(clip, data.rng("classifier context"))
        detectors = ContextOptions(n_ctx=options.detector_n_ctx).start(clip, data.rng("detector contexts"), count)
        prompts = Prompts(clip, names, classifier.shape[1])
        detector_logits = DetectorLogits(clip, names, detectors)
        zero_shot = ZeroShot((data.template,)).weights(clip, names)

        def loss(batch: Batch) -> Tensor:
            tuned = batch.features @ prompts.weights(classifier)[0]
            log_probs, outside = detector_logits(batch.features).log_softmax(dim=2), held_out(batch.labels, count)
            scores = log_probs.amax(dim=2).exp()  # [K, batch]
            # A pair is a known image (rows) and a held-out one, which plays a new image (columns).
            pairs = ~outside[:, :, None] & outside[:, None]  # [K, batch, batch]
            gates = _gate(tuned, batch.labels)[:, None] * _gate(batch.features @ zero_shot, batch.labels)
            misranked = gates * (1 - scores[:, :, None] + scores[:, None]).square()
            ranking = mean_over(misranked.flatten(1), pairs.flatten(1))
            naming = mean_over(cross_entropy(log_probs, batch.labels), ~outside & outside.any(dim=1, keepdim=True))
            return F.cross_entropy(tuned, batch.labels) + (options.alpha * naming + options.lambda_ * ranking).mean()

        model = cls(classifier, detectors, 0.5, data.template)  # among base classes alone, the threshold is idle
        data.minimise("prompts", loss, [classifier, detectors], replayable=True, model=model)
        weights = Prompts(clip, names, detectors.shape[1]).weights(detectors)
        scores = detector_scores(data.shots.features @ weights, known_names(len(names), count).to(clip.device))
        return replace(model, threshold=float(otsu_thresholds(scores).min()))

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        zero_shot = ZeroShot((self.template,))
        if not classes.base:
            return zero_shot.scorer(clip, classes)
        tuned = Prompts(clip, classes.base, self.classifier.shape[1]).weights(self.classifier)[0]
        untuned = zero_shot.weights(clip, classes.new) if classes.new else None
        detectors = Prompts(clip, classes.names, self.detectors.shape[1]).weights(self.detectors)
        known = known_names(len(classes.base), len(detectors)).to(clip.device)
        limit = torch.tensor(self.threshold).logit(eps=1e-6).item()

        def score(features: Tensor) -> Prediction:
            logits, base_score = features @ tuned, detector_scores(features @ detectors, known).amax(dim=0)
            if untuned is not None:
                logits = joined(logits, features @ untuned, base_score.logit(eps=1e-6) - limit)
            return Prediction(logits.log_softmax(dim=1), base_score)

        return score


def _gate(logits: Tensor, labels: Tensor) -> Tensor:
    """[batch], higher where the classifier is right. The gradient passes through it, as in the authors' code."""
    return logits.softmax(dim=1).gather(1, labels[:, None])[:, 0].sigmoid()
