"""The methods that train through the towers, against outputs of their authors' code with the real ViT-B/32."""

import json

import pytest
import torch
from recorded import LABELS, SPREADS, TEMPLATE, pattern, pixels, summary

from decoop.api import Backbone, Batch, Classes, Shots, TrainingData, tensors_in
from decoop.config.registry import method_class
from decoop.training.gradients import computed
from decoop.training.method import with_tunings
from decoop.util.fields import describe
from support import DATA, NAMES

RECORDED = json.loads((DATA / "tower_methods.json").read_text())
TOLERANCE = 1e-3


def model_and_loss(clip, trainer, monkeypatch):
    """What `fit` would train, and the loss that it would minimise."""
    method, seen, tuned = method_class(trainer), [], Backbone.tuned
    labels = torch.arange(len(NAMES), device=clip.device)
    shots = Shots(torch.empty(len(labels), 0), labels)
    data = TrainingData(clip, Classes(tuple(NAMES)), shots, template=TEMPLATE, recipe=method.recipe)
    with monkeypatch.context() as patch:
        patch.setattr(Backbone, "tuned", lambda clip, model: seen.append(model) or tuned(clip, model))
        patch.setattr(TrainingData, "minimise", lambda data, stage, loss, *_, **__: seen.append(loss))
        method.fit(data, method.Options(**({"dropout_rate": 0} if trainer == "CLIPLoRA" else {})))
    return seen


@pytest.mark.parametrize("trainer", SPREADS)
def test_the_loss_the_gradient_and_the_logits_are_the_authors(real_clip, trainer, monkeypatch):
    expected, device = RECORDED[trainer], real_clip.device
    model, loss_of = model_and_loss(real_clip, trainer, monkeypatch)
    names, parameters = [name.removeprefix(".") for name in describe(model, "")[1]], tensors_in(model)
    assert sorted(names) == sorted(expected["gradients"])
    for name, parameter in zip(names, parameters, strict=True):
        start = SPREADS[trainer] * pattern(name, parameter.shape).to(device)
        parameter.copy_(parameter + start if trainer == "SkipTuning" else start).requires_grad_()

    labels = torch.tensor(LABELS, device=device)
    terms, gradients = computed(loss_of, parameters)(Batch(None, labels, None, pixels=pixels("train").to(device)))
    assert terms["loss"].item() == pytest.approx(expected["loss"], abs=TOLERANCE)
    for name, gradient in zip(names, gradients, strict=True):
        theirs = expected["gradients"][name]
        assert summary(gradient.cpu()) == pytest.approx(theirs, abs=TOLERANCE * theirs[0]), name

    with torch.no_grad():
        clip = with_tunings(model, real_clip)
        features = clip.encode_images(pixels("test"))
        for key, classes in (("base_logits", Classes(tuple(NAMES))), ("new_logits", Classes((), tuple(NAMES)))):
            ours, theirs = model.scorer(clip, classes)(features).log_probs.cpu(), torch.tensor(expected[key])
            torch.testing.assert_close(ours, theirs.log_softmax(dim=1), atol=TOLERANCE, rtol=0)
