import csv
import io
import itertools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from decoop.evaluation.metrics import judge
from decoop.evaluation.records import save_predictions
from made_up_runs import TEST_IMAGES, add_run, entries_of, rows_of
from support import result_in


@pytest.fixture
def grid():
    for method, offset in (("DeCoOp", 10), ("CLIP", 0)):
        for dataset, value in (("eurosat", 50), ("dtd", 40)):
            for seed in (1, 2):
                add_run(method, dataset, seed, value + offset + 2 * seed)


def test_table_2_in_the_papers_order_with_averages(decoop, grid):
    assert rows_of(decoop("report", "runs", "--table", "2").out) == [
        ["Method", "n", "dtd H", "dtd Accuracy", "eurosat H", "eurosat Accuracy", "average H", "average Accuracy"],
        ["CLIP", "2", *2 * ["43.00 ± 1.00"], *2 * ["53.00 ± 1.00"], "48.00", "48.00"],
        ["DeCoOp", "2", *2 * ["53.00 ± 1.00"], *2 * ["63.00 ± 1.00"], "58.00", "58.00"],
    ]


def test_every_format_has_the_same_numbers(decoop, grid):
    def report(form):
        return decoop("report", "runs", "--table", "auroc", "--format", form).out

    entries = json.loads(report("json"))
    assert [entry["mean"] for entry in entries] == [43, 53, 48, 53, 63, 58]
    assert [float(row["mean"]) for row in csv.DictReader(io.StringIO(report("csv")))] == [43, 53, 48, 53, 63, 58]
    assert [entry["seeds"] for entry in entries[:3]] == [{"1": 42, "2": 44}, {"1": 52, "2": 54}, {"1": 47, "2": 49}]
    assert [float(row["seed2"]) for row in csv.DictReader(io.StringIO(report("csv")))] == [44, 54, 49, 54, 64, 59]
    assert re.findall(r"\d+\.00", report("latex").split("DeCoOp")[1]) == ["53.00", "1.00", "63.00", "1.00", "58.00"]
    assert "dtd New (open)" in decoop("report", "runs", "--table", "all").out


def test_runs_that_differ_are_never_averaged(decoop):
    add_run("CoOp", "dtd", 1, 10, {"OPTIM.LR": 0.1})
    add_run("CoOp", "dtd", 2, 20, {"OPTIM.LR": 0.2})
    add_run("CoOp", "dtd", 3, 30, {"OPTIM.LR": 0.2, "DATASET.NUM_SHOTS": 4})
    add_run("CoOp", "dtd", 3, 40, {"OPTIM.LR": 0.2}, data="123456ff")
    entries = [e for e in json.loads(decoop("report", "runs", "--format", "json").out) if e["metric"] == "accuracy"]
    assert sorted((e["mean"], e["method"], e["dataset"], e["conditions"]) for e in entries) == [
        (10, "CoOp, OPTIM.LR 0.1", "dtd (split abcdef)", "ViT-B/16, 16 shots, protocol OPT"),
        (20, "CoOp, OPTIM.LR 0.2", "dtd (split abcdef)", "ViT-B/16, 16 shots, protocol OPT"),
        (30, "CoOp", "dtd", "ViT-B/16, 4 shots, protocol OPT"),
        (40, "CoOp, OPTIM.LR 0.2", "dtd (split 123456)", "ViT-B/16, 16 shots, protocol OPT"),
    ]


def test_a_recipe_with_settings_for_each_dataset_is_one_row_but_other_code_is_not(decoop):
    for dataset, rate, value in (("dtd", 0.1, 40), ("eurosat", 0.2, 50)):
        add_run("SHIP", dataset, 1, value, {"OPTIM.LR": rate}, config={"OPTIM.LR": rate})
        add_run("Mine", dataset, 1, value, {"OPTIM.LR": 0.1, "SOURCE": dataset[0]}, config={"OPTIM.LR": 0.1})
    out = decoop("report", "runs", "--table", "auroc").out
    assert rows_of(out)[1:] == [
        ["SHIP", "1", "40.00", "50.00", "45.00"],
        ["Mine, SOURCE d", "1", "40.00", "", ""],
        ["Mine, SOURCE e", "1", "", "50.00", ""],
    ]
    assert "SHIP has other values of OPTIM.LR for some datasets" in out


def test_missing_seeds_are_named_and_partial_rows_get_no_average(decoop, grid):
    add_run("CoOp", "dtd", 1, 50)
    add_run("CoOp", "dtd", 1, 50)  # a copy
    add_run("SHIP", "dtd", 2, None)
    out = decoop("report", "runs", "runs/0", "--table", "auroc").out
    assert ["CoOp", "1", "50.00", "", ""] in rows_of(out)
    assert "Missing seeds of CoOp on dtd: 2.\nMissing seeds of SHIP on dtd: 1, 2." in out
    assert "Missing seeds of CLIP on dtd: 3." in decoop("report", "runs", "--seeds", 1, 2, 3).out
    add_run("CoOp", "dtd", 1, 60)
    decoop("report", "runs", fails="same settings and seed, but other results")


def accuracies(decoop):
    return {(e["method"], e["dataset"]): e["seeds"] for e in entries_of(decoop, metric="accuracy")}


def test_other_images_under_the_same_names_are_other_data(decoop):
    add_run("CoOp", "dtd", 1, 10, content="aaaaaaaa", pool="11111111")
    add_run("CoOp", "dtd", 2, 20, content="bbbbbbbb", pool="11111111")
    add_run("CoOp", "dtd", 3, 30, content="bbbbbbbb", pool="22222222")
    add_run("CLIP", "dtd", 1, 40, content="bbbbbbbb")
    add_run("CoOp", "dtd", 4, 50)  # of an earlier release: it may have had either
    found = accuracies(decoop)
    assert sorted(list(seeds.values()) for seeds in found.values()) == [[10], [20], [30], [40], [50]]
    assert found["CoOp, training images 222222", "dtd (images bbbbbb)"] == {"3": 30}
    assert found["CLIP", "dtd (images bbbbbb)"] == {"1": 40}


def test_records_without_digests_join_later_seeds_unless_the_decoder_differs(decoop):
    add_run("CoOp", "dtd", 1, 10)
    add_run("CoOp", "dtd", 2, 20, content="aaaaaaaa", pool="11111111", device="cuda")
    add_run("CoOp", "dtd", 3, None)
    assert accuracies(decoop) == {("CoOp", "dtd"): {"1": 10, "2": 20}}
    shutil.rmtree("runs/2")
    add_run("CoOp", "dtd", 3, 30, versions={"jpeg": "libjpeg 9.0"})
    assert sorted(map(len, accuracies(decoop).values())) == [1, 2]


def test_rows_with_other_shots_are_named(decoop):
    add_run("CoOp", "dtd", 1, 10, shots={"images": ["dtd/images/a/1.jpg", "dtd/images/a/2.jpg"], "content": "a"})
    add_run("DePt", "dtd", 1, 10, shots={"images": ["copy/a/2.jpg", "copy/a/1.jpg"]})
    add_run("CLIP", "dtd", 1, 10)
    assert "shots than" not in decoop("report", "runs").out
    add_run("SHIP", "dtd", 1, 10, shots={"images": ["dtd/images/a/1.jpg", "dtd/images/a/3.jpg"]})
    add_run("DeCoOp", "dtd", 1, 10, shots={"images": ["dtd/images/a/1.jpg", "dtd/images/a/2.jpg"], "content": "b"})
    notes = decoop("report", "runs", "--format", "csv").err
    assert all(f"{name} had other shots than CoOp on dtd, with seed(s) 1." in notes for name in ("SHIP", "DeCoOp"))


def test_validation_and_test_get_a_table_each(decoop):
    add_run("CoOp", "dtd", 1, 10)
    add_run("CoOp", "dtd", 2, 20, {"TEST.SPLIT": "test"})
    add_run("CoOp", "dtd", 1, 90, {"TEST.SPLIT": "val"})
    add_run("DeCoOp", "dtd", 1, 80, {"TEST.SPLIT": "val"})
    entries = entries_of(decoop, "--paper", metric="accuracy")
    assert [(e["conditions"], e["method"]) for e in entries] == [
        *[("ViT-B/16, 16 shots, protocol OPT", method) for method in ("CoOp", "CoOp (paper)")],
        *[("ViT-B/16, 16 shots, split val, protocol OPT", method) for method in ("CoOp", "DeCoOp")],
    ]
    assert entries[0]["mean"] == 15


def test_varied_settings_are_in_numeric_order(decoop):
    for length in (16, 2, 100):
        add_run("CoOp", "dtd", 1, 50, {"TRAINER.COOP.N_CTX": length})
    add_run("CLIP", "dtd", 1, 5)
    assert [row[0].split()[-1] for row in rows_of(decoop("report", "runs").out)[1:]] == ["CLIP", "2", "16", "100"]


def test_a_row_goes_by_its_trainer_whatever_its_title(decoop):
    rows = {"Zero-shot": "CLIP", "CoOp++": "CoOp", "SoftDePt": "SoftDePt", "SoftDePt (CoOp)": "SoftDePt", "A": "Mine"}
    for title, trainer in reversed(rows.items()):
        add_run(title, "dtd", 1, 50, trainer=trainer)
    assert [row[0] for row in rows_of(decoop("report", "runs").out)[1:]] == list(rows)


def test_keys_that_a_row_ignored_are_named(decoop):
    add_run("CoOp", "dtd", 1, 50)
    assert "ignored" not in decoop("report", "runs").out
    for method, seed in itertools.product(("ProGrad", "SHIP"), (1, 2)):
        add_run(method, "dtd", seed, 50, ignored=["TRAINER.COOP.N_CTX", "TRAINER.COOP.CTX_INIT"])
    note = "SHIP; ProGrad ignored these keys of the config: TRAINER.COOP.CTX_INIT, TRAINER.COOP.N_CTX."
    assert [line for line in decoop("report", "runs").out.splitlines() if "ignored" in line] == [note]
    assert f"% {note}" in decoop("report", "runs", "--format", "latex").out


def test_a_default_that_is_not_recorded_has_its_place_among_the_values(decoop):
    for value in (1e-3, 1e-8, 1e-9):
        add_run(
            "CoOp", "dtd", 1, 50, {"OPTIM.ADAM_EPS": value} if value != 1e-8 else {}, config={"OPTIM.ADAM_EPS": value}
        )
    assert [float(row[0].split()[-1]) for row in rows_of(decoop("report", "runs").out)[1:]] == [1e-9, 1e-8, 1e-3]


def test_a_collapsed_seed_is_named_and_stays_in_the_mean(decoop):
    for seed, new in ((1, 1.6), (2, 19.7)):
        add_run("CoOp", "fgvc_aircraft", seed, {"accuracy": 15, "base": 30 + seed, "new": new})
        add_run("SHIP", "fgvc_aircraft", seed, {"accuracy": 15, "base": 30 + seed, "new": 0.2 * seed**3})
    out = decoop("report", "runs").out
    assert "Seed 1 of CoOp on fgvc_aircraft collapsed: new is 1.60 where the other seeds' median is 19.70." in out
    assert out.count("collapsed") == 1
    assert "10.65 ± 9.05" in out


def test_each_class_has_precision_and_recall(decoop):
    for seed, predicted in ((1, [0, 0, 0, 1]), (2, [0, 0, 0, 0])):
        outcomes = judge(np.eye(2)[predicted], np.zeros(4), np.array([0, 0, 1, 1]), 1)
        save_predictions(add_run("CoOp", "dtd", seed, 50), outcomes, 4 * ["image"], ["banded", "woven"])
    assert rows_of(decoop("report", "runs", "--table", "classes").out) == [
        ["Method", "Dataset", "Class", "n", "Images", "Precision", "Recall", "F1"],
        ["CoOp", "dtd", "banded", "2", "2", "58.33 ± 8.33", "100.00 ± 0.00", "73.33 ± 6.67"],
        ["CoOp", "dtd", "woven", "1 to 2", "2", "100.00", "25.00 ± 25.00", "33.33 ± 33.33"],
    ]


def test_latex_has_datasets_over_their_columns_and_the_best_in_bold(decoop, grid):
    out = decoop("report", "runs", "--table", "2", "--paper", "--format", "latex").out
    assert r"\multicolumn{4}{c}{DTD}" in out
    assert re.findall(r"textbf{(.*?)}", out) == ["53.00", "53.00", "63.00", "63.00", "58.00", "58.00"]
    out = decoop("report", "runs", "--table", "metrics", "--format", "latex").out
    assert out.count(r"\textbf{43.00}") == 1  # the lower calibration error


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
def test_latex_compiles_and_fits_the_page(decoop):
    for dataset, method, seed in itertools.product(TEST_IMAGES, ("CLIP", "CoOp", "[my_own] 5% ^~<|>"), (1, 2)):
        add_run(
            method, dataset, seed, 40 + len(method) * seed, cost={"parameters": 10**7}, seconds={"train": 1e4 * seed}
        )
    for shots, method, seed in itertools.product((1, 2, 4, 8), ("CLIP", "CoOp"), (1, 2)):
        add_run(method, "dtd", seed, 40 + len(method) * seed, {"DATASET.NUM_SHOTS": shots})
    words = ["--table", "all", "--table", "cost", "--against", "CoOp", "--rename", "CLIP", "λ = 1, Ω"]
    tables = decoop("report", "runs", *words, "--format", "latex").out
    page = r"\documentclass{article}\usepackage{booktabs}\textwidth=5.5in\parindent=0pt\begin{document}"
    Path("page.tex").write_text(f"{page}\n{tables}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], capture_output=True, text=True, check=True)
    assert r"Overfull \hbox" not in done.stdout


def test_the_paper_stands_only_beside_its_own_protocol(decoop):
    def papers(table="2"):
        entries = json.loads(decoop("report", "runs", "--paper", "--table", table, "--format", "json").out)
        return {
            (e["dataset"], e["mean"]) for e in entries if e["method"].endswith("(paper)") and e["metric"] == "accuracy"
        }

    add_run("DeCoOp", "eurosat", 1, 60, {"DATASET.NUM_SHOTS": 4})
    add_run("DeCoOp", "eurosat", 1, 60, {"DATASET.BASE_RATIO": 0.5})
    add_run("DeCoOp", "eurosat", 1, 60, {"MODEL.BACKBONE.NAME": "RN50"})
    add_run("CoOp", "eurosat", 1, 60, test_images=200)
    assert papers() == set()
    add_run("DeCoOp", "eurosat", 1, 60)
    assert papers() == {("eurosat", 61.90)}
    for name in TEST_IMAGES:
        add_run("DePt", name, 1, 60)
    assert ("average", 68.03) in papers("1")


def test_names_stay_text(decoop):
    add_run("CLIP", "=1+1 | <b>a_b</b> _x_ 5% & $\\input{x}\n", 1, 50)
    assert r"=1+1 \| \<b\>a_b\</b\> \_x\_ 5% \& \$\\input{x}\\n" in decoop("report", "runs").out
    assert r"5\% \& \$\textbackslash{}input\{x\}" in decoop("report", "runs", "--format", "latex").out
    assert next(csv.DictReader(io.StringIO(decoop("report", "runs", "--format", "csv").out)))["dataset"].startswith(
        "'=1+1"
    )


def test_the_theorems_table(decoop, train, tmp_path):
    decoop("report", ".", fails="No finished run")
    train("DePt", "run")
    header, row = rows_of(decoop("report", "run", "--table", "theorem").out)
    terms = dict(zip(header, row, strict=True))
    assert header[3:6] == ["Δ", "ZS measured", "DePt measured"]
    assert (terms["α"], terms["Δ"]) == ("0.50", f"{result_in(tmp_path / 'run')['theorem']['Delta']:.2f}")


def test_help_and_reports_import_no_torch(grid):
    program = (
        "import contextlib, sys; from decoop.cli.main import COMMANDS, main\n"
        "for command in COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): main([command, '--help'])\n"
        "sys.exit(main(['report', 'runs']) or 'torch' in sys.modules or 'scipy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
