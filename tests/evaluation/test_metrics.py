import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, precision_recall_fscore_support, roc_auc_score

from decoop.evaluation import theorem
from decoop.evaluation.metrics import class_metrics, compute_metrics, judge


@given(st.integers(0, 10_000), st.integers(1, 4), st.integers(1, 4), st.integers(2, 60), st.sampled_from([1, 3, 1000]))
def test_against_scikit_learn_and_all_pairs(seed, num_base, num_new, images, score_levels):
    rng, count = np.random.default_rng(seed), num_base + num_new
    labels = np.r_[0, num_base, rng.integers(count, size=images - 2)]
    probabilities = rng.dirichlet(np.ones(count), images)
    score = rng.integers(score_levels, size=images) / score_levels  # few levels make many ties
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


@given(st.integers(0, 10_000))
def test_each_class_against_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    outcomes = judge(-rng.random((8, 5)), np.zeros(8), rng.integers(5, size=8), 2)
    found = [
        [own.get(name, np.nan) / 100 for own in class_metrics(outcomes, 5)] for name in ("precision", "recall", "f1")
    ]
    expected = precision_recall_fscore_support(
        outcomes.labels, outcomes.predicted, labels=range(5), zero_division=np.nan
    )
    np.testing.assert_allclose(found, expected[:3])


def test_the_theorems_terms_by_hand():
    # Two base classes and two new ones. The images are of classes 0, 1 and 2.
    zero_shot = np.array([[2, 2, 3, 1], [1.5, 0.5, 3, 3], [4, 3, 0.125, 0.875]]) / 8
    tuned = np.array([[8, 0, 4, 4], [1, 1, 7, 7], [5, 5, 3, 3]]).clip(min=1e-12) / 16
    terms = theorem.measure(
        theorem.losses(np.log(zero_shot), np.log(tuned), np.array([0, 1, 2]), 2), np.array([0, 1, 2]) < 2
    )
    # Zero-shot gives the true group 1/2, 1/4 and 1/8, and within it the label 1/2, 1/4 and 1/8: 1, 2 and 3 bits
    # each time. The tuned model gives the two base labels 1 and 1/2 within their group: 0 and 1 bits.
    bits = {
        "epsilon": 2,
        "delta": 3,  # the new image's 3, which is more than the base images' 1.5
        "Delta": 3 - 0.5,
        "zero_shot_loss": (2 + 4 + 6) / 3,
        "dept_loss": (1 + 3 + 6) / 3,
        "zero_shot_bound": 5,
        "dept_bound": 5 - 2.5 * 2 / 3,
    }
    assert terms == pytest.approx({"alpha": 2 / 3} | {name: value * np.log(2) for name, value in bits.items()})


def test_a_tuned_model_that_is_worse_has_a_negative_gain():
    zero_shot, tuned = np.full((2, 4), 1 / 4), np.array([[1, 7, 4, 4], [4, 4, 4, 4]]) / 16
    terms = theorem.measure(theorem.losses(np.log(zero_shot), np.log(tuned), np.array([0, 2]), 2), np.array([0, 2]) < 2)
    in_bits = [terms[name] / np.log(2) for name in ("Delta", "zero_shot_loss", "dept_loss")]
    assert in_bits == pytest.approx([1 - 3, 2, 3])
