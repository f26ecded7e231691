"""SoftDePt: DePt with closed-form parts and a soft gate.

Every class, base or new, gets a logit that is a weighted sum of the same few terms: what its name says of the
image, and how near the image is to the class's mean, which for a new class is predicted from the name. One
softmax over all classes then factors as in DePt, P(y | x) = P(group | x) P(y | group, x), and its mass on the
base classes is the gate. The weights are learned by letting base classes play new ones.

The work is a few small matrix products, so all of it runs on the CPU, whatever the backbone's device.
"""

import torch
from torch import Tensor
from torch.nn import functional

from decoop.backbone.clip import Backbone
from decoop.classes import Classes
from decoop.methods.base import Method, MethodOptions, Prediction, Scorer
from decoop.methods.softdept_batch import refine
from decoop.methods.softdept_episodes import fit_weights, rehearse
from decoop.methods.softdept_evidence import Evidence, Summary
from decoop.methods.training import Shots, TrainingData

# The weights before any rehearsal, in the order of `Terms`. From `benchmarks/softdept.py FOLDER prior`.
PRIOR = (0.90, 8.51, -0.36, -2.61, -0.72, 18.56, 2.76, -5.43)
COPY_DISTANCE = 0.1  # as a share of the mean squared distance between two images of the class


class SoftDePt(Method):
    template: str
    transductive: bool
    base: Summary
    weights: Tensor  # [terms]

    uses_template = True

    class Options(MethodOptions):
        transductive: bool = False  # also learn from the unlabelled test batch

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> "SoftDePt":
        transductive = options.transductive
        return fit(
            data.clip, data.shots, data.classes, template=data.template, transductive=transductive, seed=data.seed
        )

    @classmethod
    def title(cls, options: Options) -> str:
        return cls.__name__ + " (transductive)" * options.transductive

    @property
    def needs_whole_batch(self) -> bool:
        return self.transductive

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        base = self.base.cpu()
        new_texts = _encode(clip, self.template, classes.new) if classes.new else base.texts[:0]
        evidence = Evidence(base, new_texts, clip.logit_scale)
        # Base classes that are not on offer still help to describe the new ones.
        offered = slice(0 if classes.base else evidence.num_base, None)
        counts = functional.pad(base.counts, (0, len(new_texts)))
        num_base = len(classes.base)

        def score(features: Tensor) -> Prediction:
            images = features.float().cpu()
            log_probs = evidence.terms(images).logits(self.weights)[:, offered].log_softmax(dim=1)
            if self.transductive:
                anchors = evidence.means[offered]
                log_probs = refine(log_probs, images - evidence.centre, anchors, counts[offered], base)
            log_odds = log_probs[:, :num_base].logsumexp(dim=1) - log_probs[:, num_base:].logsumexp(dim=1)
            return Prediction(log_probs.to(features.device), log_odds.sigmoid().to(features.device))

        return score


def fit(
    clip: Backbone,
    shots: Shots,
    classes: Classes,
    *,
    template: str,
    transductive: bool,
    seed: int,
    prior: tuple[float, ...] = PRIOR,
) -> SoftDePt:
    features, labels = _distinct(shots.features.float().cpu(), shots.labels.cpu())
    texts = _encode(clip, template, classes.base)
    episodes = rehearse(features, labels, texts, clip.logit_scale, seed)
    mean = torch.tensor(prior)
    weights = fit_weights(episodes, mean, deviation=mean.abs())  # each is known to within its own size
    return SoftDePt(template, transductive, Summary.of(features, labels, texts), weights)


def _encode(clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
    return clip.encode_names(template, names).float().cpu()


def _distinct(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Drop near copies within a class. Withheld, a copy would be recognised by its twin, not by its class."""
    keep = torch.ones_like(labels, dtype=torch.bool)
    for rows in labels.argsort(stable=True).split(labels.bincount().tolist()):
        members = features[rows]
        # For unit vectors, the variance is the mean of 1 - cosine over all pairs. The floor is for rounding.
        limit = 1 - max(COPY_DISTANCE * float(members.var(dim=0, correction=0).sum()), 1e-5)
        for start in range(0, len(rows), 1024):
            to_earlier = (members[start : start + 1024] @ members.T).tril(diagonal=start - 1)
            keep[rows[start : start + 1024]] = to_earlier.amax(dim=1) < limit
    return features[keep], labels[keep]
