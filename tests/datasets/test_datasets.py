import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from decoop.cli.options import data_config
from decoop.datasets import dataset_class, demo
from decoop.datasets.benchmarks import BENCHMARKS
from decoop.datasets.embeddings import Embeddings
from decoop.errors import DecoopError
from support import NAMES, edit_split, predictions_in, result_in, write_benchmark, write_photos, write_picture

SPLIT_FILE_LAYOUTS = {
    "eurosat": ("eurosat", "2750", "EuroSAT"),
    "dtd": ("dtd", "images", "DescribableTextures"),
    "oxford_pets": ("oxford_pets", "images", "OxfordPets"),
    "oxford_flowers": ("oxford_flowers", "jpg", "OxfordFlowers"),
    "caltech101": ("caltech-101", "101_ObjectCategories", "Caltech101"),
    "stanford_cars": ("stanford_cars", "", "StanfordCars"),
    "food101": ("food-101", "images", "Food101"),
    "sun397": ("sun397", "SUN397", "SUN397"),
    "ucf101": ("ucf101", "UCF-101-midframes", "UCF101"),
}


def write_miniature(name, root):
    if name in SPLIT_FILE_LAYOUTS:
        folder, images, coop_name = SPLIT_FILE_LAYOUTS[name]
        write_benchmark(root / folder, images, f"split_zhou_{coop_name}.json")
        for part in ("cars_train", "cars_test") if name == "stanford_cars" else ():
            (root / folder / part).mkdir()
    elif name == "fgvc_aircraft":
        for part, numbers in (("train", range(6)), ("val", [6]), ("test", range(7, 11))):
            rows = [(f"0{label}{number}", label, number) for label in range(6) for number in numbers]
            for image, label, number in rows:
                write_picture(root / name / f"images/{image}.jpg", label, number)
            (root / name / f"images_variant_{part}.txt").write_text(
                "".join(f"{i} {NAMES[label]}\r\n" for i, label, _ in rows)
            )
        (root / name / "variants.txt").write_text("\n".join(NAMES) + "\n\n")
    else:
        for label in range(6):
            for number in range(10):
                write_picture(
                    root / f"imagenet/images/{'train' if number < 6 else 'val'}/n0{label}/{number}.JPEG", label, number
                )
        (root / "imagenet/images/val/n00/.DS_Store").touch()
        (root / "imagenet/classnames.txt").write_text("".join(f"n0{i} {NAMES[i]}\n" for i in reversed(range(6))))


def read(name, root, **keys):
    return dataset_class(name)(data_config(name, str(root), {f"DATASET.{key}": value for key, value in keys.items()}))


@pytest.mark.parametrize("name", [benchmark.name for benchmark in BENCHMARKS])
def test_every_benchmark_reads_its_layout(decoop, name, tmp_path):
    write_miniature(name, tmp_path)
    dataset = read(name, tmp_path, NUM_SHOTS=2)
    assert (dataset.classnames, dataset.num_classes, dataset.lab2cname[5]) == (NAMES, 6, NAMES[5])
    assert [item.label for item in dataset.train_x] == [label for label in range(6) for _ in range(2)]
    assert [item.label for item in dataset.test] == [label for label in range(6) for _ in range(4)]
    assert "36 training and 24 test images, no fault" in decoop("check", name, "--root", tmp_path).out


def test_there_are_eleven_and_coops_names_find_them():
    assert len(BENCHMARKS) == 11
    assert all(dataset_class(coop_name).name == name for name, (_, _, coop_name) in SPLIT_FILE_LAYOUTS.items())


def test_eurosat_from_zenodo_is_the_same_data(train, root, tmp_path):
    train("CLIP", "old")
    (root / "eurosat/2750").rename(root / "eurosat/EuroSAT_RGB")
    train("CLIP", "new")
    assert result_in(tmp_path / "old")["data"] == result_in(tmp_path / "new")["data"]


def test_a_hosts_trainer_gets_one_group_relabelled(root):
    dataset = read("eurosat", root, SUBSAMPLE_CLASSES="new")
    assert dataset.classnames == NAMES[3:]
    assert {(item.label, item.impath.split("/")[-2], item.domain) for item in dataset.test} == {
        (i, f"c{i + 3}", 0) for i in range(3)
    }


def test_check_lists_every_fault_at_once(decoop, root):
    (root / "eurosat/2750/c0/0.jpg").unlink()
    (root / "eurosat/2750/c1/6.jpg").write_text("no picture")
    edit_split(root, lambda split: split["test"].append(split["train"][-1]))
    out = decoop("check", "eurosat", "--root", root, status=1).out
    assert all(
        part in out for part in ("c0/0.jpg: No such file", "c1/6.jpg: damaged", "c5/5.jpg: in both", "3 fault(s)")
    )
    error = decoop("check", "fgvc_aircraft", "--root", root, fails="Missing").err
    assert all(part in error for part in ("variants.txt", "images_variant_test.txt", "fgvc_aircraft/images\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<html>", "not a split file"),
        (json.dumps({"train": [["a", 0]], "test": []}), "not a split file"),
        (json.dumps({"train": [["a", 0, "x"]], "test": [["b", 0, "y"]]}), "more than one name"),
        (json.dumps({"train": [["a", 0, "x"]], "test": [["b", 2, "y"]]}), "without gaps"),
    ],
)
def test_a_bad_split_file(root, content, message):
    (root / "eurosat/split_zhou_EuroSAT.json").write_text(content)
    with pytest.raises(DecoopError, match=message):
        read("eurosat", root)


@pytest.mark.usefixtures("float32")
def test_embeddings_give_what_their_images_give(decoop, train, root, tiny, other_tiny, tmp_path):
    decoop("embed", "--dataset", "eurosat", "--root", root, "--backbone", tiny, "-o", "small.npz")
    assert np.load("small.npz")["train_labels"].tolist() == [0] * 6 + [1] * 6 + [2] * 6
    train("CoOp", "images")
    flags = ["train", "--trainer", "CoOp", "--dataset", "embeddings", "--root", "small.npz", "--output-dir", "file"]
    decoop(*flags, "OPTIM.MAX_EPOCH", 3, "DATASET.NUM_SHOTS", 4)
    assert result_in(tmp_path / "file")["dataset"] == "small (embeddings)"
    np.testing.assert_allclose(
        *(predictions_in(tmp_path / run)["probability"] for run in ("images", "file")), atol=1e-3
    )
    decoop(*flags, "--backbone", other_tiny, fails="holds embeddings of")
    decoop(*flags[:-1], "x", "INPUT.TRANSFORMS", "['random_flip', 'normalize']", fails="cannot be cropped")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test_labels": None}, "lacks test_labels"),
        ({"test_labels": [0, 7]}, "one label from 0 to 1"),
        ({"train_features": [[np.nan, 1]]}, "not finite"),
        ({"classnames": np.array(["a", "b"], dtype=object)}, "not an embeddings file"),
    ],
)
def test_a_bad_embeddings_file(tmp_path, change, message):
    arrays = {"backbone": "ViT-B/32", "template": "{}", "classnames": ["a", "b"], "train_features": [[1, 0]]}
    arrays |= {"train_labels": [0], "test_features": [[1, 0], [0, 1]], "test_labels": [0, 1]} | change
    np.savez(tmp_path / "bad.npz", **{key: value for key, value in arrays.items() if value is not None})
    with pytest.raises(DecoopError, match=message):
        read("embeddings", tmp_path / "bad.npz")


def test_a_folder_is_divided_by_content_so_that_no_copy_leaks(photos):
    for number in range(6):
        write_picture(photos / f"red_fox/copy of {number}.png", 0, number)
    dataset = read("folder", photos)
    assert (len(dataset.train_x), len(dataset.test)) == (12, 6)
    assert read("folder", photos, NUM_SHOTS=2).test == dataset.test


def test_a_folder_with_its_own_splits(decoop, tiny, tmp_path):
    write_photos(tmp_path / "birds/train", [2, 3])
    write_photos(tmp_path / "birds/test", range(6), [10])
    done = decoop(
        "sweep", "--trainers", "SoftDePt", "--datasets", "birds", "--seeds", 1, "--shots", 4, "--backbone", tiny
    )
    assert "birds (folder)" in done.out
    (run,) = tmp_path.glob("output/birds_folder/SoftDePt/*/seed1")
    assert predictions_in(run)["classnames"][:2].tolist() == NAMES[2:4]
    assert predictions_in(run)["is_base"].sum() == 2


def test_the_demo_draws_ten_kinds_the_same_way_each_time(monkeypatch, tmp_path):
    monkeypatch.setattr(demo, "TRAIN_IMAGES", 1)
    monkeypatch.setattr(demo, "TEST_IMAGES", 1)
    dataset = read("demo", tmp_path)
    assert (dataset.title, dataset.num_classes) == ("demo (generated)", 10)
    assert len({path.read_bytes() for path in dataset.root.rglob("*.png")}) == 20
    assert demo.draw(3, 1) == (dataset.root / "heat map/01.png").read_bytes()


def test_check_names_a_benchmarks_copies_and_leaves_its_split(decoop, root):
    write_picture(root / "eurosat/2750/c0/10.jpg", 0, 0)
    decoop("check", "eurosat", "--root", root, status=0, fails="c0/10.jpg: a copy of")


def test_check_finds_the_faults_of_embeddings(decoop):
    features = np.eye(4)
    Embeddings("ViT-B/32", "{}", list("abcd"), features[:1], np.arange(1), features, np.arange(4)).save(Path("a.npz"))
    out = decoop("check", "embeddings", "--root", "a.npz", status=1).out
    assert "test row 0: a copy of training row 0" in out and "class 'b': no training image" in out


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("left", ["n01.tar", "n01/n01.tar", "n01/.keep", None])
def test_an_imagenet_class_that_is_still_packed_or_empty(decoop, tmp_path, split, left):
    write_miniature("imagenet", tmp_path)
    folder = tmp_path / "imagenet/images" / split
    shutil.rmtree(folder / "n01")
    if left:
        (folder / left).parent.mkdir(exist_ok=True)
        (folder / left).write_text("packed")
    error = decoop("check", "imagenet", "--root", tmp_path, fails=f"{folder} needs a folder of images").err
    assert "has none for n01." in error


def test_an_empty_training_folder_is_named(decoop, tmp_path):
    write_miniature("imagenet", tmp_path)
    for folder in (tmp_path / "imagenet/images/train").iterdir():
        shutil.rmtree(folder)
    decoop("check", "imagenet", "--root", tmp_path, fails="images/train needs a folder of images")
    write_photos(tmp_path / "birds/test")
    (tmp_path / "birds/train").mkdir()
    decoop("check", "folder", "--root", "birds", fails="birds/train. It needs a folder of images")


def test_files_that_are_passed_over_are_counted(decoop, photos):
    (photos / "red_fox/scan.czi").write_text("a format that nothing here knows")
    decoop("check", "folder", "--root", photos, status=0, fails="Passed over 1 file(s) that are not images: .czi (1)")


def test_embed_writes_only_what_train_takes(decoop, root, tiny, tmp_path):
    embed = ["embed", "--dataset", "eurosat", "--root", root, "--backbone", tiny, "-o", "few.npz"]
    decoop(*embed, "DATASET.BASE_CLASSES", "[1, 4]")
    decoop("train", "--trainer", "SoftDePt", "--dataset", "embeddings", "--root", "few.npz", "--output-dir", "run")
    assert result_in(tmp_path / "run")["base_labels"] == [1, 4]
    edit_split(root, lambda split: split["val"].pop(0))
    decoop(*embed, "--train-split", "val", fails="no val image of the base class(es) red_fox")
    edit_split(root, lambda split: split["test"].append(split["train"][0]))
    decoop(*embed, fails="training images are also test images")
