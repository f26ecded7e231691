"""The classifier keeps scikit-learn's rules, so that its tools give right answers."""

import copy
import dataclasses
import pickle
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from decoop.api import OpenWorldClassifier
from decoop.classifier.fitting import Fitting
from support import NAMES, write_photos, write_tiny_clip

CANNOT_APPLY = {"check_estimators_dtypes": "Rounding to integers leaves a row of zeros, which is no embedding."}


@pytest.fixture
def data(photos):
    paths = sorted(photos.rglob("*.png"))
    return np.array(paths), np.array([path.parent.name for path in paths])


@pytest.mark.filterwarnings("ignore:Skipping check")
def test_scikit_learns_own_checks(tmp_path, monkeypatch):
    """They bring arrays of several widths, and an embedding's width is its backbone's. So each gets a tiny CLIP."""
    of = Fitting.of

    def with_backbone_of_that_width(settings, inputs, *rest):
        folder = tmp_path / str(inputs.shape[1])
        if not folder.exists():
            write_tiny_clip(folder, dim=inputs.shape[1])
        return of(dataclasses.replace(settings, backbone=str(folder)), inputs, *rest)

    monkeypatch.setattr(Fitting, "of", with_backbone_of_that_width)
    results = check_estimator(OpenWorldClassifier(), expected_failed_checks=CANNOT_APPLY, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == CANNOT_APPLY.keys()


def test_columns_follow_the_sorted_labels_with_new_classes_among_them(tiny, data, tmp_path):
    classifier = OpenWorldClassifier(["aardvark"], backbone=tiny).fit(*data)
    assert classifier.classes_.tolist() == ["aardvark", *sorted(NAMES[:3])]
    paths = sorted(write_photos(tmp_path / "test", range(4), range(20, 26)).rglob("*.png"))
    labels = np.array([path.parent.name.replace(NAMES[3], "aardvark") for path in paths])
    assert classifier.predict(data[0]).tolist() == data[1].tolist()
    assert get_scorer("roc_auc_ovr")(classifier, paths, labels) > 0.9
    calibrated = CalibratedClassifierCV(FrozenEstimator(classifier)).fit(paths, labels)
    assert calibrated.score(*data) == 1


@pytest.mark.parametrize(
    "labels", [[unicodedata.normalize("NFD", "café"), "trailing ", "Two  Spaces"], [7, -1, 30], [2.0, 0.0, 1.0]]
)
def test_labels_come_back_untouched(tiny, data, labels):
    paths, y = data[0], np.repeat(labels, 6)
    OpenWorldClassifier(backbone=tiny).fit(paths, pd.Series(y)).save("model")
    loaded = OpenWorldClassifier.load("model")
    assert loaded.classes_.tolist() == sorted(labels)
    assert (loaded.predict(paths) == y).all()
    assert loaded.score(paths, y) == 1


def test_numbers_with_class_names_give_the_model_of_the_names(decoop, tiny, data, photos):
    paths, labels = data
    names = [*NAMES[:3], "lynx", "puma"]
    numbered = OpenWorldClassifier([3], class_names=np.array(names), backbone=tiny)
    numbered.fit(paths, [names.index(label) for label in labels]).add_classes([4]).save("model")
    named = OpenWorldClassifier(names[3:], backbone=tiny).fit(paths, labels)
    np.testing.assert_allclose(
        numbered.predict_proba(paths)[:, np.argsort(names)], named.predict_proba(paths), atol=1e-5
    )
    assert OpenWorldClassifier.load("model").class_names == dict(enumerate(names))
    assert "0.png,2," in decoop("predict", "model", photos / "blue jay/0.png", "--format", "csv").out


def test_cross_validation_and_a_search_over_numpy_numbers(tiny, data):
    classifier = OpenWorldClassifier(backbone=tiny)
    assert cross_val_score(classifier, *data, cv=2).tolist() == [1, 1]
    probabilities = cross_val_predict(classifier, *data, cv=2, method="predict_proba")
    assert np.unique(data[1])[probabilities.argmax(axis=1)].tolist() == data[1].tolist()
    options = {"OPTIM.MAX_EPOCH": np.int64(1), "OPTIM.LR": np.float32(0.01)}
    grid = {"seed": np.arange(1, 2), "trainer": np.array(["CoOp"]), "options": [options]}
    GridSearchCV(classifier, grid, cv=2, error_score="raise").fit(*data).best_estimator_.save("model")
    assert OpenWorldClassifier.load("model").options["OPTIM.MAX_EPOCH"] == 1


@pytest.mark.parametrize("keys", [{}, {"trainer": "DePt", "options": {"OPTIM.MAX_EPOCH": 1}}])
def test_a_fitted_classifier_pickles_and_copies_without_its_backbone(tiny, data, keys):
    classifier = OpenWorldClassifier(["lynx"], backbone=tiny, **keys).fit(*data)
    pickled, expected = pickle.dumps(classifier), classifier.predict_proba(data[0])
    assert len(pickled) < 100_000  # the tiny CLIP has 7 MB
    for other in (pickle.loads(pickled), copy.deepcopy(classifier), copy.copy(classifier)):
        np.testing.assert_array_equal(other.predict_proba(data[0]), expected)
        other.add_classes(["puma"])
    assert classifier.predict_proba(data[0]).shape == expected.shape


def test_the_commands_do_not_import_scikit_learn(tiny, photos):
    program = f"""
import sys
from decoop.cli.main import main
assert not main(["fit", "photos", "--new", "lynx", "--backbone", {tiny!r}, "-o", "model"])
assert not main(["predict", "model", "photos"]) and "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
