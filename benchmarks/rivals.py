"""The measurements of KgCoOp, GMoP, Tip-Adapter and GDA in docs/results.md and benchmarks/README.md.

python benchmarks/rivals.py record OUTPUT          a sweep's runs, as the lines of docs/measurements/rivals.csv
python benchmarks/rivals.py readings EMBEDDINGS    other ways to run Tip-Adapter and GDA
"""

import csv
import json
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from softdept_tasks import Task, load_folder, standard_task
from tabulate import tabulate
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.inputs.classes import Classes
from decoop.methods.dept import DePt
from decoop.methods.gda import GDA, new_discriminant
from decoop.methods.tip_adapter import TipAdapter
from decoop.training.method import Method, Prediction, Scorer, without_detector

RECORDED = ("accuracy", "base", "new", "h", "base_open", "new_open", "auroc", "openworld_auc", "ece")
SHOWN = ("accuracy", "base", "new", "base_open", "new_open", "openworld_auc")


def record(output: Path) -> None:
    rows = []
    for path in output.rglob("result.json"):
        run = json.loads(path.read_text(encoding="utf-8"))
        metrics = (f"{run['metrics'][name]:.2f}" for name in RECORDED)
        dataset, shots = run["dataset"].removesuffix(" (embeddings)"), run["settings"]["DATASET.NUM_SHOTS"]
        rows.append([dataset, run["method"], shots, run["seed"], *metrics])
    header = ["dataset", "method", "shots", "seed", *RECORDED]
    csv.writer(sys.stdout, lineterminator="\n").writerows([header, *sorted(rows)])


class PooledGDA(Method):
    """GDA without the gate. One softmax takes both groups' logits, each group's Gaussian ones centred on 0."""

    gda: GDA

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        texts, gda = clip.encode_names(self.gda.template, classes.names), self.gda
        new = new_discriminant(gda.views, texts[len(classes.base) :])

        def score(features: Tensor) -> Prediction:
            gaussians = torch.cat([gda.base_alpha * gda.base(features), gda.new_alpha * new(features)], dim=1)
            return without_detector(clip.logit_scale * features @ texts.T + gaussians, len(classes.base))

        return score


def show(results: Iterable[tuple[str, dict[str, float]]]) -> None:
    runs: dict[str, list[dict[str, float]]] = {}
    for title, metrics in results:
        runs.setdefault(title, []).append(metrics)
    rows = [[title, *(fmean(run[name] for run in own) for name in SHOWN)] for title, own in runs.items()]
    print(tabulate(rows, ["", *SHOWN], tablefmt="github", floatfmt=".1f"), flush=True)


def readings(folder: Path) -> None:
    def variants(task: Task) -> dict[str, Method]:
        tip, gda = TipAdapter.fit(task.data, TipAdapter.Options()), GDA.fit(task.data, GDA.Options())
        return {
            "TipAdapter": tip,
            "weights chosen for base accuracy": replace(tip, open=tip.closed),
            "those weights, inside DePt": DePt(replace(tip, open=tip.closed), "max"),
            "the authors' starting weights": replace(tip, open=(1.17, 1.0)),
            "GDA": gda,
            "one weight for both groups": replace(gda, new_alpha=gda.base_alpha),
            "one softmax over both groups": PooledGDA(gda),
        }

    tasks = (standard_task(*item, seed) for item in load_folder(folder).items() for seed in range(1, 6))
    show((title, task.measure(method)) for task in tasks for title, method in variants(task).items())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["record", output]:
            record(Path(output))
        case ["readings", embeddings]:
            readings(Path(embeddings))
        case _:
            sys.exit(__doc__)
