"""Adapting the image tower: the tuning itself, and runs that use it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.towers.image import ImageTower
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.inputs.reading import Reading
from decoop.methods.softdept.method import HUB_PENALTY, SoftDePt, rehearsed_weights
from decoop.model.model import Model
from decoop.training.adaptation import Adaptation, adapt, layer_norms, tune_norms
from decoop.training.data import TrainingData
from decoop.training.loop import Monitor
from decoop.training.shots import Shots
from support import NAMES, picture, predictions_in, result_in

SHORT = Adaptation(steps=6, batch_size=5, lr=0.02)
ADAPT = ("TRAINER.SOFTDEPT.ADAPT", True)


@pytest.fixture
def data(tiny_clip):
    labels = [0, 0, 0, 1, 1, 1, 2, 2, 2]
    images = [picture(label, number) for number, label in enumerate(labels)]
    features = ImageEncoder(tiny_clip, Reading())(images).to(tiny_clip.device)
    shots = Shots(features, torch.tensor(labels, device=features.device), images)
    return TrainingData(tiny_clip, Classes(tuple(NAMES[:3]), tuple(NAMES[3:])), shots)


@pytest.fixture
def encoded(monkeypatch):
    """The number of images in each call of a tower outside training."""
    counts, call = [], ImageTower.__call__
    monkeypatch.setattr(ImageTower, "__call__", lambda self, pixels: counts.append(len(pixels)) or call(self, pixels))
    return counts


def loss_of(data):
    logits = data.clip.logit_scale * data.shots.features @ data.clip.encode_names(data.template, data.classes.base).T
    return F.cross_entropy(logits, data.shots.labels)


def test_images_move_toward_their_names_and_the_backbone_stays(data):
    before = {name: value.clone() for name, value in layer_norms(data.clip).items()}
    adapted = adapt(data, replace(SHORT, steps=20, batch_size=9))
    assert loss_of(adapted) < loss_of(data) / 2
    torch.testing.assert_close(dict(layer_norms(data.clip)), before, atol=0, rtol=0)
    assert not any(value.requires_grad for value in adapted.clip.tuning.own_weights().values())


def test_the_size_of_a_pass_does_not_change_the_result(data, monkeypatch):
    whole = tune_norms(data, SHORT)
    monkeypatch.setattr("decoop.backbone.towers.image.CPU_BATCH_TOKENS", 1)
    monkeypatch.setattr("decoop.backbone.towers.image.GPU_BATCH", 2)
    torch.testing.assert_close(tune_norms(data, SHORT), whole, atol=1e-4, rtol=0)


def test_a_resumed_tuning_ends_as_an_unbroken_one(data):
    class Killed(Monitor):
        state = None

        def restore(self, stage):
            return self.state

        def steps(self, stage, steps, snapshot):
            for step in steps:
                yield step
                if step == 2:
                    self.state = {key: value.clone() for key, value in snapshot(3).items()}
                    raise KeyboardInterrupt

    broken = replace(data, monitor=Killed())
    with pytest.raises(KeyboardInterrupt):
        tune_norms(broken, SHORT)
    torch.testing.assert_close(tune_norms(broken, SHORT), tune_norms(data, SHORT), atol=0, rtol=0)


def test_names_that_say_nothing_take_no_part(data):
    coded = replace(data, classes=Classes(("SKU-1", *NAMES[1:3])), unnamed=("SKU-1",))
    shots = Shots(data.shots.features[3:], data.shots.labels[3:] - 1, data.shots.images[3:])
    without = replace(data, classes=Classes(tuple(NAMES[1:3])), shots=shots)
    torch.testing.assert_close(tune_norms(coded, SHORT), tune_norms(without, SHORT), atol=1e-4, rtol=0)
    with pytest.raises(DecoopError, match="two or more classes"):
        tune_norms(replace(coded, unnamed=("SKU-1", NAMES[1])))


def test_softdept_rehearses_on_features_from_before_the_tuning(data):
    frozen, adapted = (SoftDePt.fit(own, SoftDePt.Options()) for own in (data, adapt(data, SHORT)))
    torch.testing.assert_close(*(F.normalize(own.weights, dim=0) for own in (adapted, frozen)))
    assert not torch.allclose(adapted.base.means, frozen.base.means, atol=1e-2)
    assert (adapted.hub_penalty, frozen.hub_penalty) == (HUB_PENALTY, 0)


@pytest.mark.parametrize(
    ("frozen_noise", "adapted_noise", "least", "most"),
    [(0.5, 0.5, 1, 1), (0.1, 0.5, 1, 1), (0.5, 0.45, 1.01, 1.49), (2, 0.1, 1.5, 1.5)],
)
def test_softdept_grows_surer_by_what_adapting_gains_in_rehearsal(frozen_noise, adapted_noise, least, most):
    rng, labels = torch.Generator().manual_seed(0), torch.arange(160) % 8
    texts, noise = F.normalize(torch.randn(8, 32, generator=rng)), torch.randn(160, 32, generator=rng)
    frozen, adapted = (F.normalize(texts[labels] + scale * noise) for scale in (frozen_noise, adapted_noise))
    weights_with = partial(rehearsed_weights, frozen, labels, texts, torch.ones(8, dtype=torch.bool), 10.0, 1)
    growth = weights_with(adapted=adapted) / weights_with()
    assert least - 1e-6 < growth.min() <= growth.max() < most + 1e-6


def test_the_pull_brings_images_nearer_to_their_names(data):
    texts = data.clip.encode_names(data.template, data.classes.base)[data.shots.labels]
    without, pulled = (adapt(data, replace(SHORT, pull=pull)).shots.features for pull in (0, 30))
    assert (pulled * texts).sum() > (without * texts).sum()


@pytest.mark.usefixtures("float32")
def test_a_run_is_scored_by_its_own_tower_and_so_is_its_file(train, tmp_path, root, tiny_clip, encoded):
    train("SoftDePt", "adapted", *ADAPT)
    assert len(encoded) == 3  # the shots before and after, and the test images once
    train("OPT", "again", "--model-dir", "adapted")
    train("SoftDePt", "frozen")
    assert result_in(tmp_path / "adapted")["method"] == "SoftDePt (adapted)"
    assert ADAPT[0] not in result_in(tmp_path / "frozen")["settings"]
    assert not Model.load(tmp_path / "frozen").norms

    model, first = Model.load(tmp_path / "adapted"), predictions_in(tmp_path / "adapted")
    paths = [root / name for name in first["images"]]
    right, wrong = (
        model.scorer(tiny_clip, model.classes)(
            ImageEncoder(clip, Reading(as_displayed=False))(paths).to(clip.device)
        ).base_score.cpu()
        for clip in (model.adapted(tiny_clip), tiny_clip)
    )
    assert not np.allclose(right, wrong, atol=1e-3)
    for run in (first, predictions_in(tmp_path / "again")):
        np.testing.assert_allclose(run["base_score"], right, atol=1e-5)


def test_a_prompt_trainer_adapts_by_the_same_key(train, tmp_path):
    train("DePt", "run", "TRAINER.COOP.ADAPT", True)
    assert result_in(tmp_path / "run")["method"] == "DePt (CoOp (adapted))"
    assert Model.load(tmp_path / "run").norms


def test_an_unreadable_test_image_shows_before_the_tuning(train, root, encoded):
    (root / "eurosat" / "2750" / "c5" / "10.jpg").write_text("not an image")
    train("SoftDePt", "run", *ADAPT, fails="10.jpg")
    assert not encoded
