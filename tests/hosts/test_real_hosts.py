"""The plugin in real checkouts, with the real ViT-B/32 on 200 EuroSAT test images. See docs/guide/dassl.md."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import PROJECT, predictions_in, result_in

VARIABLES = ("DECOOP_TEST_HOST_PYTHON", "DECOOP_TEST_COOP", "DECOOP_TEST_PROMPTSRC", "DECOOP_TEST_DATA")
HOST_PYTHON, COOP, PROMPTSRC, DATA = (os.environ.get(name) for name in VARIABLES)
pytestmark = pytest.mark.skipif(not all(map(os.environ.get, VARIABLES)), reason=f"set {', '.join(VARIABLES)}")

SHOTS = 4
SMALL = ["DATASET.NUM_SHOTS", SHOTS, "OPTIM.MAX_EPOCH", 2, "DATALOADER.NUM_WORKERS", 0]
RECIPES = {
    "CoOp": "CoOp/vit_b32_ep50.yaml",
    "CoCoOp": "CoCoOp/vit_b16_c4_ep10_batch1_ctxv1.yaml",
    "MaPLe": "MaPLe/vit_b16_c2_ep5_batch4_2ctx.yaml",
    "PromptSRC": "PromptSRC/vit_b16_c2_ep20_batch4_4+4ctx.yaml",
    "IVLP": "IVLP/vit_b16_c2_ep20_batch4_4+4ctx.yaml",  # unlike those two, it trains on a CPU in fp32
}


def run(*command, cwd=None, fails=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert bool(done.returncode) == bool(fails) and (fails or "") in done.stderr, (
        done.stdout[-1500:] + done.stderr[-3000:]
    )
    return done.stdout


def accuracy_in(output):
    return float(re.findall(r"\* accuracy: ([\d.]+)%", output)[-1])


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """EuroSAT with exactly SHOTS training images a class, so that every sampler gives the same shots."""
    work, source = tmp_path_factory.mktemp("hosts"), Path(DATA).resolve() / "eurosat"
    (work / "eurosat").mkdir()
    (work / "eurosat/2750").symlink_to(source / "2750")
    split = json.loads((source / "split_zhou_EuroSAT.json").read_text())
    small = {
        part: [row for label in range(10) for row in [row for row in split[part] if row[1] == label][:count]]
        for part, count in (("train", SHOTS), ("val", 4), ("test", 20))
    }
    (work / "eurosat/split_zhou_EuroSAT.json").write_text(json.dumps(small))
    return work


@pytest.fixture(scope="module")
def host(work):
    def in_host(checkout, trainer, output, *words, recipe=None, flags=(), **expected):
        common = ["--root", work, "--seed", 1, "--backbone", "ViT-B/32", "--output-dir", work / output]
        common += ["--trainer", trainer, "--dataset-config-file", "configs/datasets/eurosat.yaml", *flags]
        if recipe:
            common += ["--config-file", f"configs/trainers/{RECIPES[recipe]}", f"TRAINER.{recipe.upper()}.PREC", "fp32"]
        return run(HOST_PYTHON, "-m", "decoop", "dassl", "train.py", *common, *SMALL, *words, cwd=checkout, **expected)

    return in_host


@pytest.fixture(scope="module", params=["CoOp", "CoCoOp"])
def trained(request, host, work):
    """The host's own base run, its accuracy there and on the new classes, and OPT's run of it."""
    name = request.param
    base = host(COOP, name, f"{name}/base", "DATASET.SUBSAMPLE_CLASSES", "base", recipe=name)
    load = ["--eval-only", "--model-dir", work / name / "base", "--load-epoch", 2]
    new = host(COOP, name, f"{name}/new", "DATASET.SUBSAMPLE_CLASSES", "new", recipe=name, flags=load)
    host(COOP, "OPT", f"{name}/opt", "TRAINER.OPT.TUNED", name, recipe=name, flags=load)
    return name, load, {"base": accuracy_in(base), "new": accuracy_in(new)}


@pytest.mark.parametrize("checkout", ["CoOp", "PromptSRC"])
def test_decoop_gives_the_same_metrics_as_alone(host, work, checkout):
    folder, short = {"CoOp": COOP, "PromptSRC": PROMPTSRC}[checkout], ["TRAINER.DECOOP.DETECTOR_EPOCHS", 2]
    flags = ["--trainer", "DeCoOp", "--dataset", "eurosat", "--root", work, "--backbone", "ViT-B/32"]
    run(sys.executable, PROJECT / "train.py", *flags, "--output-dir", work / "alone", *SMALL, *short)
    host(folder, "DeCoOp", f"in{checkout}/seed1", *short)
    alone, hosted = result_in(work / "alone"), result_in(work / f"in{checkout}/seed1")
    print(f"\nDeCoOp alone: {alone['metrics']}\nDeCoOp in {checkout}: {hosted['metrics']}")
    assert (hosted["settings"], sorted(hosted["shots"]["images"])) == (
        alone["settings"],
        sorted(alone["shots"]["images"]),
    )
    assert hosted["metrics"] == pytest.approx(alone["metrics"], abs=1e-3)
    parsed = run(HOST_PYTHON, "parse_test_res.py", work / f"in{checkout}", cwd=folder)
    assert f"* accuracy: {alone['metrics']['accuracy']:.2f}% +- 0.00%" in parsed


def test_a_hosts_recipe_is_applied_and_its_departures_are_logged(host, work):
    host(
        COOP,
        "DeCoOp",
        "recipe",
        "TRAINER.DECOOP.DETECTOR_EPOCHS",
        1,
        flags=["--config-file", f"configs/trainers/{RECIPES['CoOp']}"],
    )
    assert "OPTIM.MOMENTUM 0.9 (default: 0.0)" in (work / "recipe/log.txt").read_text()


def test_opt_equals_the_hosts_own_base_and_new_runs(trained, work):
    name, _, printed = trained
    metrics = result_in(work / name / "opt")["metrics"]
    print(f"\n{name}: the host prints {printed}; OPT gives {metrics}")
    assert {group: metrics[group] for group in printed} == pytest.approx(printed, abs=0.05)  # it prints one decimal


def test_a_hosts_checkpoint_gives_the_same_predictions_without_dassl(trained, work):
    name, load, _ = trained
    without_dassl = "import sys; sys.modules['dassl'] = None; from decoop.cli.main import main; sys.exit(main())"
    flags = ["--trainer", "OPT", "--dataset", "eurosat", "--root", work, "--output-dir", work / name / "ours"]
    run(sys.executable, "-c", without_dassl, "train", *flags, *load)
    theirs, ours = (predictions_in(work / name / folder) for folder in ("opt", "ours"))
    gap = np.abs(ours["probability"] - theirs["probability"]).max()
    agreeing = (ours["predicted"] == theirs["predicted"]).sum()
    print(f"\n{name} without Dassl: {agreeing} of 200 agree, probabilities within {gap:.1e}")
    np.testing.assert_array_equal(ours["predicted"], theirs["predicted"])
    assert gap < 1e-3


@pytest.mark.parametrize("trained", ["CoOp"], indirect=True)
def test_the_evaluator_and_training_under_opt(trained, host, work):
    name, load, _ = trained
    expected = result_in(work / name / "opt")["metrics"]
    output = host(COOP, name, "evaluator", "TEST.EVALUATOR", "OPT", recipe=name, flags=load)
    assert all(f"* {key}: {expected[key]:.2f}%" in output for key in ("accuracy", "base", "new", "h"))
    host(COOP, name, "refused", "TEST.EVALUATOR", "OPT", recipe=name, fails="trains on every class")
    host(
        COOP, "OPT", "csc", "TRAINER.OPT.TUNED", name, "TRAINER.COOP.CSC", True, recipe=name, fails="CSC must be False"
    )
    host(COOP, "OPT", "trained", "TRAINER.OPT.TUNED", name, recipe=name)
    assert result_in(work / "trained")["metrics"] == pytest.approx(expected, abs=1e-3)


def test_dept_wraps_a_deep_prompt_trainer(host, work):
    host(PROMPTSRC, "DePt", "deep/dept", "TRAINER.DEPT.TUNED", "IVLP", recipe="IVLP")
    load = ["--eval-only", "--model-dir", work / "deep/dept"]
    host(PROMPTSRC, "OPT", "deep/opt", "TRAINER.OPT.TUNED", "IVLP", recipe="IVLP", flags=load)
    flags = ["--dataset", "eurosat", "--root", work, "--backbone", "ViT-B/32", "DATASET.NUM_SHOTS", SHOTS]
    run(sys.executable, PROJECT / "train.py", "--trainer", "CLIP", "--output-dir", work / "deep/clip", *flags)
    dept, tuned, clip = (predictions_in(work / "deep" / name) for name in ("dept", "opt", "clip"))
    assert (tuned["predicted"] != clip["predicted"]).any()
    np.testing.assert_array_equal(
        dept["predicted"], np.where(clip["predicted"] < 5, tuned["predicted"], clip["predicted"])
    )
    table = run(sys.executable, "-m", "decoop", "report", work / "deep")
    print(f"\n{table}")
    assert table.count("Results:") == 1
    assert "DePt (host's IVLP)" in table


@pytest.mark.parametrize(("name", "key"), [("MaPLe", "PROMPT_DEPTH"), ("PromptSRC", "PROMPT_DEPTH_TEXT")])
def test_a_name_that_both_have_is_the_checkouts(host, name, key):
    """A depth of 0 reaches the checkout's own assertion, where ours would be refused as a key's value."""
    keys = ["TRAINER.OPT.TUNED", name, f"TRAINER.{name.upper()}.{key}", 0]
    host(PROMPTSRC, "OPT", f"theirs/{name}", *keys, recipe=name, fails="should be >=")


def test_our_maple_takes_the_checkouts_config(host, work):
    host(PROMPTSRC, "OpenWorldMaPLe", "maple", "TRAINER.MAPLE.PROMPT_DEPTH", 3, recipe="MaPLe")
    result = result_in(work / "maple")
    assert result["method"] == "MaPLe"
    assert (result["settings"]["TRAINER.MAPLE.PROMPT_DEPTH"], result["settings"]["OPTIM.LR"]) == (3, 0.0035)
