"""Regenerate the tables of benchmarks/README.md from a folder of embedding files.

python benchmarks/labels.py FOLDER [SECTION...] [--descriptions FOLDER]
"""

import argparse
import logging
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from softdept_tasks import Task, borrowed_task, load_folder, standard_task
from tabulate import tabulate

from decoop.inputs.descriptions import read_descriptions
from decoop.methods.softdept import unnamed as softdept_unnamed
from decoop.methods.softdept.episodes import Episode, fit_weights
from decoop.methods.softdept.evidence import Summary
from decoop.methods.softdept.method import SoftDePt
from decoop.methods.softdept.unnamed import Unnamed, UnnamedEvidence, UnnamedTerms
from decoop.methods.zeroshot import ZeroShot
from decoop.training.data import PLAIN_TEMPLATE
from decoop.training.unnamed import with_unnamed
from decoop.util.console import log

SEEDS = range(1, 6)
SENTENCES = 10  # for each class
PET_NAMES = (
    "Luna Milo Bella Oliver Charlie Lucy Max Daisy Leo Nala Simba Chloe Jack Lily Loki Sophie Oscar Cleo Jasper Molly "
    "Toby Zoe Felix Stella Henry Penny George Rosie Sam Ruby Buddy Sadie Rocky Maggie Tucker Bailey Duke Lola Teddy "
    "Coco Bentley Gracie Murphy Abby Winston Roxy Louie Ellie Gus Piper Finn"
)
NAMINGS: dict[str, Callable[[int], str]] = {
    "SKU-1037": lambda number: f"SKU-{1037 + number}",
    "7": str,
    "Luna": lambda number: PET_NAMES.split()[number % 51] + " Junior" * (number // 51),
}


def renamed(task: Task, naming: str, share: float = 1.0) -> Task:
    """With meaningless names for that share of the base classes, and at least one."""
    base = list(task.classes.base)
    for number, label in enumerate(random.Random(task.seed).sample(range(len(base)), int(share * len(base)) or 1)):
        base[label] = NAMINGS[naming](number)
    return replace(task, classes=replace(task.classes, base=tuple(base)))


def accuracy(task: Task, checked: bool = True) -> float:
    return task.measure(SoftDePt.fit(with_unnamed(task.data) if checked else task.data, SoftDePt.Options()))["accuracy"]


def show(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]], digits: int = 1) -> None:
    print(f"\n{title}\n\n{tabulate(rows, headers, tablefmt='github', floatfmt=f'.{digits}f')}", flush=True)


class Benchmark:
    def __init__(self, folder: Path, descriptions_folder: Path | None) -> None:
        self.files, self.descriptions_folder = load_folder(folder), descriptions_folder

    def tasks(self, shots: int = 16, seeds: Iterable[int] = SEEDS) -> list[Task]:
        tasks = (standard_task(*item, seed, shots) for seed in seeds for item in self.files.items())
        return [replace(task, template=PLAIN_TEMPLATE) for task in tasks]

    def means(self, tasks: Sequence[Task], measure: Callable[[Task], float]) -> list[float]:
        """Of each dataset, then of those."""
        datasets = dict.fromkeys(task.dataset for task in tasks)
        each = [statistics.fmean(measure(task) for task in tasks if task.dataset == name) for name in datasets]
        return [*each, statistics.fmean(each)]

    def main(self) -> None:
        settings = {"Real names": self.tasks()}
        settings |= {f"All like {naming}": [renamed(task, naming) for task in self.tasks()] for naming in NAMINGS}
        settings |= {f"Half like {n}": [renamed(task, n, 0.5) for task in self.tasks()] for n in ("SKU-1037", "Luna")}
        settings["One like SKU-1037"] = [renamed(task, "SKU-1037", 0) for task in self.tasks()]
        settings |= {f"All like SKU-1037, {n} shots": [renamed(t, "SKU-1037") for t in self.tasks(n)] for n in (4, 1)}
        rows = [
            [title, *self.means(tasks, accuracy), self.means(tasks, lambda task: accuracy(task, checked=False))[-1]]
            for title, tasks in settings.items()
        ]
        show("Accuracy", ["Base names", *self.files, "Mean", "Mean without the check"], rows)

    def detection(self) -> None:
        def flagged(tasks: Sequence[Task], one_by_one: bool = True) -> float:
            return self.means(tasks, lambda task: 100 * bool(with_unnamed(task.data, one_by_one).unnamed))[-1]

        rows = []
        for shots in (1, 2, 4, 8, 16):
            usual = self.tasks(shots, range(1, 21))
            few = [borrowed_task(*item, seed, shots, (3, 1)) for item in self.files.items() for seed in range(1, 21)]
            rows.append([shots, flagged(usual), flagged(usual, one_by_one=False), flagged(few)])
            rows[-1] += [flagged([renamed(task, naming) for task in usual]) for naming in NAMINGS]
        show("Percent of tasks with a name flagged", ["Shots", "Real", "Real, together", "Three real", *NAMINGS], rows)

    def episodes(self) -> list[tuple[str, Episode]]:
        """Real open-world tasks of many shapes. Their seeds are not those of any table."""
        episodes = []
        for name, file in self.files.items():
            half = min(len(file.classnames) // 2, 20)
            shapes = [(shots, (half, half)) for shots in (16, 16, 16, 16, 4, 1)]
            for seed, shape in enumerate(3 * [*shapes, (8, (5, 1)), (8, (2, 3)), (8, (5, 3))], start=100):
                task = borrowed_task(name, file, seed, *shape).sample(300, seed)
                texts, num_base = task.clip.encode_names(PLAIN_TEMPLATE, task.classes.names), len(task.classes.base)
                base = Summary.of(task.shots.features, task.shots.labels, texts[:num_base])
                evidence = UnnamedEvidence(base, Unnamed.of(task.data).common, texts[num_base:], task.clip.logit_scale)
                importance = torch.full(task.labels.shape, 1 / len(task.labels))
                episodes.append((name, Episode(evidence.terms(task.features).stacked(), task.labels, importance)))
        return episodes

    def weights(self) -> None:
        episodes, tasks = self.episodes(), [renamed(task, "SKU-1037") for task in self.tasks()]

        def fitted(*without: str) -> list[float]:
            deviation = torch.tensor([0.0 if term in without else 100.0 for term in UnnamedTerms._fields])
            return fit_weights([e for name, e in episodes if name not in without], 0 * deviation, deviation).tolist()

        def accuracy_with(weights_for: Callable[[str], list[float]]) -> list[float]:
            def measure(task: Task) -> float:
                with mock.patch.object(softdept_unnamed, "WEIGHTS", weights[task.dataset]):
                    return accuracy(task)

            weights = {name: weights_for(name) for name in self.files}
            return self.means(tasks, measure)

        show("Weights", UnnamedTerms._fields, [fitted()], digits=2)
        rows = [
            ["All terms", *accuracy_with(lambda _: fitted())],
            ["Weights from the other sets", *accuracy_with(fitted)],
        ]
        for term in UnnamedTerms._fields[6:]:
            rows.append([f"No `{term}`", *accuracy_with(dict.fromkeys(self.files, fitted(term)).__getitem__)])
        show("Ablation, with codes for all base names", ["", *self.files, "Mean"], rows)

    def descriptions(self) -> None:
        folder = self.descriptions_folder
        paths = {path.stem: path for path in folder.iterdir() if path.stem in self.files} if folder else {}
        tasks = [task for task in self.tasks() if task.dataset in paths]
        if not tasks:
            print("\nFor descriptions, give --descriptions a folder of files named like the embeddings.")
            return
        texts = {name: {k: v[:SENTENCES] for k, v in read_descriptions(path).items()} for name, path in paths.items()}
        rows = []
        for title, chosen in {
            "names": tasks,
            "descriptions": [replace(t, classes=t.classes.described(texts[t.dataset])) for t in tasks],
        }.items():
            zero_shot = self.means(chosen, lambda task: task.measure(ZeroShot((task.template,)))["accuracy"])
            rows += [[f"Zero-shot, {title}", *zero_shot], [f"SoftDePt, {title}", *self.means(chosen, accuracy)]]
        show("Descriptions", ["", *dict.fromkeys(task.dataset for task in tasks), "Mean"], rows)


SECTIONS = ("main", "detection", "weights", "descriptions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .npz files, as `decoop embed` writes them")
    parser.add_argument("sections", nargs="*", metavar="section", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--descriptions", type=Path, metavar="FOLDER", help="holds dtd.json for dtd.npz, and so on")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    log.setLevel(logging.ERROR)
    benchmark = Benchmark(args.folder, args.descriptions)
    for section in args.sections or SECTIONS:
        getattr(benchmark, section)()


if __name__ == "__main__":
    main()
