"""A few bad images in a user's collection are left out, named and counted. Only very many stop the work."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.embedding.usable import embed_usable
from decoop.cli.options import data_config
from decoop.datasets import dataset_class
from decoop.errors import DecoopError
from decoop.inputs import screening
from decoop.inputs.labelled import read_labelled
from decoop.inputs.reading import Reading
from support import picture, write_photos, write_picture


def read(root, shots=-1, seed=1):
    cfg = data_config(str(root), None, {"DATASET.NUM_SHOTS": shots, "SEED": seed})
    return dataset_class(cfg.DATASET.NAME)(cfg)


def names(paths):
    return {Path(getattr(path, "impath", path)).name for path in paths}


def spoil(folder):
    (folder / "red_fox/empty.jpg").touch()
    (folder / "red_fox/layers.psd").write_bytes(b"8BPS")
    picture(0, 99, (400, 300)).save(cut := folder / "red_fox/cut.jpg")
    cut.write_bytes(cut.read_bytes()[:2000])
    write_picture(folder / "red_fox/torn.png", 0, 98)
    write_picture(folder / "blue jay/torn too.png", 0, 98)
    return {"empty.jpg", "layers.psd", "cut.jpg", "torn.png", "torn too.png"}


@pytest.fixture
def birds(tmp_path):
    write_photos(tmp_path / "birds/train", numbers=range(20))
    write_photos(tmp_path / "birds/test", numbers=range(20, 30))
    return tmp_path / "birds"


@pytest.mark.parametrize("split", ["train", "test"])
def test_unreadable_files_and_copies_across_classes(birds, split):
    clean, bad = read(birds), spoil(birds / split)
    dataset = read(birds)
    assert (dataset.train_x, dataset.test, names(dataset.left_out)) == (clean.train_x, clean.test, bad)


def test_a_folder_without_splits(tmp_path):
    bad = spoil(write_photos(tmp_path / "birds", numbers=range(12)))
    (tmp_path / "birds/red_fox/gone.jpg").symlink_to("nowhere")
    dataset = read(tmp_path / "birds")
    assert (len(dataset.train_x + dataset.test), names(dataset.left_out)) == (36, bad | {"gone.jpg"})


def test_other_shots_take_the_place_of_bad_ones_and_of_test_images(birds):
    bad = spoil(birds / "train") | {write_picture(birds / "train/red_fox/leak.png", 0, 20).name}
    for seed in range(4):
        dataset = read(birds, shots=16, seed=seed)
        assert (len(dataset.train_x), len(dataset.test)) == (48, 30) and not names(dataset.train_x) & bad


def test_shots_that_miss_the_bad_images_stay_as_they_were(birds):
    before = read(birds, shots=2).train_x
    unused = next(path for path in birds.glob("train/red_fox/*") if path.name not in names(before[4:]))
    unused.write_text("damaged since")
    assert read(birds, shots=2).train_x == before


def test_a_test_image_whose_training_copy_has_another_label(birds):
    write_picture(birds / "train/blue jay/torn.png", 0, 20)
    assert names(read(birds).left_out) == {"torn.png", "20.png"}


def test_validation_images_that_are_in_another_split(birds):
    write_photos(birds / "val", numbers=[0, 20, *range(30, 40)])
    dataset = read(birds)
    assert names(dataset.tested_on("val", -1).test) == {f"{number}.png" for number in range(30, 40)}
    assert not dataset.left_out


def test_a_split_file(birds):
    rows = {
        part: [[f"{p.relative_to(birds)}", 0, "fox"] for p in birds.glob(f"{part}/red_fox/*")]
        for part in ("train", "test")
    }
    rows["train"] += [["train/missing.png", 0, "fox"], rows["test"][0]]
    (birds / "split.json").write_text(json.dumps(rows))
    dataset = read(birds / "split.json")
    assert (len(dataset.train_x), len(dataset.test), len(dataset.left_out)) == (20, 9, 2)


def test_check_lists_them_all_and_passes(decoop, birds):
    for number in range(15):
        (birds / f"train/red_fox/empty {number}.jpg").touch()
    done = decoop("check", birds)
    assert done.out.count(": damaged") == 15 and "of which 15 are left out, no fault" in done.out
    assert "and 3 more" in done.err


def test_a_test_folder_that_copies_the_training_folder(decoop, birds):
    shutil.copytree(birds / "train", birds / "test", dirs_exist_ok=True)
    with pytest.raises(DecoopError, match="60 of 150 images cannot be used"):
        read(birds)
    assert decoop("check", birds, status=1).out.count("a copy of the test image") == 60


def test_a_class_that_would_lose_every_image(birds):
    (birds / "train/lynx").mkdir()
    (birds / "train/lynx/only.psd").touch()
    with pytest.raises(DecoopError, match=r"No image of the class\(es\) lynx"):
        read(birds)


def test_good_images_are_decoded_for_this_only_once(birds, monkeypatch):
    (birds / "test/red_fox/empty.jpg").touch()
    read(birds)
    decoded, read_image = [], screening.read_image
    monkeypatch.setattr(screening, "read_image", lambda path, how: decoded.append(path) or read_image(path, how))
    assert names(read(birds).left_out) == names(decoded) == {"empty.jpg"}


def test_test_images_that_a_loaded_model_was_fitted_on(birds):
    dataset = read(birds)
    assert dataset.without_tests(np.arange(30) < 2).test == dataset.test[2:]
    with pytest.raises(DecoopError, match="20 of 30 images"):
        dataset.without_tests(np.arange(30) < 20)


def test_embedding_only_the_usable_images(tiny_clip, birds):
    bad, encoder = spoil(birds / "test"), ImageEncoder(tiny_clip, Reading())
    found = read_labelled(birds / "test")
    rows, features, left_out = embed_usable(encoder, found.paths, found.labels, needed=found.labels)
    assert names(left_out) == bad and features.equal(encoder([found.paths[row] for row in rows]))
    for seen, expected in ((1, 29), (30, 30)):
        assert len(embed_usable(encoder, found.paths, found.labels, fitted_on=np.arange(35) < seen).rows) == expected
    with pytest.raises(DecoopError, match=r"No image of the class\(es\) lynx"):
        embed_usable(encoder, [*found.paths, "gone.jpg"], [*found.labels, "lynx"], needed=["lynx"])
