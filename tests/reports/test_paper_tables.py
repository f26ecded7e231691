"""What papers print: few-shot accuracy and cost, with a choice of rows, names and ±."""

import itertools
import re

import pytest
from scipy import stats

from made_up_runs import add_run, entries_of, rows_of


def add_shots(method, dataset, shots, value, counts=None, settings=None):
    used = {"images": ["a/1.jpg"], "counts": counts or [shots, shots]}
    add_run(method, dataset, 1, value, {"DATASET.NUM_SHOTS": shots} | (settings or {}), shots=used)


def labels(decoop, *words):
    return [row[0] for row in rows_of(decoop("report", "runs", *words).out)[1:]]


def test_a_table_states_the_shots_that_were_used(decoop):
    for shots in (4, 8, 16):
        add_shots("CoOp", "pets", shots, 50, counts=[4, 4])
    add_shots("CoOp", "dtd", 16, 50)
    add_run("CLIP", "pets", 1, 40, {"DATASET.NUM_SHOTS": 8})
    out = decoop("report", "runs").out
    stated = ["4 shots", "8 shots (4 used)", "16 shots (4 to 16 used)"]
    assert re.findall("Results: ViT-B/16, (.*), protocol", out) == stated
    assert re.findall("A base class of (.*) training", out) == ["pets had 4", "pets had 4"]
    assert rows_of(decoop("report", "runs", "--table", "few-shot").out)[0][3:] == stated
    assert [entry["shots_used"] for entry in entries_of(decoop, method="CoOp", metric="h")] == ["4", "4", "16", "4"]


def test_few_shot_accuracy_has_the_shots_as_columns(decoop):
    add_shots("CoOp", "dtd", 16, 56)
    decoop("report", "runs", "--table", "few-shot", fails="two or more numbers of shots")
    add_shots("CoOp", "dtd", 2, 42)
    add_shots("CoOp", "dtd", -1, 70, counts=[20, 30])
    for shots, value in ((2, 52), (16, 66)):
        add_shots("CoOp", "eurosat", shots, value)
        add_shots("GDA", "eurosat", shots, value + shots)
    out = decoop("report", "runs", "--table", "few-shot", "--against", "CoOp").out
    assert out.startswith("Few-shot accuracy: ViT-B/16, protocol OPT\n")
    assert rows_of(out) == [
        ["Method", "Dataset", "n", "2 shots", "16 shots", "all shots (20 to 30 used)"],
        ["CoOp", "dtd", "1", "42.00", "56.00", "70.00"],
        ["CoOp", "eurosat", "1", "52.00", "66.00", ""],
        ["GDA", "eurosat", "1", "54.00", "82.00", ""],
        ["GDA vs CoOp", "eurosat", "1", "+2.00", "+16.00", ""],
        ["CoOp", "average", "", "47.00", "61.00", ""],
    ]
    latex = decoop("report", "runs", "--table", "few-shot", "--format", "latex").out
    assert re.findall(r"textbf{(.*?)}", latex) == ["54.00", "82.00"]
    entries = entries_of(decoop, "--table", "few-shot", method="GDA", metric="accuracy")
    assert {entry["conditions"].split(", ")[1]: entry["mean"] for entry in entries} == {"2 shots": 54, "16 shots": 82}


def test_the_usual_five_numbers_of_shots_fit_one_latex_block(decoop):
    for shots, seed in itertools.product((1, 2, 4, 8, 16), (1, 2)):
        add_run("PromptSRC", "fgvc_aircraft", seed, 50 + seed, {"DATASET.NUM_SHOTS": shots})
    assert decoop("report", "runs", "--table", "few-shot", "--format", "latex").out.count("PromptSRC") == 1


def test_a_few_shot_row_is_one_recipe_or_says_how_its_columns_differ(decoop):
    add_shots("CoOp", "dtd", 1, 40, settings={"OPTIM.MAX_EPOCH": 50, "OPTIM.LR": 0.1})
    for rate in (0.1, 0.2):
        add_shots("CoOp", "dtd", 16, 50 + rate, settings={"OPTIM.MAX_EPOCH": 200, "OPTIM.LR": rate})
    out = decoop("report", "runs", "--table", "few-shot", "--seeds", 1, 2).out
    assert [(row[0], *row[3:]) for row in rows_of(out)[1:]] == [
        ("CoOp, OPTIM.LR 0.1", "40.00", "50.10"),
        ("CoOp, OPTIM.LR 0.2", "", "50.20"),
    ]
    assert "CoOp, OPTIM.LR 0.1 has other values of OPTIM.MAX_EPOCH for some" in out
    assert "1 shot: Missing seeds of CoOp, OPTIM.LR 0.1 on dtd: 2." in out


def add_cost(method, seed, seconds, device="cpu", more=None, **cost):
    cost = {"parameters": 8192, "peak_memory": 2e9} | cost
    add_run(method, "dtd", seed, 50, seconds={"train": seconds, "test": 99}, device=device, cost=cost, **(more or {}))


def test_cost_is_of_whole_runs(decoop):
    add_cost("CoOp", 1, 0, more={"loaded_from": "elsewhere"})  # the same model, scored again
    add_cost("CoOp", 1, 10, images_per_second=30)
    add_cost("CoOp", 2, 20, peak_memory=3e9)
    add_cost("CoOp", 3, 1, peak_memory=1e9, resumed=True)
    add_cost("CoOp", 1, 0, more={"loaded_from": "elsewhere", "protocol": "base"})
    add_cost("DePt", 1, 0, more={"loaded_from": "elsewhere"})
    add_run("SHIP", "dtd", 1, 50, seconds={"train": 7}, device="cpu")  # of an earlier release
    out = decoop("report", "runs", "--table", "cost").out
    assert rows_of(out) == [
        ["Method", "Dataset", "n", "Parameters", "Training (s)", "Images/s", "Memory (GB)"],
        ["CoOp", "dtd", "1 to 3", "8,192", "15.00 ± 5.00", "30.0", "2.50 ± 0.50"],
        ["SHIP", "dtd", "1", "", "7.00", "", ""],
        ["DePt", "dtd", "1", "8,192", "", "", ""],
    ]
    assert re.findall(r"of (\w+) on dtd leave out seed\(s\) (\d)", out) == [("CoOp", "3"), ("DePt", "1")]


def test_each_kind_of_device_has_its_own_costs(decoop):
    for seed, (seconds, device) in enumerate(
        [(100, "cpu"), (1, "cuda:0 (H100)"), (3, "cuda:1 (H100)"), (9, "cuda (T4)")]
    ):
        add_cost("CoOp", seed, seconds, device)
    entries = entries_of(decoop, "--table", "cost", metric="train_seconds")
    means = {entry["conditions"].split("device ")[1]: entry["mean"] for entry in entries}
    assert decoop("report", "runs", "--table", "cost").out.count("Memory is the whole process's") == 1
    assert means == {"cpu": 100, "cuda (H100)": 2, "cuda (T4)": 9}
    assert [entry["n"] for entry in entries_of(decoop, metric="accuracy")] == [4]


@pytest.fixture
def ablation():
    add_run("CLIP", "dtd", 1, 40)
    add_run("GDA", "dtd", 1, 90)
    for rate in (1, 2):
        add_run("CoOp", "dtd", 1, 50 + rate, {"OPTIM.LR": rate})


def test_rows_are_chosen_and_ordered(decoop, ablation):
    assert labels(decoop, "--rows", "coop", "CLIP") == ["CoOp, OPTIM.LR 1", "CoOp, OPTIM.LR 2", "CLIP"]
    latex = decoop("report", "runs", "--table", "auroc", "--format", "latex", "--rows", "CLIP", "CoOp, OPTIM.LR 1").out
    assert re.findall(r"\d\d\.00}?", latex) == ["40.00", "51.00}"]  # the best of those that are shown
    decoop("report", "runs", "--rows", "CLIP", "CoCo", fails="no row 'CoCo'. The rows are 'CLIP', 'CoOp, OPTIM.LR 1'")


def test_rows_are_renamed(decoop, ablation):
    assert labels(decoop, "--rename", "CoOp", "Ours")[1:3] == ["Ours, OPTIM.LR 1", "Ours, OPTIM.LR 2"]
    words = ["--rename", "CoOp, OPTIM.LR 2", "Ours (λ)", "--rename", "CLIP", "Zero-shot", "--against", "CLIP"]
    words += ["--rows", "Ours (λ)", "CLIP"]
    assert labels(decoop, *words) == ["Ours (λ)", "Zero-shot", "Ours (λ) vs Zero-shot"]
    assert r"Ours ($\lambda$) vs Zero-shot" in decoop("report", "runs", *words, "--format", "latex").out
    decoop("report", "runs", "--rename", "GDA", "CLIP", fails="'CLIP' and 'GDA' cannot both be called 'CLIP'")
    decoop("report", "runs", "--rename", "GAD", "Ours", fails="no row 'GAD'")


def test_the_spread_is_chosen_and_named(decoop):
    values = [40, 50, 63]
    for seed, value in enumerate(values, 1):
        add_run("CoOp", "dtd", seed, value)

    def report(spread, *words):
        return decoop("report", "runs", "--table", "auroc", "--spread", spread, *words).out

    widths = {
        "std": stats.tstd(values, ddof=0),
        "sem": stats.sem(values),
        "ci": stats.sem(values) * stats.t.isf(0.025, 2),
    }
    for spread, width in widths.items():
        assert rows_of(report(spread))[1][2] == f"51.00 ± {width:.2f}"
        assert rf"\pm {width:.2f}" in report(spread, "--format", "latex")
    assert "± is the standard error" in report("sem")
    assert "pm" not in report("none", "--format", "latex")
