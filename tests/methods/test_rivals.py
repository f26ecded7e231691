"""KgCoOp, GMoP, Tip-Adapter and GDA.

data/rivals.npz holds what their authors' code gave on the embeddings of data/reference_run.npz, with the real
ViT-B/32. Its entry `commits` names the code, and benchmarks/README.md says how it was run.
"""

import dataclasses

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from decoop.config.config import Config
from decoop.config.registry import method_class
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.methods import gda, tip_adapter
from decoop.model.model import Model
from decoop.training.data import TrainingData
from decoop.training.dense import Dense
from decoop.training.gradients import Batch, computed
from decoop.training.prompts import ContextOptions
from decoop.training.shots import Shots
from decoop.util.fields import on_device
from support import DATA, NAMES, result_in

RIVALS = ["KgCoOp", "GMoP", "TipAdapter", "GDA"]
THEIRS, RUN = np.load(DATA / "rivals.npz"), np.load(DATA / "reference_run.npz")
RECORDED_COLUMNS = 64  # of a context's gradient


def fit(name, data, epochs=2, **options):
    method = method_class(name)
    recipe = method.recipe and dataclasses.replace(method.recipe, epochs=epochs, batch_size=128)
    return method.fit(dataclasses.replace(data, recipe=recipe), method.Options(**options))


def predict(model, data, features, classes=None):
    return on_device(model, data.clip.device).scorer(data.clip, classes or data.classes)(features)


def assert_same_odds(log_probs, logits, atol=1e-3):
    """Logits count only up to a constant for each image."""
    ours, theirs = (torch.as_tensor(each).cpu().log_softmax(dim=1) for each in (log_probs, logits))
    np.testing.assert_allclose(ours, theirs, atol=atol, rtol=0)


@pytest.fixture
def eurosat(real_clip):
    """The training data, and the test features."""
    names = tuple(map(str, RUN["classnames"]))
    train, test = (F.normalize(torch.tensor(RUN[f"{split}_features"]).float(), dim=1) for split in ("train", "test"))
    shots = Shots(train.to(real_clip.device), torch.tensor(RUN["train_labels"]).long().to(real_clip.device))
    data = TrainingData(real_clip, Classes(names[:5], names[5:]), shots, template="a centered satellite photo of {}.")
    return data, test.to(real_clip.device)


def assert_step(step, shots, rows, name):
    loss, gradients = step(Batch(shots.features[rows], shots.labels[rows], rows.nonzero()[:, 0]))
    assert float(loss["loss"]) == pytest.approx(THEIRS[f"{name}_loss"], abs=1e-4)
    for number, gradient in enumerate(gradients):
        theirs = THEIRS[f"{name}_gradient{number}"]
        assert np.linalg.norm(gradient[..., :RECORDED_COLUMNS].cpu().numpy() - theirs) < 1e-3 * np.linalg.norm(theirs)


def before_training(monkeypatch, check):
    """Calls `check` with the function that gives a batch's loss and gradients."""
    minimise = TrainingData.minimise

    def checked(data, stage, loss, parameters, **flags):
        check(computed(loss, [parameter.requires_grad_() for parameter in parameters]))
        minimise(data, stage, loss, parameters, **flags)

    monkeypatch.setattr(TrainingData, "minimise", checked)


def test_kgcoop_trains_as_its_authors_code(eurosat, monkeypatch):
    data, test = eurosat
    before_training(monkeypatch, lambda step: assert_step(step, data.shots, data.shots.labels >= 0, "kgcoop"))
    assert_same_odds(predict(fit("KgCoOp", data, epochs=4), data, test).log_probs, THEIRS["kgcoop_logits"])


def test_gmop_trains_as_its_authors_code(eurosat, monkeypatch):
    data, test = eurosat
    labels = data.shots.labels

    def start(options, clip, rng, count=1):
        drawn = np.random.RandomState(options.n_ctx).randn(count, options.n_ctx, 512)
        return torch.tensor(0.02 * drawn).float().to(clip.device)

    def check(step):
        assert_step(step, data.shots, labels >= 0, "gmop")
        assert_step(step, data.shots, (labels == 1) | (labels == 2), "gmop_part")  # one detector holds out neither

    monkeypatch.setattr(ContextOptions, "start", start)
    before_training(monkeypatch, check)
    model = fit("GMoP", data, epochs=3)
    log_probs, base_score = predict(model, data, test)
    assert_same_odds(log_probs[:, :5], THEIRS["gmop_base"])
    assert_same_odds(log_probs[:, 5:], THEIRS["gmop_new"])
    np.testing.assert_allclose(base_score.cpu(), THEIRS["gmop_scores"], atol=1e-4, rtol=0)
    middle = float(base_score.sort().values[100:102].mean())
    log_probs, _ = predict(dataclasses.replace(model, threshold=middle), data, test)
    assert (log_probs.argmax(dim=1) < 5).equal(base_score > middle)


@pytest.mark.parametrize("views", ["", "_views"])
def test_tip_adapter_and_gda_give_their_authors_logits(eurosat, monkeypatch, views):
    data, test = eurosat
    if views:  # noise stands in for ten crops
        noise = torch.tensor(np.random.RandomState(0).randn(10, 80, 512)).float().to(test.device)
        monkeypatch.setattr(TrainingData, "views", lambda *_: F.normalize(data.shots.features + 0.01 * noise, dim=2))
    alpha, beta = THEIRS[f"tip_pair{views}"]
    model = fit("TipAdapter", data, alphas=[alpha], betas=[beta])
    assert_same_odds(predict(model, data, test).log_probs, THEIRS[f"tip_logits{views}"])
    for group, columns in (("base", slice(5)), ("new", slice(5, None))):
        model = fit("GDA", data, alphas=[THEIRS[f"gda_{group}_alpha{views}"].item()])
        assert_same_odds(predict(model, data, test).log_probs[:, columns], THEIRS[f"gda_{group}{views}"])


def made_up(clip, counts, spread=0.02):
    """Each class's shots lie close together, and its name says nothing of them."""
    rng = torch.Generator().manual_seed(0)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    centres = F.normalize(torch.randn(len(counts), clip.dim, generator=rng), dim=1)
    features = F.normalize(centres[labels] + spread * torch.randn(len(labels), clip.dim, generator=rng), dim=1)
    classes = Classes(tuple(NAMES[: len(counts)]), tuple(NAMES[4:]))
    return TrainingData(clip, classes, Shots(features.to(clip.device), labels.to(clip.device)))


@pytest.mark.parametrize("counts", [[1], [5], [1, 1, 1], [2, 2], [1, 9, 3]], ids=str)
@pytest.mark.parametrize("name", RIVALS)
def test_any_shots_and_any_names(tiny_clip, name, counts):
    data = made_up(tiny_clip, counts)
    if len(counts) == 1 and method_class(name).recipe:
        with pytest.raises(DecoopError, match="at least two classes"):
            method_class(name).Options().check(data)
        return
    model, base, features = fit(name, data), data.classes.base, data.shots.features
    for classes in (data.classes, Classes(base), Classes((), ("tractor", "violin")), Classes(base, ("tractor",))):
        log_probs, base_score = predict(model, data, features, classes)
        assert log_probs.shape == (len(features), len(classes.names))
        assert log_probs.isfinite().all()
        np.testing.assert_allclose(log_probs.exp().sum(dim=1).cpu(), 1, atol=1e-5)
        assert ((base_score >= 0) & (base_score <= 1)).all()


@pytest.mark.parametrize("name", ["TipAdapter", "GDA"])
def test_the_weight_is_chosen_on_withheld_shots(tiny_clip, name):
    def chosen(data):
        model = fit(name, data, alphas=[0.5, 0, 100], **({"betas": [20]} if name == "TipAdapter" else {}))
        return model.base_alpha if name == "GDA" else model.closed[0]

    data = made_up(tiny_clip, [6, 6, 6], spread=0.1)
    labels = data.shots.labels
    assert (
        predict(fit(name, data), data, data.shots.features, Classes(data.classes.base))[0].argmax(dim=1).equal(labels)
    )
    # Two tight clusters, and each class has one shot in either. Only a shot that is not withheld finds its class.
    twins = made_up(tiny_clip, [2, 2], spread=0.001)
    assert chosen(dataclasses.replace(twins, shots=Shots(twins.shots.features, labels[[0, 6, 0, 6]]))) != 100
    assert chosen(made_up(tiny_clip, [1, 1, 1])) == 0.5


@pytest.mark.parametrize(("shift", "helps"), [(0, True), (2, False)])
def test_gda_weighs_new_classes_by_whether_borrowed_shots_help(tiny_clip, monkeypatch, shift, helps):
    """Classes 0 and 2 play new ones, and so do 1 and 3. Their stand-in Gaussians are right, or are each other's."""
    data = made_up(tiny_clip, [3, 3, 3, 3])
    texts, shots = tiny_clip.encode_names(data.template, data.classes.base).cpu(), data.shots.features.cpu()
    borrowed = []

    def stand_in(views, new_texts):
        playing = (new_texts @ texts.T).argmax(dim=1)
        borrowed.append((playing.tolist(), ((views[0] @ shots.T).argmax(dim=1) // 3).unique().tolist()))
        return Dense(shots[3 * ((playing + shift) % 4)], torch.zeros(2))

    monkeypatch.setattr(gda, "new_discriminant", stand_in)
    assert fit("GDA", data, alphas=[0, 100]).new_alpha == 100 * helps
    assert borrowed == [([0, 2], [1, 3]), ([1, 3], [0, 2])]


def test_leaving_a_shot_out_is_fitting_without_it(tiny_clip):
    data = made_up(tiny_clip, [5, 5, 3], spread=0.5)
    (features, labels), base = (data.shots.features, data.shots.labels), Classes(data.classes.base)
    options = {"alphas": [2.0], "betas": [3.0]}
    expected = 0.0
    for row in range(len(labels)):
        rest = torch.arange(len(labels)) != row
        model = fit("TipAdapter", dataclasses.replace(data, shots=Shots(features[rest], labels[rest])), **options)
        expected -= float(predict(model, data, features[row, None], base).log_probs[0, labels[row]])
    as_base, _ = tip_adapter.leave_one_out(data, features.cpu(), tip_adapter.TipAdapter.Options(**options))
    assert float(as_base[0, 1]) == pytest.approx(expected, rel=1e-4)


def test_tip_adapter_leaves_room_for_new_classes(eurosat):
    data, test = eurosat
    model, labels = fit("TipAdapter", data), torch.tensor(RUN["test_labels"])

    def new_images_right(model):
        return int((predict(model, data, test).log_probs.argmax(dim=1).cpu() == labels)[labels >= 5].sum())

    assert new_images_right(model) > new_images_right(dataclasses.replace(model, open=model.closed))


def test_gda_takes_the_group_from_zero_shot(eurosat):
    data, test = eurosat
    ours, zero_shot = (predict(fit(name, data), data, test).log_probs.argmax(dim=1) for name in ("GDA", "ZeroshotCLIP"))
    assert (ours < 5).equal(zero_shot < 5)
    assert not ours.equal(zero_shot)


@pytest.mark.parametrize("name", ["KgCoOp", "GMoP"])
def test_a_step_runs_the_same_kernels_whatever_the_batch(tiny_clip, monkeypatch, name):
    """A CUDA graph needs that."""
    data, traces = made_up(tiny_clip, [3, 3, 3]), []

    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            traces[-1].append((function.__name__.split(".")[0], getattr(result, "shape", None)))
            return result

    def check(step):
        for rows in torch.tensor([[0, 1, 2], [0, 1, 2], [0, 4, 8]]):
            batch = Batch(data.shots.features[rows], data.shots.labels[rows], rows)
            traces.append([])
            with Trace():
                step(batch)

    before_training(monkeypatch, check)
    fit(name, data)
    assert traces[1] == traces[2]
    assert not {"_local_scalar_dense", "nonzero", "lift_fresh"} & {kernel for kernel, _ in traces[1]}


def test_crops_need_images(train, tiny_clip, tmp_path):
    train("GDA", "run", "TRAINER.GDA.VIEWS", 2)
    first, second = Model.load(tmp_path / "run").method.views
    assert not first.equal(second)
    assert result_in(tmp_path / "run")["settings"]["TRAINER.GDA.VIEWS"] == 2
    with pytest.raises(DecoopError, match="VIEWS to 0"):
        fit("TipAdapter", made_up(tiny_clip, [2, 2]), views=2)


def test_kgcoop_has_its_authors_template_for_dtd():
    def template(**keys):
        return Config({"TRAINER.NAME": "KgCoOp", "DATASET.NAME": "dtd", **keys}).DATASET.TEMPLATE

    assert template() == "a photo of a {}, a type of texture."
    assert template(**{"DATASET.TEMPLATE": "{} texture."}) == "{} texture."
