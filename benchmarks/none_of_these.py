"""Regenerate the tables of benchmarks/README.md from a folder of embedding files.

python benchmarks/none_of_these.py FOLDER [SECTION...]
"""

import argparse
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from softdept_tasks import Task, borrowed_task, load_folder, standard_task
from tabulate import tabulate
from torch import Tensor

from decoop.backbone.clip import load_backbone
from decoop.backbone.vocabulary import SIZE, encode_vocabulary
from decoop.evaluation.metrics import wins
from decoop.inputs.classes import Classes
from decoop.methods.softdept.method import PRIOR, SoftDePt
from decoop.model import listed
from decoop.training.data import PLAIN_TEMPLATE, TrainingData
from decoop.training.shots import Shots

SEEDS = range(1, 11)
IMAGES = 900  # of the set itself, and again of the other sets together
MEASURES = ("Listed rejected", "Unrelated caught", "Withheld caught", "AUROC, withheld", "AUROC, unrelated")


@dataclass(frozen=True)
class Inbox:
    dataset: str
    data: TrainingData
    listed: Tensor  # test images of the listed classes
    withheld: Tensor  # of the set's other classes
    unrelated: Tensor  # of the other sets

    def changed(self, **fields: Any) -> "Inbox":
        return replace(self, data=replace(self.data, **fields))

    def by_names_alone(self) -> "Inbox":
        return self.changed(classes=Classes((), self.data.classes.names))

    def with_codes(self) -> "Inbox":
        codes = tuple(f"SKU-{1037 + label}" for label in range(len(self.data.classes.base)))
        return self.changed(classes=replace(self.data.classes, base=codes), unnamed=codes)

    def measure(self, score: listed.Measure) -> list[float]:
        good, near, far = (score(images).numpy() for images in (self.listed, self.withheld, self.unrelated))
        below = [(scores < listed.LISTED).mean() for scores in (good, far, near)]
        areas = [wins(good, bad) / (len(good) * len(bad)) for bad in (near, far)]
        return [100 * float(value) for value in below + areas]


class Benchmark:
    def __init__(self, folder: Path) -> None:
        self.files = load_folder(folder)
        self.clip = load_backbone(next(iter(self.files.values())).backbone, torch.device("cpu"))
        self.vocabulary = functools.cache(functools.partial(encode_vocabulary, self.clip))

    def tasks(self, draw: Callable[..., Task] = standard_task, **options: Any) -> Iterator[Task]:
        return (draw(*item, seed, **options) for item in self.files.items() for seed in SEEDS)

    def inbox(self, task: Task, template: str | None = PLAIN_TEMPLATE, others: Sequence[str] = ()) -> Inbox:
        """A random third of the classes is withheld. Without a template, the dataset's own is used."""
        names, rng = task.classes.names, random.Random(task.seed)
        kept = torch.tensor(sorted(rng.sample(range(len(names)), len(names) - len(names) // 3)))
        task, has_class = task.sample(IMAGES, task.seed), torch.isin(task.shots.labels, kept)
        others = others or [name for name in self.files if name != task.dataset]
        unrelated = torch.cat([self.some_images(name, IMAGES // len(others), rng) for name in others])
        num_base, listed_names = len(task.shots.labels[has_class].unique()), tuple(names[label] for label in kept)
        classes = Classes(listed_names[:num_base], listed_names[num_base:])
        shots = Shots(task.shots.features[has_class], torch.searchsorted(kept, task.shots.labels[has_class]))
        return Inbox(
            task.dataset,
            replace(task.data, classes=classes, shots=shots, template=template or task.template),
            task.features[torch.isin(task.labels, kept)],
            task.features[~torch.isin(task.labels, kept)],
            unrelated,
        )

    def some_images(self, dataset: str, count: int, rng: random.Random) -> Tensor:
        features = self.files[dataset].test_features
        return torch.from_numpy(features[rng.sample(range(len(features)), min(count, len(features)))])

    def with_foreign_names(self, task: Task) -> Inbox:
        """The classes without shots come from another set, and so look nothing like those with shots."""
        others = [name for name in self.files if name != task.dataset]
        foreign = others.pop(task.seed % len(others))
        guest = borrowed_task(foreign, self.files[foreign], task.seed, sizes=(1, 2)).sample(IMAGES // 3, task.seed)
        inbox = self.inbox(replace(task, classes=replace(task.classes, new=())), others=others)
        inbox = inbox.changed(classes=replace(inbox.data.classes, new=guest.classes.names))
        return replace(inbox, listed=torch.cat([inbox.listed, guest.features]))

    @functools.cached_property
    def standard(self) -> list[Inbox]:
        return [self.inbox(task) for task in self.tasks()]

    def results(self, inboxes: Sequence[Inbox], measure: Callable[[Inbox], list[float]] | None = None) -> np.ndarray:
        """[datasets, measures]"""
        measure = measure or self.measure
        return np.array([np.mean([measure(i) for i in inboxes if i.dataset == name], axis=0) for name in self.files])

    def measure(self, inbox: Inbox, junk: Tensor | None = None, words: int = SIZE) -> list[float]:
        return inbox.measure(listed.fit_detector(inbox.data, self.vocabulary(words), junk).scorer())

    def main(self) -> None:
        results = self.results(self.standard)
        show("16 shots, plain template", [*zip(self.files, results, strict=True), ("Mean", results.mean(axis=0))])

    def settings(self) -> None:
        own = [self.inbox(task, None) for task in self.tasks()]
        settings = {
            "The dataset's own template": own,
            "Base classes drawn at random": [self.inbox(task) for task in self.tasks(borrowed_task)],
            "4 shots": [self.inbox(task) for task in self.tasks(shots=4)],
            "1 shot": [self.inbox(task) for task in self.tasks(shots=1)],
            "Names alone": list(map(Inbox.by_names_alone, self.standard)),
            "Names alone, own template": list(map(Inbox.by_names_alone, own)),
            "Codes for the base names": list(map(Inbox.with_codes, self.standard)),
            "Six classes, all with shots": [self.inbox(task) for task in self.tasks(borrowed_task, sizes=(9, 0))],
            "Three names from another set": list(map(self.with_foreign_names, self.tasks())),
        }
        rows = [(title, self.results(inboxes).mean(axis=0)) for title, inboxes in settings.items()]
        for kind in ("unrelated", "withheld"):
            results = self.results(self.standard, functools.partial(self.measure_with_junk, kind=kind))
            rows.append((f"With 30 {kind} images as junk", results.mean(axis=0)))
        show("Other settings", rows)

    def measure_with_junk(self, inbox: Inbox, kind: str) -> list[float]:
        images = getattr(inbox, kind)
        images = images[torch.randperm(len(images), generator=torch.Generator().manual_seed(0))]
        return self.measure(replace(inbox, **{kind: images[30:]}), junk=images[:30])

    def ablation(self) -> None:
        def changed(inboxes: Sequence[Inbox] = self.standard, **constants: Any) -> np.ndarray:
            with mock.patch.multiple(listed, **constants):
                return self.results(inboxes)

        def top_probability(inbox: Inbox) -> list[float]:
            score = SoftDePt.fit(inbox.data, SoftDePt.Options()).scorer(inbox.data.clip, inbox.data.classes)
            return inbox.measure(lambda images: score(images).log_probs.amax(dim=1).exp())

        # Each set gets the slack that is best for the others: the most caught, with at most 2% rejected.
        grid = np.array([changed(SLACK=(listed.SLACK[0], slack)) for slack in (1.0, 1.25, 1.5, 1.75, 2.0)])
        rejected = [np.delete(grid[:, :, 0], left_out, axis=1).mean(axis=1) for left_out in range(len(self.files))]
        left_out = np.array([grid[(shares <= 2).argmax(), dataset] for dataset, shares in enumerate(rejected)])
        foreign = list(map(self.with_foreign_names, self.tasks()))
        variants = {
            "Slack chosen on the other sets": left_out,
            "The top probability, cut at 0.5": self.results(self.standard, top_probability),
            "SoftDePt's prior weights": changed(rehearsed_weights=lambda *_: torch.tensor(PRIOR)),
            "No distance from the shots": changed(DISTANCE_WEIGHT=0),
            "No extra slack for clear fits": changed(SPARE_SHARE=0),
            "No passing by name": changed(NAME_THRESHOLD=100.0),
            "The same, with three names from another set": changed(foreign, NAME_THRESHOLD=100.0),
            **{f"{n} words": self.results(self.standard, functools.partial(self.measure, words=n)) for n in (32, 1024)},
        }
        show("Ablation", [(title, results.mean(axis=0)) for title, results in variants.items()])


def show(title: str, rows: Sequence[tuple[str, np.ndarray]]) -> None:
    table = tabulate([[name, *values] for name, values in rows], ["", *MEASURES], tablefmt="github", floatfmt=".1f")
    print(f"\n{title}\n\n{table}", flush=True)


SECTIONS = ("main", "settings", "ablation")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds two or more .npz files, as `decoop embed` writes them")
    parser.add_argument("sections", nargs="*", metavar="section", help=f"of {', '.join(SECTIONS)}; all by default")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    benchmark = Benchmark(args.folder)
    for section in args.sections or SECTIONS:
        getattr(benchmark, section)()


if __name__ == "__main__":
    main()
