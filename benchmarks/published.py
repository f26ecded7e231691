"""Computes the docs' tables of results from the runs in docs/measurements/, and writes them into the pages.

    python benchmarks/published.py

A page holds each table under a line such as `<!-- table: paper accuracy -->`, which names a function here. The two
figures that need nothing but metrics are drawn again too.
"""

import csv
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from decoop.evaluation.metrics import METRICS
from decoop.evaluation.records import RunRecord
from decoop.reports.drawing import picture
from decoop.reports.estimates import Stat
from decoop.reports.figures import FIGURES
from decoop.reports.labels import HEADINGS
from decoop.reports.paper import SHOTS, published
from decoop.reports.plots import Subject

PROJECT = Path(__file__).parents[1]
PAGES = ("README.md", "docs/results.md", "benchmarks/README.md")
TABLE = re.compile(r"^(<!-- table: (.+) -->\n)(?:\|.*\n)*", re.MULTILINE)

IMAGE_SETS = {"caltech101": "Caltech101", "oxford_flowers": "Flowers102", "eurosat": "EuroSAT"}
# SoftDePt was designed on the development sets alone.
HELD_OUT = {
    "caltech101": "Caltech101",
    "fgvc_aircraft": "Aircraft",
    "stanford_cars": "Cars",
    "sun397": "SUN397",
    "ucf101": "UCF101",
}
DEVELOPMENT = {"dtd": "DTD", "eurosat": "EuroSAT", "oxford_flowers": "Flowers102", "oxford_pets": "Pets"}
IMAGE_METHODS = ("CLIP", "PromptEnsemble", "CoOp", "CoCoOp", "SHIP", "DeCoOp", "ZeroshotCLIP", "DePt", "SoftDePt")
EMBEDDING_METHODS = ("CLIP", "ZeroshotCLIP", "CoOp", "DePt", "DeCoOp", "SoftDePt", "SoftDePt (transductive)")
CLOSED_FORM = ("ZeroshotCLIP", "TipAdapter", "GDA", "SoftDePt")
OPEN_WORLD_METRICS = ("h", "base_open", "new_open", "auroc", "openworld_auc", "ece")
# Each method's Base, New and H on EuroSAT at ViT-B/16, as published. MMRL++'s are from a rerun of its authors' code.
TOWER_METHODS = {
    "ZeroshotCLIP": "",
    "LinearProbe": "",
    "MaPLe": "94.07 / 73.23 / 82.35",
    "PromptSRC": "92.90 / 73.90 / 82.32",
    "MMA": "85.46 / 82.34 / 83.87",
    "CLIPLoRA": "",
    "SkipTuning": "92.47 / 83.00 / 87.48",
    "MMRL++": "95.73 / 84.17 / 89.58",
}

Rows = list[list[str]]


@functools.cache
def read(name: str) -> list[dict[str, str]]:
    with (PROJECT / "docs/measurements" / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def recorded(file: str, metric: str, **wanted: str) -> Stat:
    """Over the seeds of the runs that have those values in those columns."""
    runs = (run for run in read(file) if wanted.items() <= run.items())
    return Stat.of({int(run["seed"]): float(run[metric]) for run in runs})


def measured(backbone: str, method: str, dataset: str, metric: str) -> Stat:
    return recorded("runs.csv", metric, backbone=backbone, method=method, dataset=dataset)


def cell(stat: Stat | None, digits: int = 2) -> str:
    if stat is None:
        return ""
    return f"{stat.mean:.{digits}f}" + (f" ± {stat.std:.{digits}f}" if stat.std and stat.std >= 0.005 else "")


def paper(metric: str, *methods: str) -> Rows:
    rows = [["Method", *(title for name in IMAGE_SETS.values() for title in (name, "Paper"))]]
    for method in methods or IMAGE_METHODS:
        stats = (source("ViT-B/16", method, name, metric) for name in IMAGE_SETS for source in (measured, published))
        rows.append([method, *map(cell, stats)])
    return rows


def open_world() -> Rows:
    rows = [["Method", *(f"`{metric}`" for metric in OPEN_WORLD_METRICS[1:])]]
    for method in IMAGE_METHODS:
        means = (mean_over(IMAGE_SETS, "ViT-B/16", method, metric) for metric in OPEN_WORLD_METRICS[1:])
        rows.append([method, *means])
    return rows


def by_dataset(datasets: dict[str, str], *methods: str) -> Rows:
    rows = [["Method", *datasets.values(), "Mean"]]
    for method in methods or EMBEDDING_METHODS:
        cells = (f"{measured('ViT-B/32', method, name, 'accuracy').mean:.1f}" for name in datasets)
        rows.append([method, *cells, mean_over(datasets, "ViT-B/32", method, "accuracy")])
    return rows


def by_metric(datasets: dict[str, str], *methods: str) -> Rows:
    metrics = ("accuracy", *OPEN_WORLD_METRICS)
    rows = [["Method", *(f"`{metric}`" for metric in metrics)]]
    for method in methods or EMBEDDING_METHODS:
        rows.append([method, *(mean_over(datasets, "ViT-B/32", method, metric) for metric in metrics)])
    return rows


def mean_over(datasets: dict[str, str], backbone: str, method: str, metric: str) -> str:
    return f"{fmean(measured(backbone, method, name, metric).mean for name in datasets):.1f}"


def same_shots() -> Rows:
    rows = [["DeCoOp on EuroSAT", "Runs", "Accuracy", "H"]]
    for code, title in {"ours": "This project", "authors": "The authors' code"}.items():
        runs = [run for run in read("same_shots.csv") if run["code"] == code]
        stats = (Stat.of(dict(enumerate(float(run[metric]) for run in runs))) for metric in ("accuracy", "h"))
        rows.append([title, str(len(runs)), *map(cell, stats)])
    return [*rows, ["The paper", "", *(cell(published("ViT-B/16", "DeCoOp", "eurosat", m)) for m in ("accuracy", "h"))]]


def augmentation() -> Rows:
    metrics = ("accuracy", "h", "base", "new")
    rows = [["On EuroSAT", "Seeds", "Accuracy", "H", "`base`", "`new`"]]
    for method in ("CoCoOp", "CoCoOp (augmented)"):
        stats = [measured("ViT-B/16", method, "eurosat", metric) for metric in metrics]
        rows.append([method, str(stats[0].n), *map(cell, stats)])
    return [*rows, ["The paper", "", *(cell(published("ViT-B/16", "CoCoOp", "eurosat", m)) for m in metrics)]]


def rival(method: str, dataset: str, metric: str, shots: int = 16) -> Stat:
    if method in ("CoOp", "DeCoOp"):
        return measured("ViT-B/32", method, dataset, metric)
    shots = 16 if method == "ZeroshotCLIP" else shots
    return recorded("rivals.csv", metric, method=method, dataset=dataset, shots=str(shots))


def rival_mean(method: str, metric: str, shots: int = 16) -> str:
    return f"{fmean(rival(method, name, metric, shots).mean for name in DEVELOPMENT):.1f}"


def rivals_accuracy() -> Rows:
    rows = [["Method", *DEVELOPMENT.values(), "Mean", "Mean at 4 shots", "Mean at 1 shot"]]
    for method in CLOSED_FORM:
        means = (rival_mean(method, "accuracy", shots) for shots in (16, 4, 1))
        rows.append([method, *(cell(rival(method, name, "accuracy")) for name in DEVELOPMENT), *means])
    return rows


def rivals_metrics() -> Rows:
    metrics = ("base", "new", *OPEN_WORLD_METRICS)
    rows = [[method, *(rival_mean(method, metric) for metric in metrics)] for method in CLOSED_FORM]
    return [["Method", *(f"`{metric}`" for metric in metrics)], *rows]


def rivals_trained(dataset: str, *methods: str) -> Rows:
    metrics = ("accuracy", "base", "new", "auroc", "openworld_auc")
    rows = [[DEVELOPMENT[dataset], "Seeds", *(f"`{metric}`" for metric in metrics)]]
    for method in methods:
        stats = [rival(method, dataset, metric) for metric in metrics]
        rows.append([method, str(stats[0].n), *(f"{stat.mean:.1f}" for stat in stats)])
    return rows


def tower_cells(dataset: str, method: str, *metrics: str, descriptions: str = "") -> list[str]:
    wanted = {"dataset": dataset, "method": method, "descriptions": descriptions}
    return [cell(recorded("towers.csv", metric, **wanted), digits=1) for metric in metrics]


def towers() -> Rows:
    both = "accuracy", "openworld_auc"
    rows = [["Method", "Base", "New", "H", "Published", "Accuracy", "OpenworldAUC"]]
    rows[0] += ["Accuracy under SoftDePt", "OpenworldAUC under SoftDePt"]
    for method, figures in TOWER_METHODS.items():
        around = "SoftDePt" if method == "ZeroshotCLIP" else f"SoftDePt ({method})"
        rows.append([method, *tower_cells("eurosat", method, "base", "new", "h"), figures])
        rows[-1] += tower_cells("eurosat", method, *both)
        rows[-1] += ["", ""] if method == "LinearProbe" else tower_cells("eurosat", around, *both)  # it tunes nothing
    return rows


def adapting(dataset: str, descriptions: str = "") -> Rows:
    metrics = "accuracy", "base", "new", "h", "openworld_auc", "ece"
    rows = [[IMAGE_SETS[dataset], *(HEADINGS[metric] for metric in metrics)]]
    for method in ("SoftDePt", "SoftDePt (adapted)", "SoftDePt (4 views, adapted)"):
        rows.append([method, *tower_cells(dataset, method, *metrics, descriptions=descriptions)])
    return rows


TABLES: dict[str, Callable[..., Rows]] = {
    "paper": paper,
    "open-world": open_world,
    "held-out": functools.partial(by_dataset, HELD_OUT),
    "development": functools.partial(by_dataset, DEVELOPMENT),
    "held-out-metrics": functools.partial(by_metric, HELD_OUT),
    "rivals-accuracy": rivals_accuracy,
    "rivals-metrics": rivals_metrics,
    "rivals-trained": rivals_trained,
    "same-shots": same_shots,
    "augmentation": augmentation,
    "towers": towers,
    "adapting": adapting,
}


def markdown(rows: Sequence[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |\n".replace("  ", " ") for row in rows)
    return "".join([header, "|---" * len(rows[0]) + "|\n", *body])


def with_tables(page: str) -> str:
    def table(marker: re.Match[str]) -> str:
        name, *arguments = marker[2].split()
        return marker[1] + markdown(TABLES[name](*arguments))

    return TABLE.sub(table, page)


def draw_figures(backbone: str, dataset: str) -> None:
    settings = {"MODEL.BACKBONE.NAME": backbone, "DATASET.NUM_SHOTS": SHOTS}
    runs = []
    for line in read("runs.csv"):
        if (line["backbone"], line["dataset"]) == (backbone, dataset) and line["method"] in IMAGE_METHODS:
            record = line | {"trainer": line["method"], "data": "", "protocol": "OPT", "settings": settings}
            metrics = {metric: float(line[metric]) for metric in METRICS}
            runs.append(RunRecord(PROJECT, record | {"seed": int(line["seed"]), "metrics": metrics}))
    for name in ("changes", "new-accuracy"):
        with picture(PROJECT / f"docs/figures/{name}.png") as figure:
            FIGURES[name](figure, Subject(runs))


if __name__ == "__main__":
    for path in map(PROJECT.joinpath, PAGES):
        path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
    draw_figures("ViT-B/16", "eurosat")
