"""Fitting again with some of the labelled images held out, to estimate the accuracy and to find wrong labels."""

import dataclasses
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.embedding.encoding import JointEncoder
from decoop.classifier.estimate import NO_ESTIMATE, Answers, Estimate, estimate, objection
from decoop.classifier.fitting import Fitting, fit_model
from decoop.datasets.sampling import by_class
from decoop.inputs.names import LISTED
from decoop.methods.zeroshot import ZeroShot
from decoop.model.provenance import Provenance
from decoop.training.scoring import score_batches
from decoop.training.shots import Shots
from decoop.training.vectors import is_plain
from decoop.util.console import log

FOLDS = 5
CONTRADICTING = 0.9  # the probability of another class from which an image is named


def cross_validate(fitting: Fitting) -> Estimate | None:
    """With gradients to take, which is slow, it runs the first fold alone."""
    data, cfg = fitting.data, fitting.cfg
    clip, classes, shots, folds = data.clip, data.classes, data.shots, _folds(data.shots)
    if len(classes.names) == 1:
        return _no_estimate("a single class is always the best one")
    zero_shot = ZeroShot((data.template,)).scorer(clip, classes)
    rows: list[int] = []
    best: tuple[list[Any], list[Any]] = [], []  # each held-out image's top class, by the model and by zero-shot
    for fold in range(1 if data.recipe or cfg.adapts else FOLDS):
        if (held := folds == fold).any():
            rest, features = shots[(~held).nonzero()[:, 0].tolist()], (frozen := shots.features[held])
            model = fit_model(cfg, dataclasses.replace(data, shots=rest), Provenance())
            if not is_plain(passes := model.passes(clip), clip):  # this fold's own tower, which has not seen them
                images = list(compress(shots.images or (), held.tolist()))
                features = JointEncoder([own.encoder(shots.reading) for own in passes])(images, cached=False)
            scorers = (model.scorer(clip, classes), features), (zero_shot, frozen)
            for own, (scorer, scored) in zip(best, scorers, strict=True):
                parts = score_batches(scorer, scored, clip.device, model.method.needs_whole_batch)
                own.extend(part.log_probs.max(dim=1) for part in parts)
            rows += held.nonzero()[:, 0].tolist()
    if not rows:
        return _no_estimate("that needs a class with two different images")
    labels = shots.labels.cpu().numpy()[rows]
    fitted, by_names = (Answers.of(parts, labels.tolist()) for parts in best)
    _name_contradicted(fitting, rows, np.concatenate([classes for _, classes in best[0]]), fitted)
    reason = objection(labels, fitted, by_names, ~data.named.numpy())
    return _no_estimate(reason) if reason else estimate(labels, fitted, by_names)


def _no_estimate(reason: str) -> Estimate | None:
    log.warning(NO_ESTIMATE.format(reason))
    return None


def _name_contradicted(fitting: Fitting, rows: list[int], predicted: np.ndarray, answers: Answers) -> None:
    """The surest first. `rows` are the held-out shots, in the order of the other two."""
    shots, labels = fitting.data.shots, fitting.labels
    wrong = np.flatnonzero(~answers.right & (answers.confidence >= CONTRADICTING))
    lines = [
        f"{fitting.labelled.describe(rows[place])}: "
        f"labelled {labels[int(shots.labels[rows[place]])]}, but looks like {labels[predicted[place]]}"
        for place in sorted(wrong, key=lambda place: -answers.confidence[place])[:LISTED]
    ]
    if lines:
        more = [f"and {len(wrong) - LISTED} more"] if len(wrong) > LISTED else []
        log.warning("\n  ".join([f"Check the label of {len(wrong)} image(s):", *lines, *more]))


def _folds(shots: Shots) -> Tensor:
    """Each image's fold. Copies share one, and a class's only picture is in none (-1)."""
    every_feature, labels = shots.features.cpu(), shots.labels.cpu()
    folds = torch.full_like(labels, -1)
    for rows in by_class(labels.tolist()).values():
        features = every_feature[rows]  # sorted, so copies are neighbours
        is_another = (features[1:] * features[:-1]).sum(dim=1) < 1 - 1e-5
        if is_another.any():
            folds[rows] = torch.cat([folds.new_zeros(1), is_another.cumsum(dim=0)]) % FOLDS
    return folds
