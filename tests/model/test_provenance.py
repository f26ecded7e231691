"""A result says what it was measured on, and a model where it came from."""

import shutil

import pytest
import torch

from decoop.model.model import Model
from decoop.runs import experiment
from support import DATA, NAMES, result_in, write_coop_checkpoint, write_photos


@pytest.fixture
def score(decoop, root):
    def run(model, *words, dataset="eurosat", **expected):
        return decoop(
            "train", "--trainer", "OPT", "--model-dir", model, "--root", root, "--dataset", dataset, *words, **expected
        )

    return run


@pytest.fixture
def own(tmp_path):
    write_photos(tmp_path / "own/train", numbers=range(20, 24))
    write_photos(tmp_path / "own/test", numbers=range(30, 33))
    return tmp_path / "own"


def swap(first, second):
    first.rename(aside := first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def test_a_model_file_keeps_its_seed_and_dataset_but_no_file_name(train, score, own, tmp_path):
    for seed in (2, 3):
        train("CoOp", f"run{seed}", "--seed", seed)
        score(shutil.copy(f"run{seed}/model.safetensors", f"{seed}.safetensors"))
    scored = [result_in(folder) for folder in sorted(tmp_path.glob("output/eurosat/*/*/seed*"))]
    assert [(run["seed"], run["protocol"]) for run in scored] == [(2, "OPT"), (3, "OPT")]
    assert [run["metrics"] for run in scored] == [result_in(tmp_path / f"run{seed}")["metrics"] for seed in (2, 3)]
    assert b".jpg" not in (tmp_path / "2.safetensors").read_bytes()
    score("2.safetensors", "--output-dir", "elsewhere", dataset=own)
    elsewhere = result_in(tmp_path / "elsewhere")
    assert (elsewhere["protocol"], elsewhere["settings"]["TRAINED_ON"]) == ("cross-dataset", "eurosat")


def test_files_that_do_not_know_their_seed_do_not_overwrite_each_other(score, tiny, tiny_clip, tmp_path):
    assert "does not say which seed" in score(DATA / "format1/CoOp/model.safetensors", "--backbone", tiny).out
    for number in (1, 2):
        write_coop_checkpoint(tmp_path / f"host{number}", tiny_clip, torch.full((4, 32), 0.1 * number), NAMES[:3])
    score("host1", "--backbone", tiny, "--output-dir", "run")
    score("host2", "--backbone", tiny, "--output-dir", "run", fails="it scored another model")


def test_training_images_are_not_scored_as_test_images_in_silence(decoop, score, own, tiny):
    decoop("fit", own / "test", "--backbone", tiny, "-o", "m.safetensors", "--no-estimate")
    score("m.safetensors", dataset=own, fails="the model was fitted on it")
    assert "was fitted on 9 of these 9 images" in decoop("evaluate", "m.safetensors", own / "test").err
    assert "was fitted on" not in decoop("evaluate", "m.safetensors", own / "train").err


def test_a_benchmarks_own_copy_across_its_splits_is_named_and_counts(train, root):
    shutil.copy(root / "eurosat/2750/c0/0.jpg", root / "eurosat/2750/c0/9.jpg")
    assert "also test images: eurosat/2750/c0/9.jpg" in train("CoOp", "run", "DATASET.NUM_SHOTS", 6).out


@pytest.mark.parametrize(("split", "message"), [("test", "test images' content"), ("train", "training images have")])
def test_swapped_class_folders_are_other_data(train, own, tmp_path, split, message):
    train("SoftDePt", "before", "--dataset", own)
    swap(own / split / NAMES[0], own / split / NAMES[1])
    train("SoftDePt", "before", "--dataset", own, fails=message)
    train("SoftDePt", "after", "--dataset", own)
    key = {"test": "content", "train": "pool"}[split]
    assert result_in(tmp_path / "before")[key] != result_in(tmp_path / "after")[key]


def test_another_decoder_is_other_data(train, monkeypatch):
    train("CLIP", "run")
    monkeypatch.setattr(experiment, "JPEG_LIBRARY", "libjpeg 9e")
    train("CLIP", "run", fails="their decoder has changed")


def test_a_checkpoint_keeps_its_trainers_name(train, tiny_clip, tmp_path):
    context = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    for name in ("CoOp", "KgCoOp"):
        write_coop_checkpoint(tmp_path / name, tiny_clip, context, NAMES[:3], log=f"SEED: 1\nTRAINER:\n  NAME: {name}")
        train("OPT", f"opt/{name}", "--model-dir", name)
    train("DePt", "dept", "--model-dir", "opt/KgCoOp")
    titles = [result_in(tmp_path / run)["method"] for run in ("opt/CoOp", "opt/KgCoOp", "dept")]
    assert titles == ["OPT (CoOp)", "OPT (host's KgCoOp)", "DePt (host's KgCoOp)"]
    assert Model.load(tmp_path / "opt/KgCoOp").trainer == "host's KgCoOp"
    train("CoOp", "x", "--eval-only", "--model-dir", "KgCoOp", fails="holds a model of host's KgCoOp")


def test_the_log_and_the_result_name_the_device(train, tmp_path):
    assert "Device: cpu, float32." in train("CLIP", "run", "--device", "cpu").out
    assert result_in(tmp_path / "run")["device"] == "cpu"
