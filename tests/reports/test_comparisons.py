"""Paired differences, and the tables of the base-to-new and transfer protocols."""

import numpy as np
import pytest
from scipy import stats

from made_up_runs import add_run, entries_of, rows_of


def add_seeds(method, dataset, values, settings=None):
    for seed, value in enumerate(values, 1):
        add_run(method, dataset, seed, value, settings)


def interval(decoop, against, dataset="dtd"):
    (entry,) = entries_of(decoop, "--against", against, against=against, dataset=dataset, metric="accuracy")
    return entry["low"], entry["high"]


def test_a_difference_is_paired_by_seed(decoop):
    add_seeds("CoOp", "dtd", [40, 50, 60])
    add_seeds("DeCoOp", "dtd", [41, 52, 63, 99])  # the last has no partner
    assert interval(decoop, "CoOp") == pytest.approx(stats.ttest_rel([41, 52, 63], [40, 50, 60]).confidence_interval())
    row = rows_of(decoop("report", "runs", "--against", "coop").out)[-1]
    assert row[:4] == ["DeCoOp vs CoOp", "dtd", "3", "+2.00 (-0.48, 4.48)"]
    assert "DeCoOp vs CoOp on dtd leaves out seed(s) 4, which only" in decoop("report", "runs", "--against", "CoOp").out


@pytest.mark.parametrize(
    ("gains", "unit"),
    [([[1, 1.1, 0.9], [5, 5.1, 4.9], [-2, -2, -2.1]], "dataset"), ([[-3, 1, 5], [-3, 1.1, 5], [-3, 1, 5.2]], "seed")],
)
def test_the_average_does_not_count_every_run_as_independent(decoop, gains, unit):
    for dataset, own in zip(("dtd", "eurosat", "ucf101"), gains, strict=True):
        add_seeds("CoOp", dataset, [50, 50, 50])
        add_seeds("DeCoOp", dataset, [50 + gain for gain in own])
    means = np.mean(gains, axis=int(unit == "dataset"))
    assert interval(decoop, "CoOp", "average") == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval())


def test_one_zero_shot_run_stands_for_every_seed(decoop):
    add_seeds("CLIP", "dtd", [40])
    add_seeds("CoOp", "dtd", [41, 42, 46])
    low, high = stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    assert interval(decoop, "CLIP") == pytest.approx((low, high))
    assert interval(decoop, "CoOp") == pytest.approx((-high, -low))
    assert "seed(s)" not in (out := decoop("report", "runs", "--against", "CLIP").out)
    assert "Missing" not in out


def test_but_not_where_the_seed_draws_the_test_images(decoop):
    add_seeds("CLIP", "dtd", [40], {"DATASET.BASE_RATIO": 0.5})
    add_seeds("CoOp", "dtd", [41, 42, 46], {"DATASET.BASE_RATIO": 0.5})
    assert interval(decoop, "CLIP") == (None, None)


def test_differences_that_never_vary_get_no_interval(decoop):
    add_seeds("CLIP", "dtd", [40.1] * 3)
    add_seeds("PromptEnsemble", "dtd", [43.3] * 3)
    assert interval(decoop, "CLIP") == (None, None)


def test_the_row_to_compare_with_must_be_one(decoop):
    for rate in (0.1, 0.2):
        add_seeds("CoOp", "dtd", [40, 50 + rate], {"OPTIM.LR": rate})
    decoop("report", "runs", "--against", "CoOp", fails="one of 'CoOp, OPTIM.LR 0.1', 'CoOp, OPTIM.LR 0.2'")
    decoop("report", "runs", "--against", "SHIP", fails="Nothing can be compared with 'SHIP'")
    assert "+0.05" in decoop("report", "runs", "--against", "CoOp, OPTIM.LR 0.1").out


def test_base_to_new_comes_from_the_separate_tests(decoop):
    add_run("DeCoOp", "dtd", 1, 11)
    assert "one open-world output" in decoop("report", "runs").out
    decoop("report", "runs", "--table", "base-to-new", fails="SUBSAMPLE_CLASSES base and with new")
    tests = {"dtd": {"base": [80, 80, 5], "new": [10, 30]}, "eurosat": {"base": [40, 40], "new": [60, 60]}}
    for dataset, sides in tests.items():
        for side, values in sides.items():
            for seed, value in enumerate(values, 1):
                add_run("DeCoOp", dataset, seed, value, {"DATASET.SUBSAMPLE_CLASSES": side}, protocol=side)
    out = decoop("report", "runs", "--table", "base-to-new").out
    assert [cell.split()[0] for cell in rows_of(out)[1][2:]] == [
        *("80.00", "20.00", "32.00"),
        *("40.00", "60.00", "48.00"),
        *("60.00", "40.00", "48.00"),
    ]
    assert "Missing seeds of DeCoOp on dtd: 3." in out
    assert "open-world" not in out


def add_base_and_new(method, dataset, base, new):
    for side, values in (("base", base), ("new", new)):
        for seed, value in enumerate(values, 1):
            add_run(method, dataset, seed, value, {"DATASET.SUBSAMPLE_CLASSES": side}, protocol=side)


def h_entries(decoop):
    entries = entries_of(decoop, "--table", "base-to-new", "--against", "CoOp", metric="h")
    return {(entry["method"], entry["against"], entry["dataset"]): entry for entry in entries}


def test_a_difference_in_h_is_that_of_the_two_printed_values(decoop):
    add_base_and_new("CoOp", "dtd", [80, 82, 78], [10, 30, 50])
    add_base_and_new("CoOp", "eurosat", [40, 45, 41], [90, 60, 70])
    add_base_and_new("DeCoOp", "dtd", [81, 85, 80], [50, 55, 52])
    add_base_and_new("DeCoOp", "eurosat", [70, 72, 60], [80, 71, 75])
    h = {key: entry["mean"] for key, entry in h_entries(decoop).items()}
    assert h["CoOp", "", "average"] == pytest.approx(stats.hmean([61, 155 / 3]))
    for dataset in ("dtd", "eurosat", "average"):
        assert h["DeCoOp", "CoOp", dataset] == pytest.approx(h["DeCoOp", "", dataset] - h["CoOp", "", dataset])


def test_its_interval_is_the_paired_one_where_base_and_new_are_equal(decoop):
    add_base_and_new("CoOp", "dtd", *2 * [[40, 50, 60]])
    add_base_and_new("DeCoOp", "dtd", *2 * [[41, 52, 63]])
    entry = h_entries(decoop)["DeCoOp", "CoOp", "dtd"]
    assert (entry["low"], entry["high"]) == pytest.approx(stats.ttest_1samp([1, 2, 3], 0).confidence_interval())


def test_transfer_tables_hold_the_source_and_zero_shot(decoop):
    trained = {"DATASET.BASE_FRACTION": 1.0}
    add_run("CoOp", "ucf101", 1, 70, trained, protocol="closed-world")
    add_run("CoOp", "ucf101", 1, 99, trained | {"OPTIM.LR": 1.0}, protocol="closed-world")  # never transferred
    add_run("CoOp", "dtd", 1, 99, trained, protocol="closed-world")  # trained on a target
    for dataset, metrics in (("dtd", 40), ("eurosat", 50), ("sketches", {"accuracy": 30, "base": 30})):
        add_run("CoOp", dataset, 1, metrics, trained | {"TRAINED_ON": "ucf101"}, protocol="cross-dataset")
    for dataset, value in (("ucf101", 60), ("dtd", 42), ("eurosat", 44), ("sketches", 33), ("food101", 99)):
        add_run("CLIP", dataset, 1, value, {"DATASET.NUM_SHOTS": 4})
    add_run("CLIP", "dtd", 1, 99, {"TEST.SPLIT": "val"})
    assert rows_of(decoop("report", "runs", "--table", "cross-dataset").out) == [
        ["Method", "n", "ucf101 (source) Accuracy", "dtd Accuracy", "eurosat Accuracy", "average Accuracy"],
        ["CLIP", "1", "60.00", "42.00", "44.00", "43.00"],
        ["CoOp", "1", "70.00", "40.00", "50.00", "45.00"],
    ]
    assert rows_of(decoop("report", "runs", "--table", "domain").out)[1:] == [
        ["CLIP", "1", "60.00", "33.00"],
        ["CoOp", "1", "70.00", "30.00"],
    ]
