"""Validation data, further axes and the protocols that one sweep gives, on the tiny CLIP."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

from decoop.methods.coop import CoOp
from decoop.model.model import Model
from made_up_runs import rows_of
from support import NAMES, edit_split, predictions_in, result_in, write_benchmark, write_photos, write_picture

VARIANTS = {
    "imagenetv2": "imagenetv2/imagenetv2-matched-frequency-format-val/{}",
    "imagenet_sketch": "imagenet-sketch/images/n{:02}",
    "imagenet_a": "imagenet-adversarial/imagenet-a/n{:02}",
    "imagenet_r": "imagenet-rendition/imagenet-r/n{:02}",
}


@pytest.fixture
def sweep(decoop, root, tiny):
    def run(*words, **expected):
        flags = ["--datasets", "eurosat", "--shots", 2, "--seeds", 1, 2, "--root", root, "--backbone", tiny]
        return decoop("sweep", *flags, "--set", "OPTIM.MAX_EPOCH", 1, *words, **expected)

    return run


@pytest.fixture
def fits(monkeypatch):
    seeds, fit = [], CoOp.fit.__func__
    monkeypatch.setattr(CoOp, "fit", classmethod(lambda *args: seeds.append(args[1].seed) or fit(*args)))
    return seeds


def test_validation_never_reads_a_test_image(sweep, root, train):
    for label in range(6):
        for number in range(7, 11):
            (root / f"eurosat/2750/c{label}/{number}.jpg").unlink()
    assert "split val" in sweep("--trainers", "CoOp", "--set", "TEST.SPLIT", "val").out
    images = predictions_in(Path("output/eurosat/CoOp/tiny_2shots_val/seed1"))["images"]
    assert images.tolist() == [f"eurosat/2750/c{label}/6.jpg" for label in range(6)]


def test_a_model_chosen_on_validation_data_is_tested_apart(train, decoop):
    train("CoOp", "runs/val", "TEST.SPLIT", "val")
    train("CoOp", "runs/val", fails="TEST.SPLIT was 'val'")
    train("CoOp", "runs/test", "--eval-only", "--model-dir", "runs/val")
    assert [result_in(Path("runs", split))["test_images"] for split in ("val", "test")] == [6, 24]
    assert decoop("report", "runs").out.count("Results:") == 2


def test_every_seed_gets_the_same_few_validation_images(sweep, root):
    edit_split(root, lambda split: split.update(val=split["test"], test=split["val"]))
    out = sweep("--trainers", "CoOp", "--set", "TEST.SPLIT", "val", "TEST.VAL_SHOTS", 2).out
    first, second = (predictions_in(run) for run in Path("output/eurosat/CoOp/tiny_2shots_val2").iterdir())
    assert (first["images"].tolist(), np.bincount(first["labels"]).tolist()) == (second["images"].tolist(), 6 * [2])
    assert rows_of(out)[1][:3] == ["CoOp", "eurosat", "2"]


def test_a_folder_has_validation_data_only_beside_its_test_data(decoop, tiny, tmp_path):
    def run(**expected):
        keys = ["--backbone", tiny, "--output-dir", "run", "TEST.SPLIT", "val"]
        decoop("train", "--trainer", "CLIP", "--dataset", "own", *keys, **expected)

    write_photos(tmp_path / "own/train", numbers=range(3))
    write_photos(tmp_path / "own/val", numbers=[3])
    run(fails="no validation split apart from its test images")
    write_photos(tmp_path / "own/test", numbers=[4, 5])
    run()
    assert [name[:4] for name in predictions_in(Path("run"))["images"]] == 3 * ["val/"]


def test_each_class_is_reported_even_by_a_finished_run(train):
    train("CoOp", "run")
    out = train("CoOp", "run", "TEST.PER_CLASS_RESULT", True, "TEST.COMPUTE_CMAT", True).out
    saved = predictions_in(Path("run"))
    expected = confusion_matrix(saved["labels"], saved["predicted"], normalize="true")
    np.testing.assert_allclose(torch.load("run/cmat.pt", weights_only=False), expected)
    recalls = re.findall(r"\* class: \d \((.*)\)\ttotal: 4.*precision: .*recall: (.*)%", out)
    assert recalls == [(name, f"{100 * share:.2f}") for name, share in zip(NAMES, expected.diagonal(), strict=True)]
    train("CoOp", "fresh", "TEST.PER_CLASS_RESULT", True)
    assert out.split("=> per-class result")[1].split("Confusion")[0] in Path("fresh/log.txt").read_text()


def test_axes_multiply_for_the_trainers_that_use_them(sweep, fits):
    axes = ["--vary", "TRAINER.COOP.N_CTX", 10, 2, "--vary", "OPTIM.LR", "1e-5", "0.00001", 0.1]
    out = sweep("--trainers", "CLIP", "CoOp", "DePt", "--seeds", 1, *axes).out
    settings = [f"OPTIM.LR {rate}, TRAINER.COOP.N_CTX {length}" for rate in (1e-5, 0.1) for length in (2, 10)]
    assert [row[0] for row in rows_of(out)[1:]] == ["CLIP", *(f"{m}, {s}" for m in ("CoOp", "DePt") for s in settings)]
    assert len(fits) == 4
    assert Model.load(Path("output/eurosat/CoOp/tiny_2shots_LR_0.1_N_CTX_10/seed1")).method.context.shape[1] == 10


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "OPTIM.LR"], "OPTIM.LR has none"),
        (["--vary", "OPTIM.LR", 0.1, "fast"], "OPTIM.LR cannot be 'fast'"),
        (["--vary", "OPTIM.MAX_EPOCH", 2, 3], "given twice"),
        (["--vary", "SEED", 2, 3], "Use --seeds"),
        (["--vary", "TRAINER.DECOOP.K", 2, 3], "None of CoOp uses"),
        (["--vary", "DATALOADER.NUM_WORKERS", 2, 3], "not among a run's settings"),
        (["--test-on", "dtdd"], "Unknown dataset"),
    ],
)
def test_a_bad_axis_is_refused_before_any_run(sweep, words, message):
    sweep("--trainers", "CoOp", *words, fails=message)
    assert not Path("output").exists()


def test_one_training_gives_both_protocols(sweep, fits):
    out = sweep("--trainers", "CLIP", "CoOp", "DePt", "--base-to-new").out
    assert fits == [1, 2]
    open_world, separate = ({row[0]: row for row in rows_of(part)} for part in out.split("Base-to-new:"))
    for method in ("CLIP", "CoOp"):  # they score each name by itself, so the two protocols agree
        assert separate[method][1:4] == [open_world[method][column] for column in (2, 4, 5)]
    assert separate["DePt"][2:4] == [separate["CoOp"][2], separate["CLIP"][3]]
    log = Path("output/eurosat/DePt/tiny_2shots/seed1/log.txt").read_text()
    assert re.search(r"(?ms)^Finish training$.*^\* accuracy: [\d.]+%$", log)  # as CoOp's parse_test_res.py reads it


def write_imagenets(root, names):
    folders = {"imagenet/images/train/n{:02}": range(12), "imagenet/images/val/n{:02}": range(12)}
    folders |= {path: (2, 10, 11) if name[-2:] in ("_a", "_r") else range(12) for name, path in VARIANTS.items()}
    for number, (path, labels) in enumerate(folders.items()):
        for label in labels:
            write_picture(root / path.format(label) / "0.jpg", label % 6, 20 * number + label)
        (root / path.split("/")[0] / "classnames.txt").write_text("".join(f"n{i:02} {names[i]}\n" for i in range(12)))
    (root / "imagenet-rendition/imagenet-r/README.txt").touch()


def test_one_sweep_gives_transfer_and_domain_generalisation(sweep, decoop, root, fits):
    write_imagenets(root, names := [f"kind {letter}" for letter in "abcdefghijkk"])
    write_benchmark(root / "dtd", "images", "split_zhou_DescribableTextures.json", [f"pattern {i}" for i in range(6)])
    words = ["--trainers", "ZeroshotCLIP", "CoOp", "DePt", "--datasets", "imagenet", "--shots", 1, "--seeds", 1]
    out = sweep(*words, "--test-on", "eurosat", "dtd", *VARIANTS).out
    assert fits == [1]
    for table, targets in zip(out.split("Domain"), (["dtd", "eurosat"], list(VARIANTS)), strict=True):
        header, *rows = rows_of(table)
        assert [heading.split()[0] for heading in header[2:]] == ["imagenet", *targets, "average"]
        assert [row[0] for row in rows if all(row)] == ["ZeroshotCLIP", "CoOp", "DePt"]
    for name, tested in (("imagenetv2", names), ("imagenet_r", [names[2], *names[10:]])):
        (run,) = Path("output", name, "CoOp").glob("*/seed1")
        saved = predictions_in(run)
        assert (saved["classnames"].tolist(), saved["is_base"].all()) == (tested, True)
        assert [Path(image).parent.name.lstrip("n0") for image in saved["images"][-2:]] == ["10", "11"]
        assert "no fault" in decoop("check", name, "--root", root).out
    sweep(*words)  # the open-world runs of the source have other folders
    assert "No training image" in sweep(*words, "--datasets", "imagenet_a", status=1).err
    shutil.rmtree(root / "imagenet-sketch/images/n03")
    decoop("check", "imagenet_sketch", "--root", root, fails="has none for n03")
    shutil.rmtree(root / "imagenet-adversarial")
    sweep(*words, "--test-on", "imagenet_a", status=1, fails="imagenet_a is not complete")


def test_an_ensemble_of_ones_own_templates(train, decoop):
    train("ZeroshotCLIP", "single", "DATASET.TEMPLATE", "a map of {}")
    train("PromptEnsemble", "runs/own", "TRAINER.PROMPTENSEMBLE.TEMPLATES", "['a map of {}', 'a map of {}']")
    train("PromptEnsemble", "runs/seven")
    own, single = (predictions_in(Path(run))["probability"] for run in ("runs/own", "single"))
    np.testing.assert_allclose(own, single, atol=1e-5)
    assert len(rows_of(decoop("report", "runs").out)) == 3
    train("PromptEnsemble", "bad", "TRAINER.PROMPTENSEMBLE.TEMPLATES", "['a map']", fails="'a map' needs {}")


def test_the_nearest_words_to_a_context_that_hardly_moved(train, decoop):
    train("DePt", "run", "TRAINER.COOP.CTX_INIT", "a photo of", "OPTIM.LR", 1e-9)
    rows = rows_of(decoop("words", "run", "--top", 1).out)[1:]
    assert rows == [["context", str(place), f"{word} (0.00)"] for place, word in enumerate(["a", "photo", "of"], 1)]
    train("CLIP", "plain")
    decoop("words", "plain", fails="no learned context")


def test_tensorboard_gets_the_losses_and_the_metrics(train):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    logged = re.findall(r"loss ([\d.]+)", train("CoOp", "run").out)
    events = reader.EventAccumulator("run/tensorboard").Reload()
    assert [(e.step, f"{e.value:.4f}") for e in events.Scalars("train/loss/prompt")] == list(enumerate(logged, 1))
    assert events.Scalars("test/accuracy")[0].value == pytest.approx(result_in(Path("run"))["metrics"]["accuracy"])
