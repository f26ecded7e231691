"""Fitting the methods that a config names, the inner one first."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from decoop.backbone.embedding.encoding import JointEncoder
from decoop.config.config import Config
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.training.data import History, TrainingData
from decoop.training.method import Method, scorer_of
from decoop.training.scoring import score_all
from decoop.training.vectors import is_plain
from decoop.util.fields import fields_of, on_device, tensors_in
from decoop.util.outside import never_exiting


def fit_method(cfg: Config, data: TrainingData, inner: Method | None = None) -> Method:
    """`inner` is the innermost method, if it has been fitted already."""
    data, device = replace(data, history=History(parameters=data.history.parameters)), data.clip.device
    keeps_best = cfg.values.get("TEST.FINAL_MODEL") == "best_val" and inner is None
    if keeps_best:
        if data.validation is None:
            raise DecoopError("TEST.FINAL_MODEL best_val needs validation images apart from those that are tested.")
        data = replace(data, accuracy_of=partial(_validation_accuracy, data))
    with torch.random.fork_rng([device] if device.type == "cuda" else []), never_exiting():
        torch.manual_seed(data.seed)  # for a method that draws from torch's own generator, as `nn.Linear` does
        try:
            method = cfg.method.fit(data, cfg.options()) if inner is None else on_device(inner, device)
            _check_fitted(method, data, cfg.method.__name__)
            for outer in cfg.learners[1:]:
                method = outer.fit_around(method, data, cfg.options(outer))
        finally:
            data.clip.pretrained.refuse_edits()
    if keeps_best and not data.history.has_validated:
        raise DecoopError(f"For TEST.FINAL_MODEL best_val, {cfg.method.__name__} must give `minimise` its `model`.")
    return method


def _check_fitted(method: Any, data: TrainingData, name: str) -> None:
    """That it will be tested as it was trained."""
    if not isinstance(method, Method):
        raise DecoopError(f"{name}.fit must return the fitted method, not {type(method).__name__}.")
    if lost := [key for key in vars(method).keys() - fields_of(method).keys() if _has_default(type(method), key)]:
        raise DecoopError(f"{name}.fit sets {lost[0]}, which is not a field and would be lost. Give it a type.")
    tested, shapes = method.image_passes(data.clip), {tensor.shape for tensor in tensors_in(method)}
    for tuning in data.history.tunings:
        # A scorer may build a text tuning anew, as long as the method has kept its tensors.
        is_kept = not shapes.isdisjoint(own.shape for own in tensors_in(tuning) if id(own) in data.history.parameters)
        if not is_kept or (data.changes_images(tuning) and all(own.clip.images is data.clip.images for own in tested)):
            raise DecoopError(
                f"{name} trains through a {type(tuning).__name__} that it would be tested without. Make the method "
                "itself the Tuning, or keep that one in a field."
            )


def _has_default(kind: type, name: str) -> bool:
    return hasattr(kind, name) and not isinstance(getattr(kind, name), cached_property)


def _validation_accuracy(data: TrainingData, method: Method) -> float:
    """In percent, among the base classes."""
    clip, shots, passes = data.clip, data.validation, method.image_passes(data.clip)
    assert shots is not None
    encoder = JointEncoder([own.encoder(shots.reading) for own in passes])
    features = shots.features if is_plain(passes, clip) else encoder(shots.images or (), cached=False)
    score = scorer_of(method, clip, Classes(data.classes.base))
    best = score_all(score, features, clip.device, method.needs_whole_batch).log_probs.argmax(dim=1)
    return 100 * float((best == shots.labels.cpu()).float().mean())
