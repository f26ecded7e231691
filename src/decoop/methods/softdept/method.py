"""SoftDePt: DePt with closed-form parts and a soft gate.

Every class, base or new, gets a logit that is a weighted sum of the same few terms: what its name says of the
image, and how near the image is to the class's mean, which for a new class is predicted from the name. One
softmax over all classes then factors as in DePt, P(y | x) = P(group | x) P(y | group, x), and its mass on the
base classes is the gate. The weights are learned by letting base classes play new ones.

The work is a few small matrix products, so all of it runs on the CPU, whatever the backbone's device.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.augmentation import TURNS
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.methods.softdept.batch import plain_in_parts, refine
from decoop.methods.softdept.copies import distinct
from decoop.methods.softdept.episodes import Episode, accuracy, fit_weights, rehearse
from decoop.methods.softdept.evidence import Evidence, Summary, Terms
from decoop.methods.softdept.unnamed import Unnamed
from decoop.methods.zeroshot import ZeroShot
from decoop.training.data import TrainingData
from decoop.training.method import (
    OMIT_DEFAULT,
    Method,
    MethodOptions,
    Pass,
    Prediction,
    Scorer,
    with_detail,
    with_tunings,
)
from decoop.training.shots import Shots
from decoop.training.vectors import first

# The weights before any rehearsal, in the order of `Terms`. From `benchmarks/softdept.py FOLDER prior`.
PRIOR = (0.90, 8.51, -0.36, -2.61, -0.72, 18.56, 2.76, -5.43)
# An adapted tower is right more often than weights from the frozen one expect. They grow with its gain in rehearsal.
GROWTH_PER_GAIN, MOST_GROWTH = 3.0, 0.5
# With an adapted tower, new names that are near the base classes take too many images. This is in units of `name`.
HUB_PENALTY = 0.15


class SoftDePt(Method):
    template: str
    transductive: bool
    base: Summary
    weights: Tensor  # [terms]
    unnamed: Unnamed | None = None
    tuned: Method | None = None  # whose towers give the features of images and names
    views: int = 1
    hub_penalty: float = 0.0

    uses_template = True
    any_backbone = True

    class Options(MethodOptions):
        transductive: bool = False  # also learn from the unlabelled test batch
        tuned: Annotated[str, OMIT_DEFAULT] = ""
        views: Annotated[int, OMIT_DEFAULT] = Field(1, ge=1, le=len(TURNS))  # averaged: mirrored, and then turned

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Method:
        if not data.classes.base:
            if options.transductive:
                raise DecoopError("Transductive SoftDePt needs images of at least one class.")
            if options.views > 1:
                raise DecoopError("TRAINER.SOFTDEPT.VIEWS needs images of at least one class.")
            return ZeroShot((data.template,))
        is_viewed = options.views > 1 and not options.tuned  # `fit_around` views them through its own tower
        method = fit(
            data.clip,
            replace(data.shots, features=_viewed(data.shots, data.clip, options.views)) if is_viewed else data.shots,
            data.classes,
            template=data.template,
            transductive=options.transductive,
            seed=data.seed,
            unnamed=Unnamed.of(data) if data.unnamed else None,
        )
        return replace(method, views=options.views, hub_penalty=0.0 if data.shots.frozen is None else HUB_PENALTY)

    @classmethod
    def fit_around(cls, tuned: Method, data: TrainingData, options: Options) -> Method:
        """The weights are rehearsed on the frozen towers, since the tuned ones have seen every shot."""
        plain, clip = cls.fit(data, options), with_tunings(tuned, data.clip)
        assert isinstance(plain, SoftDePt)
        if clip is data.clip and type(tuned).name_features is Method.name_features:
            raise DecoopError(
                f"SoftDePt takes only the features of images and names from its TUNED method, and "
                f"{type(tuned).__name__} gives none of its own. DePt can go around any method."
            )
        is_same = clip.images is data.clip.images and options.views == 1
        features = data.shots.features if is_same else _viewed(data.shots, clip, options.views)
        features, labels = features.float().cpu(), data.shots.labels.cpu()
        keep, texts = distinct(features, labels), tuned.name_features(clip, data.template, data.classes.base)
        return replace(plain, base=Summary.of(features[keep], labels[keep], texts.detach().float().cpu()), tuned=tuned)

    @classmethod
    def title(cls, options: Options) -> str:
        title = f"{cls.__name__} (transductive)" if options.transductive else cls.__name__
        return with_detail(title, f"{options.views} views") if options.views > 1 else title

    def image_passes(self, clip: Backbone) -> list[Pass]:
        tower = with_tunings(self.tuned, clip) if self.tuned else clip
        return [Pass(tower, turn) for turn in TURNS[: self.views]]  # each has its own cache, which other counts share

    def name_features(self, clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
        if self.tuned:
            return self.tuned.name_features(with_tunings(self.tuned, clip), template, names)
        return clip.encode_names(template, names)

    @property
    def needs_whole_batch(self) -> bool:
        return self.transductive

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        base = self.base.cpu()
        new_texts = self.name_features(clip, self.template, classes.new).cpu() if classes.new else base.texts[:0]
        evidence, logits = self._logits(base, new_texts, clip.logit_scale)
        # Base classes that are not on offer still help to describe the new ones.
        offered = slice(0 if classes.base else evidence.num_base, None)
        counts = functional.pad(base.counts, (0, len(new_texts)))
        num_base = len(classes.base)

        def plain(images: Tensor) -> Tensor:
            return logits(images)[:, offered].log_softmax(dim=1)

        def score(features: Tensor) -> Prediction:
            images = _mean_of_views(features, self.views).float().cpu()
            if self.transductive:
                anchors = evidence.means[offered]
                start = plain_in_parts(plain, images, len(anchors))
                log_probs = refine(start, images - evidence.centre, anchors, counts[offered], base)
                del start  # as large as the result
            else:
                log_probs = plain(images)
            log_odds = log_probs[:, :num_base].logsumexp(dim=1) - log_probs[:, num_base:].logsumexp(dim=1)
            return Prediction(log_probs.to(features.device), log_odds.sigmoid().to(features.device))

        return score

    def _logits(self, base: Summary, new_texts: Tensor, scale: float) -> tuple[Evidence, Callable[[Tensor], Tensor]]:
        if self.unnamed:
            return self.unnamed.logits(base, new_texts, scale, self.weights)
        evidence = Evidence(base, new_texts, scale)
        name_weight = Terms(*self.weights.cpu()).name
        penalty = self.hub_penalty * name_weight * evidence.hubness(base) if self.hub_penalty else 0
        return evidence, lambda images: evidence.terms(images).logits(self.weights) - penalty


def fit(
    clip: Backbone,
    shots: Shots,
    classes: Classes,
    *,
    template: str,
    transductive: bool,
    seed: int,
    prior: tuple[float, ...] = PRIOR,
    unnamed: Unnamed | None = None,
) -> SoftDePt:
    features, labels = shots.features.float().cpu(), shots.labels.cpu()
    keep = distinct(features, labels)
    features, labels = features[keep], labels[keep]
    texts = _encode(clip, template, classes.base)
    named = ~unnamed.mask if unnamed else torch.ones(len(texts), dtype=torch.bool)
    rehearsed = shots.for_validation.float().cpu()[keep]
    adapted = None if shots.frozen is None else features
    weights = rehearsed_weights(rehearsed, labels, texts, named, clip.logit_scale, seed, prior, adapted)
    return SoftDePt(template, transductive, Summary.of(features, labels, texts), weights, unnamed)


def rehearsed_weights(
    features: Tensor,
    labels: Tensor,
    texts: Tensor,
    named: Tensor,
    logit_scale: float,
    seed: int,
    prior: tuple[float, ...] = PRIOR,
    adapted: Tensor | None = None,
) -> Tensor:
    """[terms]. Only the classes in the mask `named` take part: the others would teach that names are worthless.

    `adapted` are the same images' features from a tower that was tuned on them.
    """
    mean, rows = torch.tensor(prior), named[labels]
    if not named.any():
        return mean

    def episodes_of(images: Tensor) -> list[Episode]:
        return rehearse(images[rows], (named.cumsum(dim=0) - 1)[labels[rows]], texts[named], logit_scale, seed)

    episodes = episodes_of(features)
    weights = fit_weights(episodes, mean, deviation=mean.abs())  # each is known to within its own size
    gain = 0.0 if adapted is None else accuracy(episodes_of(adapted), weights) - accuracy(episodes, weights)
    return weights * (1 + min(max(GROWTH_PER_GAIN * gain, 0), MOST_GROWTH))


def _viewed(shots: Shots, clip: Backbone, views: int) -> Tensor:
    return _mean_of_views(torch.stack([first(shots.encoded(clip, turn)) for turn in TURNS[:views]], dim=1), views)


def _mean_of_views(features: Tensor, views: int) -> Tensor:
    """[images, views * vectors, dim] -> [images, dim], of each view's first vector."""
    if views == 1:
        return first(features)
    return functional.normalize(features.unflatten(1, (views, -1))[:, :, 0].sum(dim=1), dim=1)


def _encode(clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
    return clip.encode_names(template, names).float().cpu()
