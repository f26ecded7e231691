"""fit, predict and evaluate."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support import NAMES, SHORT, write_photos, write_picture


@pytest.fixture
def fit(decoop, tiny, photos):
    return lambda *words, source=photos, **expected: decoop(
        "fit", source, "--backbone", tiny, "-o", "model", *words, **expected
    )


@pytest.fixture
def predict(decoop):
    return lambda *words, **expected: json.loads(decoop("predict", "model", *words, "--format", "json", **expected).out)


@pytest.fixture
def unseen(tmp_path):
    return write_photos(tmp_path / "unseen", numbers=[20, 21])


def test_fit_learns_and_estimates(fit, predict, unseen):
    found = re.fullmatch(r"Accuracy on 18 held-out .*: ([\d.]+)% \+/- \d+ \(zero-shot CLIP: ([\d.]+)%\)\n", fit().out)
    assert float(found[1]) == 100 > float(found[2])  # the tiny CLIP's text is random
    rows = predict(unseen)
    assert [row["label"] for row in rows] == [Path(row["path"]).parent.name for row in rows]
    assert [list(row) for row in rows] == 6 * [["path", "label", "probability", "base_score", "listed_score"]]


@pytest.mark.parametrize("trainer", ["DeCoOp", "DePt", "CoCoOp", "SHIP", "PromptEnsemble"])
def test_any_trainer_fits(fit, predict, unseen, trainer):
    fit("--trainer", trainer, "--new", "lynx", *(["--set", *SHORT[trainer]] if trainer in SHORT else []))
    rows = predict(unseen / "blue jay/20.png", "--keep-all", "-k", 9, "--new", "puma")
    assert {row["label"] for row in rows} == {*NAMES[:3], "lynx", "puma"}
    probabilities = [row["probability"] for row in rows]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1, abs=1e-4)


def test_a_table_and_a_name_file_give_the_folders_model(fit, predict, photos, unseen, tmp_path):
    fit("--new", "lynx", "puma")
    expected = predict(unseen, "-k", 5)
    rows = [f"{path.parent.name};photos\\{path.parent.name}\\{path.name}" for path in photos.rglob("*.png")]
    (tmp_path / "labels.csv").write_text("\ufeffLabel;Path\r\n" + "\r\n".join(rows))
    (tmp_path / "names.txt").write_text("lynx\r\npuma\r\n")
    fit("--new", "names.txt", source="labels.csv")
    assert predict(unseen, "-k", 5) == expected
    fit()
    assert predict(unseen, "-k", 5, "--new", "lynx", "puma", "Blue_Jay") == expected


def test_copies_do_not_flatter_the_estimate(fit, tmp_path):
    for label in range(2):
        for copy in range(5):
            write_picture(tmp_path / f"copies/{NAMES[label]}/{copy}.png", label, 0)
    assert "No accuracy estimate" in fit(source="copies").err


def test_fit_refuses(fit, photos, tmp_path):
    fit("--new", *range(50_001), fails="over the limit of 50,000")
    fit("--template", "a bird", fails="{} where the class name goes")
    fit("--set", "DATASET.NUM_SHOTS", 2, fails="is for `decoop train`")
    fit("-o", photos / "red_fox/0.png", fails="exists and is not a decoop model")
    fit("-o", photos, fails="should name a file")
    fit(source="absent", fails="no folder or file absent")
    (photos / "lynx").mkdir()
    fit(fails="No images in the folder(s) of lynx")
    assert not (tmp_path / "model").exists()


def test_fit_leaves_out_and_names_a_few_bad_files(fit, photos):
    (photos / "red_fox/cut.jpg").write_bytes(b"\xff\xd8\xff")
    (photos / "blue jay/phone.HEIC").write_bytes(b"ftypheic")
    error = fit().err
    assert "cut.jpg" in error and "phone.HEIC" in error and "on 18 images" in error
    assert error.count("Left out 2 image(s)") == 1


def test_one_bad_file_stops_nothing(fit, decoop, photos):
    fit()
    (photos / "blue jay/1.png").write_bytes(b"")
    done = decoop(
        "predict", "model", "absent.png", photos, "--format", "csv", status=1, fails="blue jay/1.png: damaged"
    )
    assert "absent.png: no such file" in done.err
    assert len(list(csv.DictReader(io.StringIO(done.out)))) == 17


def test_names_stay_text(fit, decoop, photos, tmp_path):
    (photos / "red_fox").rename(photos / "=cmd|<script>$^$")
    shutil.copy(photos / "=cmd|<script>$^$/0.png", "@<img src=x>\x1b.png")
    fit()
    out = decoop("predict", "model", "@<img src=x>\x1b.png", "--format", "csv").out
    assert out.splitlines()[1].startswith("./@<img src=x>\x1b.png,'=cmd|<script>$^$,")
    assert "\x1b" not in decoop("predict", "model", "@<img src=x>\x1b.png").out
    assert r"=cmd\|\<script\>\$^\$" in decoop("evaluate", "model", photos).out


def test_evaluate(fit, decoop, predict, tmp_path):
    fit("--new", NAMES[3])
    test = write_photos(tmp_path / "test", range(4), [30, 31])
    (test / "red_fox").rename(test / "Red Fox")
    report = json.loads(decoop("evaluate", "model", test, "--format", "json").out)
    for metric, rows in (("accuracy", predict(test, "--keep-all")), ("labelled_right", predict(test))):
        right = [row["label"].replace("_", " ") == Path(row["path"]).parent.name.lower() for row in rows]
        assert report["metrics"][metric] == pytest.approx(100 * sum(right) / 8)
    assert [(row["class"], row["group"], row["images"]) for row in report["classes"]][2:] == [
        ("red_fox", "base", 2),
        (NAMES[3], "new", 2),
    ]
    assert Image.open("model-confusion.png").width > 300
    write_photos(test, [4], [0])
    decoop("evaluate", "model", test, fails="does not know the class(es) grey heron")


def test_a_backbone_that_has_moved_or_changed(decoop, tiny, other_tiny, photos, unseen):
    decoop("fit", photos, "--backbone", shutil.copytree(tiny, "weights"), "-o", "model")
    expected = decoop("predict", "model", unseen).out
    shutil.move("weights", "moved")
    decoop("predict", "model", photos, fails="--backbone")
    assert decoop("predict", "model", unseen, "--backbone", "moved").out == expected
    decoop("predict", "model", photos, "--backbone", other_tiny, fails="was fitted on")
