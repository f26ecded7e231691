"""Collections as people have them, from the command line to a saved model and its answers."""

import json

import numpy as np
import pytest
from PIL import Image

from decoop.api import OpenWorldClassifier
from decoop.inputs.reading import BENCHMARK, OWN
from decoop.model.model import Model
from support import NAMES, picture, result_in, write_photos, write_picture


@pytest.fixture
def birds(tmp_path):
    """With one empty file, and one picture in two classes, in each split."""
    for split, numbers in (("train", range(6)), ("test", range(6, 12))):
        folder = write_photos(tmp_path / "birds" / split, numbers=numbers)
        (folder / "red_fox/empty.jpg").touch()
        for name in NAMES[:2]:
            write_picture(folder / name / "torn.png", 5, numbers[0])
    return tmp_path / "birds"


def test_fit_and_evaluate_leave_out_bad_images_and_count_them(decoop, tiny, birds, tmp_path):
    fitted = decoop("fit", birds / "train", "--backbone", tiny, "-o", "model")
    assert fitted.err.count("Left out 3 image(s)") == 1 and "on 18 images" in fitted.err
    assert Model.load(tmp_path / "model").provenance.shots["left_out"] == 3
    write_picture(birds / "test/red_fox/seen.png", 0, 0)
    scored = decoop("evaluate", "model", birds / "test", "--format", "json")
    assert "seen.png: the model was fitted on it" in scored.err
    assert sum(row["images"] for row in json.loads(scored.out)["classes"]) == 18


def test_a_table_settles_a_copys_label(decoop, tiny, birds):
    (birds / "fixes.csv").write_text("path,label\ntrain/red_fox/torn.png,red_fox\n")
    fitted = decoop("fit", birds / "train", birds / "fixes.csv", "--backbone", tiny, "-o", "model", "--no-estimate")
    assert "Left out 1 image(s)" in fitted.err and "torn.png: labelled" not in fitted.err


def test_a_run_counts_them_and_only_a_benchmark_keeps_the_crop(decoop, train, tiny, birds, tmp_path):
    decoop("train", "--trainer", "SoftDePt", "--dataset", birds, "--backbone", tiny, "--output-dir", "own")
    train("SoftDePt", "benchmark")
    assert (result_in(tmp_path / "own")["left_out"], result_in(tmp_path / "own")["test_images"]) == (6, 18)
    assert [Model.load(tmp_path / run).reading for run in ("own", "benchmark")] == [OWN, BENCHMARK]


@pytest.mark.parametrize("has_photos", [True, False])
def test_a_saved_model_sees_the_end_of_a_long_image(tiny, has_photos):
    photos = ([picture(label, 0) for label in range(2)], NAMES[:2]) if has_photos else ()
    OpenWorldClassifier(NAMES[:3], backbone=tiny).fit(*photos).save("model")
    empty, occupied = Image.new("RGB", (400, 100)), Image.new("RGB", (400, 100))
    occupied.paste(picture(0, 0, (100, 100)))
    assert not np.allclose(*OpenWorldClassifier.load("model").transform([empty, occupied]), atol=0.01)


def test_a_saved_model_keeps_its_cameras_scale(tiny):
    def deep(levels):
        return (levels * (4095 / 255)).round().astype(np.uint16)

    shots = [deep(np.asarray(picture(label, 0))) for label in range(2)]
    OpenWorldClassifier(backbone=tiny).fit(shots, NAMES[:2]).save("model")
    dark = np.asarray(picture(0, 1)) // 8
    np.testing.assert_allclose(*OpenWorldClassifier.load("model").transform([deep(dark), dark]), atol=1e-5)


def test_names_that_only_punctuation_parts_do_not_tie(tiny, tiny_clip, monkeypatch):
    monkeypatch.setattr(tiny_clip.tokenizer, "clean_fn", lambda text: text.lower().replace("+", "").replace("-", ""))
    OpenWorldClassifier(["size Q+", "size Q-"], backbone=tiny).fit().save("model")
    classifier = OpenWorldClassifier.load("model").add_classes(["size Q++"])
    assert len(set(classifier.predict_proba([picture(0, 0)])[0])) == 3


def test_fit_says_why_chinese_names_will_not_work(decoop, tiny):
    decoop("fit", "--new", "苹果", "大象", "--backbone", tiny, "-o", "model", status=0, fails="can hardly read 苹果")
