"""Every trainer end to end, and what may and may not reach its training."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from shallow import SHALLOW

from decoop.methods import BUILT_IN
from decoop.model.model import Model
from decoop.training.prompts import Prompts
from support import NAMES, edit_split, predictions_in, result_in, write_coop_checkpoint, write_eurosat, write_picture

FITTING = [name for name in BUILT_IN if name not in ("OPT", *SHALLOW)]  # tests/methods/test_towers.py has those


def tensors_in(run):
    tensors = safetensors.torch.load_file(f"{run}/model.safetensors")
    return {key: value.tolist() for key, value in tensors.items() if key.startswith("model.method")}


def assert_same_predictions(first, second, atol=0.0):
    first, second = predictions_in(Path(first)), predictions_in(Path(second))
    np.testing.assert_array_equal(first["predicted"], second["predicted"])
    np.testing.assert_allclose(first["base_score"], second["base_score"], atol=atol, rtol=0)


@pytest.mark.parametrize("trainer", FITTING)
def test_train_then_score_again(train, trainer, tmp_path):
    done = train(trainer, "run")
    result = result_in(tmp_path / "run")
    assert (result["method"], result["protocol"], result["test_images"]) == (trainer, "OPT", 24)
    predictions = predictions_in(tmp_path / "run")
    accuracy = 100 * (predictions["predicted"] == predictions["labels"]).mean()
    assert result["metrics"]["accuracy"] == pytest.approx(accuracy)
    log = (tmp_path / "run/log.txt").read_text()
    assert f"Finish training\nFinished training\n=> result\n* accuracy: {accuracy:.2f}%" in log
    assert log == done.out

    train(trainer, "again", "--eval-only", "--model-dir", "run")
    train("OPT", "scored", "--model-dir", "run")
    assert_same_predictions("run", "again")
    assert_same_predictions("run", "scored")
    again = result_in(tmp_path / "again")
    assert (again["settings"], again["shots"]) == (result["settings"], result["shots"])
    assert "finished already" in train(trainer, "run").out


@pytest.mark.parametrize("trainer", ["DeCoOp", "CoOp", "CoCoOp", "SoftDePt", "KgCoOp", "GMoP", "TipAdapter", "GDA"])
def test_nothing_of_the_new_classes_or_the_test_set_reaches_training(train, root, trainer):
    train(trainer, "before")
    write_eurosat(root, [*NAMES[:3], "tractor", "violin", "a long name for a lighthouse"])
    edit_split(
        root, lambda split: split.update(test=[[path, 5, split["train"][-1][2]] for path, _, _ in split["test"]])
    )
    for path in root.glob("eurosat/2750/c[345]/*"):
        write_picture(path, 0, 99)
    train(trainer, "after")
    assert tensors_in("before") == tensors_in("after") != {}


def test_ship_alone_trains_on_the_new_names(train, root):
    train("SHIP", "before")
    write_eurosat(root, [*NAMES[:5], "tractor"])
    train("SHIP", "after")
    assert tensors_in("before") != tensors_in("after")


@pytest.mark.parametrize("trainer", ["CoOp", "CoCoOp", "DeCoOp"])  # SHIP draws a new loss at each step
def test_training_lowers_the_loss(train, trainer):
    out = train(trainer, "run", "OPTIM.MAX_EPOCH", 10, "OPTIM.LR", 0.0005).out
    losses = [float(line.split()[-1]) for line in out.splitlines() if "/10, loss" in line]
    assert losses[-1] < losses[0]


def test_dept_from_a_finished_run_is_dept_trained_afresh(train, tmp_path):
    train("CoOp", "coop")
    train("DePt", "fresh")
    train("DePt", "loaded", "--model-dir", "coop")
    train("DePt", "summed", "--model-dir", "loaded", "TRAINER.DEPT.DETECTOR", "sum")
    assert_same_predictions("fresh", "loaded")
    fresh, loaded, summed = (result_in(tmp_path / run) for run in ("fresh", "loaded", "summed"))
    assert (fresh["settings"], fresh["theorem"]) == (loaded["settings"], loaded["theorem"])
    assert summed["method"] == "DePt (sum)"
    assert Model.load(tmp_path / "summed").method.detector == "sum"


def test_dept_wraps_another_trainer(train, tmp_path):
    train("DePt", "run", "TRAINER.DEPT.TUNED", "CoCoOp")
    result = result_in(tmp_path / "run")
    assert (result["method"], result["settings"]["DATALOADER.TRAIN_X.BATCH_SIZE"]) == ("DePt (CoCoOp)", 1)
    train("DePt", "other", "--model-dir", "run", "TRAINER.DEPT.TUNED", "SHIP", fails="holds a model of CoCoOp")


@pytest.mark.parametrize("trainer", ["CoOp", "DeCoOp", "DePt", "SoftDePt"])
@pytest.mark.parametrize("group", ["base", "new"])
def test_one_group_alone(train, tmp_path, trainer, group):
    train(trainer, "all")
    train(trainer, "part", "--eval-only", "--model-dir", "all", "DATASET.SUBSAMPLE_CLASSES", group)
    part = result_in(tmp_path / "part")
    assert (part["protocol"], part["test_images"], "h" in part["metrics"]) == (group, 12, False)
    assert predictions_in(tmp_path / "part")["classnames"].tolist() == (NAMES[:3] if group == "base" else NAMES[3:])
    if trainer == "CoOp":
        assert part["metrics"]["accuracy"] == result_in(tmp_path / "all")["metrics"][group]


@pytest.mark.parametrize(
    ("keys", "base", "protocol"),
    [
        (["DATASET.BASE_CLASSES", "['Grey Heron', 1]"], [1, 4], "OPT"),
        (["DATASET.BASE_FRACTION", 0.6], [0, 1, 2, 3], "OPT"),
        (["DATASET.BASE_FRACTION", 1], [0, 1, 2, 3, 4, 5], "closed-world"),
        (["DATASET.BASE_SEED", 0], [0, 3, 5], "OPT"),
    ],
)
def test_choosing_the_base_classes(train, tmp_path, keys, base, protocol):
    train("DeCoOp", "run", *keys)
    train("OPT", "scored", "--model-dir", "run")
    for run in ("run", "scored"):
        result = result_in(tmp_path / run)
        assert (result["base_labels"], result["protocol"]) == (base, protocol)
        assert {int(image.split("/")[-2][1:]) for image in result["shots"]["images"]} == set(base)
    assert_same_predictions("run", "scored")


def test_base_ratio(train, tmp_path):
    train("CLIP", "run", "DATASET.BASE_RATIO", 0.25)
    assert predictions_in(tmp_path / "run")["is_base"].tolist() == 4 * [True] + 12 * [False]


@pytest.mark.parametrize("trainer", ["DeCoOp", "SoftDePt"])
def test_on_another_dataset_base_is_what_the_model_has_seen(train, decoop, tmp_path, trainer):
    train(trainer, "run")
    for label, name in enumerate(["Blue_Jay", "tractor", "violin"]):
        for number in range(3):
            write_picture(tmp_path / "own" / name / f"{number}.png", label, 50 + number)
    flags = ["train", "--trainer", "OPT", "--model-dir", "run", "--dataset", "folder", "--root", "own"]
    decoop(*flags, "--output-dir", "some")
    shutil.rmtree(tmp_path / "own/Blue_Jay")
    decoop(*flags, "--output-dir", "none")
    some, none = result_in(tmp_path / "some"), result_in(tmp_path / "none")
    assert (some["protocol"], some["settings"]["TRAINED_ON"], some["base_labels"]) == ("cross-dataset", "eurosat", [0])
    assert (none["base_labels"], "base" in none["metrics"]) == ([], False)


def test_a_coop_checkpoint_is_scored_with_its_own_classes_and_position(train, tiny_clip, tmp_path):
    context = torch.randn(4, 32, generator=torch.Generator().manual_seed(0)).half().float()
    log = "DATASET:\n  NAME: EuroSAT\n  NUM_SHOTS: 8\nSEED: 3\n"
    log += "TRAINER:\n  COOP:\n    CLASS_TOKEN_POSITION: middle\n    CTX_INIT: "
    write_coop_checkpoint(tmp_path / "host", tiny_clip, context, [NAMES[4], NAMES[0]], log=log)
    train("OPT", "run", "--model-dir", "host", "--load-epoch", 2)
    result, model = result_in(tmp_path / "run"), Model.load(tmp_path / "run")
    assert (result["base_labels"], result["seed"], result["settings"]["DATASET.NUM_SHOTS"]) == ([4, 0], 3, 8)
    assert result["settings"]["CHECKPOINT"] == "model.pth.tar-2"
    assert "OPTIM.LR" not in result["settings"]  # the log does not say
    expected = Prompts(tiny_clip, NAMES, 4, "middle")(context[None].to(tiny_clip.device))
    assert model.method.prompts(tiny_clip, tuple(NAMES))(model.method.context.to(tiny_clip.device)).equal(expected)
    train("OPT", "x", "--model-dir", "host", "--load-epoch", 7, fails="No checkpoint of epoch 7")
    train("OPT", "x", "--model-dir", "host", "TRAINER.COOP.CLASS_TOKEN_POSITION", "end", fails="trained with 'middle'")


class Mischief:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_checkpoints_that_are_refused(train, tiny_clip, other_tiny, tmp_path):
    write_coop_checkpoint(tmp_path / "csc", tiny_clip, torch.zeros(3, 4, 32), NAMES[:3])
    train("OPT", "x", "--model-dir", "csc", fails="CSC")
    write_coop_checkpoint(tmp_path / "deep", tiny_clip, torch.zeros(4, 32), NAMES[:3], proj=torch.zeros(1))
    train("OPT", "x", "--model-dir", "deep", fails="decoop dassl")
    write_coop_checkpoint(tmp_path / "good", tiny_clip, torch.zeros(4, 32), NAMES[:3])
    train("OPT", "x", "--model-dir", "good", "--backbone", other_tiny, fails="was not trained on")
    torch.save({"state_dict": Mischief()}, tmp_path / "good/prompt_learner/model.pth.tar-2")
    train("OPT", "x", "--model-dir", "good", fails="cannot be loaded safely")
    assert not (tmp_path / "ran").exists()


def test_the_detectors_get_their_own_margin_and_rate(train):
    def detectors(margin, rate, other_rate=0.002):
        run = f"run{margin}_{rate}_{other_rate}"
        keys = {"DETECTOR_EPOCHS": 1, "MARGIN": margin, "DETECTOR_LR": rate}  # one step
        words = [word for key, value in keys.items() for word in (f"TRAINER.DECOOP.{key}", value)]
        train("DeCoOp", run, *words, "OPTIM.LR", other_rate)
        return torch.tensor(tensors_in(run)["model.method.detectors"])

    once, twice, thrice = (detectors(9, rate) for rate in (0.001, 0.002, 0.003))
    assert (twice - once).norm() > 0
    torch.testing.assert_close(thrice - twice, twice - once)
    assert detectors(9, 0.001, other_rate=0.1).equal(once)
    assert not detectors(0, 0.001).equal(once)
