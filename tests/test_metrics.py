import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, roc_auc_score

from decoop.evaluation.metrics import compute_metrics, judge


@given(st.integers(0, 10_000), st.integers(1, 4), st.integers(1, 4), st.integers(2, 60), st.sampled_from([1, 3, 1000]))
def test_against_scikit_learn_and_all_pairs(seed, num_base, num_new, images, score_levels):
    chance, count = np.random.default_rng(seed), num_base + num_new
    labels = np.r_[0, num_base, chance.integers(count, size=images - 2)]
    probabilities = chance.dirichlet(np.ones(count), images)
    score = chance.integers(score_levels, size=images) / score_levels  # few levels make many ties
    metrics = compute_metrics(judge(np.log(probabilities), score, labels, num_base))

    is_base, predicted = labels < num_base, probabilities.argmax(axis=1)
    in_group = np.where(
        is_base, probabilities[:, :num_base].argmax(1), num_base + probabilities[:, num_base:].argmax(1)
    )
    base, new = (accuracy_score(labels[group], in_group[group]) for group in (is_base, ~is_base))
    right = in_group == labels
    pairs = [
        right[i] * right[j] * ((score[i] > score[j]) + (score[i] == score[j]) / 2)
        for i in np.flatnonzero(is_base)
        for j in np.flatnonzero(~is_base)
    ]
    expected = {
        "accuracy": accuracy_score(labels, predicted),
        "base": base,
        "new": new,
        "h": 2 * base * new / (base + new) if base + new else 0,
        "base_open": accuracy_score(labels[is_base], predicted[is_base]),
        "new_open": accuracy_score(labels[~is_base], predicted[~is_base]),
        "auroc": roc_auc_score(is_base, score),
        "openworld_auc": np.mean(pairs),
    }
    assert {name: metrics[name] / 100 for name in expected} == pytest.approx(expected)


def test_calibration_error_by_hand():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.45, 0.55], [0.45, 0.55]])
    metrics = compute_metrics(judge(np.log(probabilities), np.zeros(4), np.array([0, 1, 1, 1]), 1))
    assert metrics["ece"] == pytest.approx(100 * (0.4 + 0.45) / 2)


def test_metrics_that_need_an_absent_group_are_left_out():
    metrics = compute_metrics(judge(np.log([[0.2, 0.8]]), np.zeros(1), np.array([0]), 1))
    assert metrics.keys() == {"accuracy", "base", "base_open", "ece"}
    assert (metrics["accuracy"], metrics["base"]) == (0, 100)
