"""Files of earlier releases keep opening, with the same answers. Never write tests/data/format1 or format2 anew."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

from decoop.api import OpenWorldClassifier
from decoop.evaluation.metrics import compute_metrics
from decoop.evaluation.records import read_run
from decoop.training.adaptation import Adaptation, adapt
from support import DATA, NAMES, picture

STORED = DATA / "format1"
PROBABILITIES = json.loads((STORED / "probabilities.json").read_text())


@pytest.mark.parametrize("trainer", PROBABILITIES)
@pytest.mark.usefixtures("float32")
def test_a_model(tiny, trainer):
    classifier = OpenWorldClassifier.load(STORED / trainer, backbone=tiny)
    assert classifier.classes_.tolist() == sorted(NAMES)
    features = np.random.RandomState(0).normal(size=(3, 32))
    expected = np.array(PROBABILITIES[trainer])[:, np.argsort(NAMES)]
    np.testing.assert_allclose(classifier.predict_proba(features), expected, atol=1e-4)


def test_a_run_folder(decoop):
    run = read_run(STORED / "DePt")
    assert compute_metrics(run.outcomes()) == pytest.approx(run.record["metrics"])
    assert decoop("report", STORED, "--table", "all").out.count("\n| DePt ") == 5


def test_a_run_folder_counts_as_finished_and_shares_its_row_with_a_new_seed(decoop, root, tiny, tmp_path):
    shutil.copytree(tiny, "tiny")
    old = shutil.copytree(STORED / "DePt", tmp_path / "output/eurosat/DePt/tiny_4shots/seed1")
    before = {path: path.read_bytes() for path in old.iterdir()}
    flags = ["--datasets", "eurosat", "--shots", 4, "--seeds", 1, 2, "--root", root, "--backbone", "tiny"]
    done = decoop("sweep", "--trainers", "DePt", *flags, "--device", "cpu", "--set", "OPTIM.MAX_EPOCH", 3)
    assert done.err.count("finished already") == 1
    assert "| DePt     | eurosat   | 2 " in done.out
    assert {path: path.read_bytes() for path in old.iterdir()} == before


SECOND = DATA / "format2"


@pytest.mark.parametrize(("name", "expected"), json.loads((SECOND / "answers.json").read_text()).items())
@pytest.mark.usefixtures("float32")
def test_a_model_of_format_2_on_wide_images(tiny, name, expected):
    classifier = OpenWorldClassifier.load(SECOND / f"{name}.safetensors", backbone=tiny)
    images = [picture(label, 9, (90, 30)) for label in range(6)]
    np.testing.assert_allclose(classifier.predict_proba(images), expected["probabilities"], atol=1e-4)
    np.testing.assert_allclose(classifier.listed_score(images), expected["listed"], atol=1e-4)


@pytest.mark.usefixtures("float32")
def test_an_adapted_run_counts_as_finished_and_is_what_its_recipe_gives(train, root, tiny, tmp_path, monkeypatch):
    shutil.unpack_archive(SECOND / "eurosat.zip", root)  # a run knows its images by bytes, which differ between Pillows
    monkeypatch.setattr("decoop.model.model.adapt", partial(adapt, options=Adaptation(pull=0)))
    monkeypatch.setattr("decoop.methods.softdept.method.MOST_GROWTH", 0)
    monkeypatch.setattr("decoop.methods.softdept.method.HUB_PENALTY", 0)
    shutil.copytree(tiny, "tiny")
    old, words = (
        shutil.copytree(SECOND / "run", tmp_path / "old"),
        ["--backbone", "tiny", "TRAINER.SOFTDEPT.ADAPT", True],
    )
    assert "finished already" in train("SoftDePt", "old", *words).out
    train("SoftDePt", "new", *words)
    assert [read_run(run).record["settings"].get("ADAPTATION") for run in (old, tmp_path / "new")] == [None, 3]
    np.testing.assert_allclose(*(read_run(run).outcomes().probability for run in (old, tmp_path / "new")), atol=1e-3)
