"""Faults that Dassl-based checkouts have, and we must not. (Memory at 1,000 classes is in the benchmarks.)"""

import shutil

import pytest
import safetensors.torch
from filelock import FileLock

from decoop.runs import checkpoints
from support import NAMES, SHORT, edit_split, predictions_in, result_in, write_eurosat


@pytest.fixture
def kill_after(monkeypatch):
    """Stops training once, after that many steps, with a checkpoint after every step."""
    monkeypatch.setattr(checkpoints, "SECONDS_PER_CHECKPOINT", 0)
    steps_of, left = checkpoints.Checkpoints.steps, [float("inf")]

    def mortal(*arguments):
        for step in steps_of(*arguments):
            left[0] -= 1
            if left[0] == -1:
                raise KeyboardInterrupt
            yield step

    monkeypatch.setattr(checkpoints.Checkpoints, "steps", mortal)
    return lambda steps: left.__setitem__(0, steps)


def model_bytes(run):
    return safetensors.torch.save(safetensors.torch.load_file(f"{run}/model.safetensors"))


def test_a_killed_sweep_is_finished_and_until_then_its_seed_is_named(decoop, root, tiny, kill_after):
    sweep = ["sweep", "--trainers", "CoOp", "--datasets", "eurosat", "--shots", 4, "--seeds", 1, 2, "--root", root]
    sweep += ["--backbone", tiny, "--set", *SHORT["CoOp"]]
    kill_after(4)
    decoop(*sweep, status=130)
    report = decoop("report", "output").out
    assert "| CoOp     | eurosat   | 1 " in report
    assert "Missing seeds of CoOp on eurosat: 2." in report
    done = decoop(*sweep)
    assert done.err.count("finished already") == 1
    assert "| CoOp     | eurosat   | 2 " in done.out
    assert "Missing" not in done.out


@pytest.mark.parametrize(
    ("trainer", "steps", "keys"),
    [
        ("DeCoOp", 4, []),
        ("DeCoOp", 13, []),
        ("CoCoOp", 4, []),
        ("SHIP", 2, []),
        ("SHIP", 10, []),
        (
            "CoOp",
            4,
            [
                "OPTIM.MOMENTUM",
                0.9,
                "OPTIM.WARMUP_EPOCH",
                1,
                "INPUT.TRANSFORMS",
                "['random_resized_crop', 'normalize']",
            ],
        ),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(train, kill_after, tmp_path, trainer, steps, keys):
    keys = ["DATALOADER.TRAIN_X.BATCH_SIZE", 4, *keys]
    train(trainer, "whole", *keys)
    kill_after(steps)
    train(trainer, "broken", *keys, status=130)
    assert not (tmp_path / "broken/result.json").exists()
    assert "Resuming" in train(trainer, "elsewhere", "--resume", "broken", *keys).out
    assert "Resuming" in train(trainer, "broken", *keys).out
    assert model_bytes("whole") == model_bytes("broken") == model_bytes("elsewhere")
    assert not (tmp_path / "broken/checkpoints").exists()


def test_a_changed_split_gives_fresh_shots_which_are_recorded(train, root, tmp_path):
    before = sorted(root.rglob("*"))
    train("CoOp", "first")
    edit_split(root, lambda split: split.update(train=split["test"], test=split["train"]))
    train("CoOp", "first", fails="the training images have changed")
    train("CoOp", "second")
    shots = set(result_in(tmp_path / "second")["shots"]["images"])
    assert len(shots) == 12
    assert shots.isdisjoint(predictions_in(tmp_path / "second")["images"])
    train("OPT", "third", "--model-dir", "first", fails="are also test images")
    assert sorted(root.rglob("*")) == before


def test_a_folder_with_other_settings_is_refused_and_kept(train, tmp_path):
    train("CoOp", "run")
    before = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}
    train("CoOp", "run", "TRAINER.COOP.N_CTX", 8, fails="TRAINER.COOP.N_CTX was 16 and is now 8")
    train("CoOp", "run", "--seed", 2, fails="seed was 1 and is now 2")
    train(
        "CoOp",
        "run",
        "--eval-only",
        "--model-dir",
        "run",
        "DATASET.SUBSAMPLE_CLASSES",
        "new",
        fails="SUBSAMPLE_CLASSES",
    )
    assert "* accuracy" in train("CoOp", "run", "--eval-only", "--model-dir", "run").out
    assert {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()} == before


def test_a_folder_in_use_is_refused(train, tmp_path):
    with FileLock(tmp_path / "run/.lock"):
        train("CLIP", "run", fails="Another process")


def test_seed_zero_is_a_seed(train):
    for run, seed in (("a", 0), ("b", 0), ("c", 1)):
        train("CoOp", run, "--seed", seed, "USE_CUDA", False)
    assert model_bytes("a") == model_bytes("b") != model_bytes("c")


def test_eval_only_needs_a_model_of_its_own_method(train, other_tiny):
    train("DeCoOp", "x", "--eval-only", fails="no model to test")
    train("DeCoOp", "x", "--eval-only", "--model-dir", "absent", fails="no model file")
    train("CoOp", "coop")
    train("DeCoOp", "x", "--eval-only", "--model-dir", "coop", fails="model of CoOp, not of DeCoOp")
    train("CoOp", "x", "--eval-only", "--model-dir", "coop", "--backbone", other_tiny, fails="was fitted on")
    train("CoOp", "x", "--eval-only", "--model-dir", "coop", "--load-epoch", 1, fails="last epoch (3)")


def test_a_base_class_without_images_is_named(train, root):
    edit_split(root, lambda split: split.update(train=[row for row in split["train"] if row[1] != 1]))
    train("DeCoOp", "run", fails="base class(es) green frog")


def test_fewer_images_than_shots_are_used_once_and_recorded(train, root, tmp_path):
    edit_split(root, lambda split: split.update(train=split["train"][4:]))
    assert "Fewer than 4 training images, each used once: red_fox (2)" in train("CoOp", "run").out
    assert result_in(tmp_path / "run")["shots"]["counts"] == [2, 4, 4]


def test_two_classes_of_one_name_stay_apart(train, root, tmp_path):
    write_eurosat(root, [*NAMES[:5], NAMES[0]])
    assert "share the name(s) red fox" in train("DeCoOp", "run").out
    train("OPT", "scored", "--model-dir", "run")
    for run in ("run", "scored"):
        predictions = predictions_in(tmp_path / run)
        assert predictions["labels"].tolist() == [label for label in range(6) for _ in range(4)]
        assert predictions["is_base"].tolist() == 12 * [True] + 12 * [False]


def test_all_bad_images_are_listed_before_training(train, root, kill_after):
    images = root / "eurosat/2750"
    (images / "c0/0.jpg").write_bytes((images / "c0/0.jpg").read_bytes()[:200])
    (images / "c4/8.jpg").write_text("<html>")
    (images / "c5/9.jpg").unlink()
    kill_after(0)
    error = train("DeCoOp", "run", "DATASET.NUM_SHOTS", 6, fails="3 image(s) cannot be read").err
    assert all(name in error for name in ("c0/0.jpg", "c4/8.jpg", "c5/9.jpg"))
    shutil.rmtree(root)
    write_eurosat(root)
    train("CLIP", "run")  # the failed attempt left nothing worth a refusal


@pytest.mark.parametrize("trainer", ["DeCoOp", "CoOp", "CoCoOp", "SHIP", "DePt", "SoftDePt", "CLIP"])
def test_a_name_too_long_is_refused_before_training(train, root, kill_after, trainer):
    write_eurosat(root, [*NAMES[:5], "very " * 72 + "long"])
    kill_after(0)
    assert "class 'very very" in train(trainer, "run", fails="limit is 77").err
