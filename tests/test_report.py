import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from decoop.datasets.benchmarks import BENCHMARKS
from decoop.evaluation.metrics import METRICS, judge
from decoop.evaluation.records import save_predictions

TEST_IMAGES = {benchmark.name: benchmark.test_images for benchmark in BENCHMARKS}


@pytest.fixture
def add_run(tmp_path):
    def add(method, dataset, seed, value, settings=None, **more):
        folder = tmp_path / "runs" / str(len(list(tmp_path.glob("runs/*"))))
        folder.mkdir(parents=True)
        record = {"decoop_format": 1, "trainer": method, "method": method, "dataset": dataset, "data": "abcdef00"}
        record |= {"seed": seed, "protocol": "OPT", "test_images": TEST_IMAGES.get(dataset, 9)}
        record["settings"] = {"MODEL.BACKBONE.NAME": "ViT-B/16", "DATASET.NUM_SHOTS": 16} | (settings or {})
        if value is None:
            (folder / "settings.json").write_text(json.dumps(record))
            return
        (folder / "result.json").write_text(json.dumps(record | {"metrics": dict.fromkeys(METRICS, value)} | more))
        chance = np.random.default_rng(seed)
        outcomes = judge(-chance.random((20, 2)), chance.random(20), np.arange(20) % 2, 1)
        save_predictions(folder, outcomes, 20 * ["image"], ["a", "b"])

    return add


@pytest.fixture
def grid(add_run):
    for method, offset in (("DeCoOp", 10), ("CLIP", 0)):
        for dataset, value in (("eurosat", 50), ("dtd", 40)):
            for seed in (1, 2):
                add_run(method, dataset, seed, value + offset + 2 * seed)


def rows_of(markdown):
    return [
        [cell.strip() for cell in line.strip("|").split(" |")]
        for line in markdown.splitlines()
        if line.startswith("| ")
    ]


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
    assert r"DeCoOp & 2 & 53.00 $\pm$ 1.00 & 63.00 $\pm$ 1.00 & 58.00 \\" in " ".join(report("latex").split())
    assert "dtd New (open)" in decoop("report", "runs", "--table", "all").out


def test_runs_that_differ_are_never_averaged(decoop, add_run):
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


def test_missing_seeds_are_named_and_partial_rows_get_no_average(decoop, grid, add_run):
    add_run("CoOp", "dtd", 1, 50)
    add_run("CoOp", "dtd", 1, 50)  # a copy
    add_run("SHIP", "dtd", 2, None)
    out = decoop("report", "runs", "runs/0", "--table", "auroc").out
    assert ["CoOp", "1", "50.00", "", ""] in rows_of(out)
    assert "Missing seeds of CoOp on dtd: 2.\nMissing seeds of SHIP on dtd: 1, 2." in out
    assert "Missing seeds of CLIP on dtd: 3." in decoop("report", "runs", "--seeds", 1, 2, 3).out
    add_run("CoOp", "dtd", 1, 60)
    decoop("report", "runs", fails="same settings and seed, but other results")


def test_the_paper_stands_only_beside_its_own_protocol(decoop, add_run):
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


def test_names_stay_text(decoop, add_run):
    add_run("CLIP", "=1+1 | <b>a_b</b> _x_ 5% & $\\input{x}\n", 1, 50)
    assert r"=1+1 \| \<b\>a_b\</b\> \_x\_ 5% \& \$\\input{x}\\n" in decoop("report", "runs").out
    assert r"5\% \& \$\textbackslash{}input\{x\}" in decoop("report", "runs", "--format", "latex").out
    assert next(csv.DictReader(io.StringIO(decoop("report", "runs", "--format", "csv").out)))["dataset"].startswith(
        "'=1+1"
    )


def test_the_theorems_table(decoop, train):
    decoop("report", ".", fails="No finished run")
    train("DePt", "run")
    header, row = rows_of(decoop("report", "run", "--table", "theorem").out)
    terms = dict(zip(header, row, strict=True))
    assert terms["α"] == "0.50"
    assert float(terms["ZS measured"]) <= float(terms["ZS bound"])


def test_every_figure_is_drawn(decoop, grid, add_run, tmp_path):
    assert "Left out shots" in decoop("plot", "runs", "-o", "some", "--format", "svg").err
    decoop("plot", "runs", "--figure", "ratio", fails="two or more values of base ratio")
    for settings in ({"DATASET.NUM_SHOTS": 4}, {"DATASET.BASE_RATIO": 0.2}, {"DATASET.BASE_RATIO": 0.8}):
        add_run("DeCoOp", "dtd $^$", 1, 50, settings)
    paths = decoop("plot", "runs", "-o", "all").out.split()
    assert len(paths) == 6
    for path in paths:
        assert np.ptp(np.asarray(Image.open(path).convert("RGB"), dtype=int), axis=2).max() > 50  # it has coloured data


def test_help_and_reports_import_no_torch(grid):
    program = (
        "import contextlib, sys; from decoop.cli.main import COMMANDS, main\n"
        "for command in COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): main([command, '--help'])\n"
        "sys.exit(main(['report', 'runs']) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
