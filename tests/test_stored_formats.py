"""Files written in format 1 keep opening, with the same answers. Never write tests/data/format1 anew."""

import json

import numpy as np
import pytest

from decoop.api import OpenWorldClassifier
from decoop.evaluation.metrics import compute_metrics
from decoop.evaluation.records import read_run
from support import DATA, NAMES

STORED = DATA / "format1"
PROBABILITIES = json.loads((STORED / "probabilities.json").read_text())


@pytest.mark.parametrize("trainer", PROBABILITIES)
def test_a_model(tiny, trainer):
    classifier = OpenWorldClassifier.load(STORED / trainer, backbone=tiny)
    assert classifier.classes_.tolist() == NAMES
    features = np.random.RandomState(0).normal(size=(3, 32))
    np.testing.assert_allclose(classifier.predict_proba(features), PROBABILITIES[trainer], atol=1e-4)


def test_a_run_folder(decoop):
    run = read_run(STORED / "DePt")
    assert compute_metrics(run.outcomes()) == pytest.approx(run.record["metrics"])
    assert decoop("report", STORED, "--table", "all").out.count("\n| DePt ") == 5
