"""predict's floor, sorting and cache, and evaluate's coverage."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from decoop.api import OpenWorldClassifier
from decoop.backbone.towers.image import ImageTower
from decoop.classifier.coverage import JUNK, Answers, coverage_rows
from decoop.inputs.labelled import read_labelled
from support import NAMES, write_photos


@pytest.fixture
def predict(decoop, tiny, photos, tmp_path):
    decoop("fit", photos, "--backbone", tiny, "-o", "model", "--no-estimate")
    write_photos(tmp_path / "inbox", range(6), [20, 21])
    return lambda *words: json.loads(decoop("predict", "model", "inbox", *words, "--format", "json").out)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).glob("*/*")}


def test_below_the_floor_the_label_is_empty(predict):
    rows = predict("--keep-all")
    floor = np.mean(sorted({row["probability"] for row in rows})[:2])
    expected = [row | {"label": row["label"] if row["probability"] >= floor else ""} for row in rows]
    assert predict("--keep-all", "--min-probability", floor) == expected != rows


@pytest.mark.parametrize("copies", [False, True])
def test_sorting_inside_the_inbox_twice(predict, decoop, tiny, copies):
    decoop("fit", "photos", "--backbone", tiny, "-o", "model", "--trainer", "CLIP")  # which is seldom sure
    plain = predict()
    floor = np.mean(sorted({row["probability"] for row in plain if row["label"]})[:2])
    words = ["--min-probability", floor, "--sort-into", "inbox/sorted", *([] if copies else ["--link"])]
    rows, found = predict(*words), contents("inbox/sorted")
    folders = [row["label"] or ("_doubtful" if row["listed_score"] >= 0.5 else "_none of these") for row in rows]
    assert {"_doubtful", "_none of these"} < set(folders)
    expected = sorted((folder, Path(row["path"]).read_bytes()) for folder, row in zip(folders, rows, strict=True))
    assert sorted((name.partition("/")[0], content) for name, content in found.items()) == expected
    assert Path(rows[0]["path"]).stat().st_nlink == (1 if copies else 2)
    assert predict(*words) == rows
    for name in NAMES:
        shutil.rmtree(f"inbox/{name}")
    assert contents("inbox/sorted") == found


def test_predict_refuses(predict, decoop):
    decoop("predict", "model", "inbox", "--min-probability", 80, fails="from 0 to 1")
    decoop("predict", "model", "inbox", "--copy", fails="needs --sort-into")
    decoop("predict", "model", "inbox", "--sort-into", "inbox", fails="a folder of its own")
    decoop("predict", "model", "inbox/red_fox", "--sort-into", "inbox", fails="a folder of its own")
    decoop("predict", "model", "inbox", "--sort-into", "model", fails="is not a folder")
    Path("sorted").mkdir()
    Path("sorted/red_fox").touch()
    decoop("predict", "model", "inbox", "--sort-into", "sorted", fails="is in the way")


def test_no_image_is_encoded_twice(predict, decoop, tiny, monkeypatch):
    monkeypatch.setattr("decoop.backbone.embedding.encoding.IMAGES_PER_ROUND", 2)
    shutil.copy("inbox/red_fox/20.png", "inbox/red_fox/copy.png")
    first, calls, encode = predict(), [], ImageTower.__call__
    monkeypatch.setattr(ImageTower, "__call__", lambda *arguments: calls.append(1) or encode(*arguments))
    assert predict() == first
    Path("fixes.csv").write_text("path,label\ninbox/grey heron/20.png,grey heron\n")
    decoop("fit", "photos", "fixes.csv", "--backbone", tiny, "-o", "model")
    cached = predict()
    assert not calls
    for row, same in zip(predict("--no-cache"), cached, strict=True):
        assert row == pytest.approx(same, abs=1e-3)
    assert calls


def test_transform_gives_what_the_other_methods_take(predict, photos):
    classifier, paths = OpenWorldClassifier.load("model"), sorted(photos.rglob("*.png"))
    embeddings = classifier.transform(paths)
    assert embeddings.shape == (18, 32)
    np.testing.assert_allclose(classifier.predict_proba(embeddings), classifier.predict_proba(paths), atol=1e-5)


def test_coverage_by_hand():
    """Class 0 has photos and class 1 has none. The last two images are junk and a wrongly rejected one."""
    truth, predicted, probability = [0, 0, 1, 1, JUNK, 0], [0, 0, 0, 1, 0, 0], [0.96, 0.6, 0.85, 0.75, 0.96, 0.96]
    answers = Answers(*map(np.array, (truth, predicted, probability)), is_listed=np.arange(6) < 5)
    rows = {row.pop("min_probability"): row for row in coverage_rows(answers, 1)}
    assert list(rows[0].values()) == pytest.approx([80, 60, 200 / 3, 50, 100, 100])
    assert list(rows[0.8].values()) == pytest.approx([40, 100 / 3, 100 / 3, 100 / 3, 50, None])


def test_evaluates_coverage_is_what_predict_does(predict, decoop):
    shutil.move("inbox/grey heron", "junk")
    new = ["--new", NAMES[3], NAMES[5]]
    report = json.loads(decoop("evaluate", "model", "inbox", "--junk", "junk", *new, "--format", "json").out)
    for row in report["coverage"][:5:2]:
        given = [r for r in predict("junk", *new, "--min-probability", row["min_probability"]) if r["label"]]
        assert row["coverage"] == pytest.approx(10 * sum(r["path"].startswith("inbox") for r in given))
        assert row["precision"] == pytest.approx(100 * np.mean([r["label"] in r["path"] for r in given]))
    assert "precision" in decoop("evaluate", "model", "inbox", *new).out


def test_predicts_own_csv_is_a_label_table_of_the_images_that_it_answered(predict, decoop):
    Path("labels.csv").write_text(decoop("predict", "model", "inbox", "--format", "csv").out)
    answered = [Path(row["path"]) for row in predict() if row["label"]]
    assert read_labelled(Path("labels.csv")).paths == answered and len(answered) < 12
