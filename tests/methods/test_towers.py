"""The methods that train through the towers, end to end on the tiny CLIP."""

import ast
import inspect
import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from shallow import SHALLOW, SHALLOW_OPTIONS
from torch.utils._python_dispatch import TorchDispatchMode

from decoop import api
from decoop.api import Classes, OpenWorldClassifier, Shots, TrainingData, tensors_in
from decoop.config.config import Config
from decoop.config.registry import method_class
from decoop.datasets import DATASETS
from decoop.methods.clip_lora import CLIPLoRA
from decoop.methods.skip_tuning import SkipTuning, order_by_class
from decoop.training import gradients, loop
from decoop.training.method import scorer_of, with_tunings
from support import NAMES, picture, predictions_in, result_in, tiny_siglip

each_method = pytest.mark.parametrize("trainer", SHALLOW)


def fit(clip, trainer, monitor=None, **keys):
    """On four shots of each of three classes."""
    cfg = Config({"TRAINER.NAME": trainer, **SHALLOW_OPTIONS[trainer], **keys})
    labels = torch.arange(12, device=clip.device) % 3
    images = [picture(label, number) for number, label in enumerate(labels.tolist())]
    shots = Shots(torch.zeros(12, clip.dim, device=clip.device), labels, images)
    recipe = replace(cfg.method.recipe, epochs=cfg.OPTIM.MAX_EPOCH, batch_size=4)
    data = TrainingData(clip, Classes(tuple(NAMES[:3])), shots, recipe=recipe, monitor=monitor or loop.Monitor())
    return cfg.method.fit(data, cfg.options())


class Keeping(loop.Monitor):
    """Keeps a copy of the state after each step, and resumes from `start`."""

    def __init__(self, start=None):
        self.start, self.states = start, []

    def restore(self, stage):
        return self.start

    def steps(self, stage, steps, snapshot):
        for step in steps:
            yield step
            self.states.append({name: tensor.clone() for name, tensor in snapshot(step + 1).items()})


@each_method
def test_a_run_is_scored_again_and_wrapped(train, tmp_path, trainer):
    train(trainer, "run", *SHALLOW[trainer])
    assert result_in(tmp_path / "run")["method"] == trainer.replace("pp", "++")
    train("OPT", "again", "--model-dir", "run")
    train("DePt", "dept", "TRAINER.DEPT.TUNED", trainer, *SHALLOW[trainer])
    train("CLIP", "clip")
    run, again, dept, clip = (predictions_in(tmp_path / name) for name in ("run", "again", "dept", "clip"))
    np.testing.assert_array_equal(run["probability"], again["probability"])
    assert (run["probability"] != clip["probability"]).any()
    expected = np.where(clip["predicted"] < 3, run["probability"], clip["probability"])
    np.testing.assert_allclose(dept["probability"], expected, atol=1e-3)
    for group in ("base", "new"):  # as the authors test
        train(trainer, group, "--eval-only", "--model-dir", "run", "DATASET.SUBSAMPLE_CLASSES", group)
        assert result_in(tmp_path / group)["metrics"]["accuracy"] == result_in(tmp_path / "run")["metrics"][group]


@each_method
def test_a_classifier_answers_as_before_once_it_is_loaded(tiny, photos, trainer):
    paths = sorted(photos.glob("*/*"))
    fitted = OpenWorldClassifier(NAMES[3:], backbone=tiny, trainer=trainer, options=SHALLOW_OPTIONS[trainer])
    fitted.fit(paths, [path.parent.name for path in paths]).save("model.safetensors")
    loaded = OpenWorldClassifier.load("model.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(paths), fitted.predict_proba(paths))
    assert loaded.predict_proba(paths).shape == (len(paths), len(NAMES))


@each_method
def test_a_resumed_fit_ends_as_an_unbroken_one(tiny_clip, trainer):
    whole = fit(tiny_clip, trainer, monitor := Keeping())
    resumed = fit(tiny_clip, trainer, second := Keeping(start=monitor.states[3]))  # within the second epoch
    assert len(second.states) == 5
    torch.testing.assert_close(tensors_in(resumed), tensors_in(whole), atol=0, rtol=0)


class RulesOfRecording(TorchDispatchMode):
    """Refuses what a CUDA graph cannot replay: reading a value, a shape that depends on one, and data from Python."""

    def __init__(self):
        super().__init__()
        self.draws = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if operator is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on values
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        assert not reads and operator is not torch.ops.aten.lift_fresh.default, operator
        self.draws += torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in str(operator)
        return operator(*args, **(kwargs or {}))


@pytest.mark.skipif(torch.cuda.is_available(), reason="test_towers_gpu.py records the steps")
@each_method
def test_a_step_keeps_the_rules_of_recording(tiny_clip, monkeypatch, trainer):
    rules, stages, train = RulesOfRecording(), [], loop.Stage.train

    def computed(*arguments):
        step = gradients.computed(*arguments)

        def checked(batch):
            step(batch)  # as before a recording
            with rules:
                return step(batch)

        return checked

    monkeypatch.setattr(loop, "computed", computed)
    monkeypatch.setattr(loop.Stage, "train", lambda stage, monitor: stages.append(stage) or train(stage, monitor))
    fit(tiny_clip, trainer, **{"OPTIM.MAX_EPOCH": 1})
    assert [stage.replayable for stage in stages] == [True]
    assert bool(rules.draws) == (trainer == "CLIPLoRA")  # its dropout is drawn on the device


@pytest.mark.parametrize(
    ("trainer", "key", "value", "message"),
    [
        ("MaPLe", "PROMPT_DEPTH", 3, "PROMPT_DEPTH reaches block 3"),
        ("MaPLe", "N_CTX", 5, "which is 4 tokens"),
        ("PromptSRC", "PROMPT_DEPTH_TEXT", 3, "PROMPT_DEPTH_TEXT reaches block 3, but the text tower"),
        ("PromptSRC", "PROMPT_DEPTH_VISION", 3, "PROMPT_DEPTH_VISION reaches block 3, but the image tower"),
        ("MMA", "ADAPTER_END", 3, "ADAPTER_END reaches block 3"),
        ("MMA", "ADAPTER_END", 1, "ADAPTER_START is 2, after ADAPTER_END"),
        ("MMRLpp", "REP_LAYERS", "[3, 1]", "REP_LAYERS reaches block 3"),
        ("SkipTuning", "START_LAYER", 2, "START_LAYER reaches block 3"),
    ],
)
def test_options_that_do_not_fit_are_refused(train, trainer, key, value, message):
    keys = SHALLOW_OPTIONS[trainer] | {f"TRAINER.{trainer.upper()}.{key}": value}
    train(trainer, "run", *(word for pair in keys.items() for word in pair), fails=message)


@each_method
def test_siglip_and_a_single_class_are_refused(tiny_clip, trainer):
    options = Config({"TRAINER.NAME": trainer, **SHALLOW_OPTIONS[trainer]}).options()
    with pytest.raises(api.DecoopError, match="cannot use tiny SigLIP"):
        options.check(TrainingData(tiny_siglip(), Classes(tuple(NAMES))))
    with pytest.raises(api.DecoopError, match="at least two classes"):
        options.check(TrainingData(tiny_clip, Classes(tuple(NAMES[:1]))))


@pytest.mark.parametrize("trainer", [*SHALLOW, "LinearProbe"])
def test_a_method_uses_public_names_alone_and_knows_real_datasets(trainer):
    method = method_class(trainer)
    nodes = ast.walk(ast.parse(inspect.getsource(sys.modules[method.__module__])))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("decoop")]
    assert {name.name for node in imports for name in node.names} <= set(api.__all__)
    assert method.dataset_defaults.keys() <= DATASETS.keys()
    for dataset, defaults in method.dataset_defaults.items():
        own, plain = (Config({"TRAINER.NAME": trainer, "DATASET.NAME": name}).settings() for name in (dataset, "demo"))
        assert {own[key] for key in own if own[key] != plain[key]} >= set(defaults.values())


def test_promptsrc_ends_with_the_gaussian_mean_of_its_epochs(tiny_clip):
    model = fit(tiny_clip, "PromptSRC", monitor := Keeping())
    weights = [math.exp(-0.5), 1, math.exp(-0.5)]
    ends = [state["parameter.1"] for state in monitor.states[2::3]]
    expected = sum(weight * tokens for weight, tokens in zip(weights, ends, strict=True)) / sum(weights)
    torch.testing.assert_close(model.image_tokens, expected)
    assert not model.image_tokens.allclose(ends[-1])


def test_mmrls_first_feature_picks_the_group(tiny_clip):
    model = fit(tiny_clip, "MMRLpp")
    texts = model.name_features(with_tunings(model, tiny_clip), "", NAMES)
    features = torch.stack([texts[[4, 1]], texts[[0, 5]]], dim=1)  # the second feature points to the other group
    log_probs = scorer_of(model, tiny_clip, Classes(tuple(NAMES[:3]), tuple(NAMES[3:])))(features).log_probs
    assert (log_probs.argmax(dim=1) < 3).tolist() == [False, True]
    first, second = (100 * features @ texts.T).unbind(1)
    for ours, theirs in ((log_probs[:, :3], (0.7 * first + 0.3 * second)[:, :3]), (log_probs[:, 3:], first[:, 3:])):
        torch.testing.assert_close(ours.log_softmax(dim=1), theirs.log_softmax(dim=1), atol=1e-3, rtol=0)


def test_clip_lora_takes_its_steps_for_each_shot(tiny_clip):
    fit(tiny_clip, "CLIPLoRA", monitor := Keeping(), **{"OPTIM.MAX_EPOCH": 100, "TRAINER.CLIPLORA.N_ITERS": 3})
    assert len(monitor.states) == 3 * 4


def test_clip_loras_dropout_differs_between_queries_and_keys_and_ends_with_training():
    identity = {"text": torch.eye(8).expand(1, 3, 8, 8)}
    model, x = CLIPLoRA(identity, identity, 1.0, 0.25), torch.ones(1000, 8)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        query, key, _ = model.linear_term("text", 0, "qkv", x).chunk(3, dim=1)
    assert query.unique().tolist() == pytest.approx([0, 4 / 3])
    assert ((query == 0) & (key == 0)).float().mean() == pytest.approx(0.25**2, abs=0.01)
    with torch.no_grad():
        assert model.linear_term("text", 0, "qkv", x).equal(x.repeat(1, 3))


def test_clip_loras_gradient_is_the_same_when_the_text_tower_recomputes(tiny_clip, monkeypatch):
    kept = fit(tiny_clip, "CLIPLoRA")
    monkeypatch.setattr("decoop.backbone.towers.text.CPU_KEPT_ROWS", 0)
    torch.testing.assert_close(tensors_in(fit(tiny_clip, "CLIPLoRA")), tensors_in(kept), atol=1e-6, rtol=0)


def test_skip_tunings_batches_hold_one_class_until_only_leftovers_remain():
    labels = torch.tensor([0] * 9 + [1] * 4 + [2] * 3)[torch.randperm(16, generator=torch.Generator().manual_seed(0))]
    order = order_by_class(labels, 4, torch.Generator().manual_seed(0))
    assert order.sort().values.tolist() == list(range(16))
    batches = [sorted(batch.tolist()) for batch in labels[order].split(4)]
    assert (sorted(batches[:3]), batches[3]) == ([[0] * 4, [0] * 4, [1] * 4], [0, 2, 2, 2])
    assert sorted(order_by_class(torch.arange(3), 4, torch.Generator()).tolist()) == [0, 1, 2]


@pytest.mark.parametrize(
    ("classes", "ratio", "certain", "most"), [(2, 0.5, 2, 2), (5, 0.5, 4, 4), (500, 0.5, 51, 95), (500, 1, 500, 500)]
)
def test_skip_tuning_keeps_the_top_ranks_and_a_few_more(classes, ratio, certain, most):
    kept = SkipTuning.Options(top_ratio=ratio).kept_ranks(classes, torch.Generator().manual_seed(0))
    assert kept[:certain].all()
    assert kept.sum() <= most
