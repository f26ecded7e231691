"""A table's numbers: those of each group, their averages, the paper's, and differences from one row."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from decoop.evaluation.metrics import class_metrics, harmonic_mean
from decoop.reports import paper
from decoop.reports.estimates import Stat, average, difference
from decoop.reports.groups import Group
from decoop.reports.protocols import BASE_TO_NEW

AVERAGE = "average"
Value = TypeVar("Value")


class Row(NamedTuple):
    method: str
    against: str = ""  # the row that is subtracted, in a row of differences
    classname: str = ""
    published: bool = False

    @property
    def label(self) -> str:
        return f"{self.method} (paper)" if self.published else self.method


class Place(NamedTuple):
    row: Row
    dataset: str
    shots: int | None
    metric: str

    @classmethod
    def of(cls, group: Group, metric: str, against: str = "", classname: str = "") -> "Place":
        return cls(Row(group.method, against, classname), group.dataset, group.conditions.shots, metric)


Cells = dict[Place, Stat]


def means(groups: Sequence[Group], metrics: Sequence[str], averaged: Collection[str]) -> Cells:
    """With the average of the datasets that are `averaged`."""
    cells = {Place.of(group, metric): stat for group in groups for metric in metrics if (stat := group.stat(metric))}
    cells |= {place: average(stats) for place, stats in _to_average(cells, averaged).items()}
    for place in [place for place in cells if _is_h_of_means(groups[0], place.metric)]:
        base, new = (cells[place._replace(metric=side)].mean for side in ("base", "new"))
        cells[place] = cells[place]._replace(mean=harmonic_mean(base, new), std=None)
    return cells


def differences(pairs: Sequence[tuple[Group, Group]], metrics: Sequence[str], averaged: Collection[str]) -> Cells:
    """Of each group from its reference. They are paired by seed, since a seed draws the same shots for every method."""
    cells: Cells = {}
    for metric in metrics:
        formula: Callable[..., float] = float
        arguments = [metric]
        if any(_is_h_of_means(group, metric) for group, _ in pairs):
            formula, arguments = harmonic_mean, ["base", "new"]
        paired = {
            Place.of(group, metric, against=reference.method): seeds
            for group, reference in pairs
            if (seeds := _paired(group, reference, arguments))
        }
        datasets = {place: [seeds] for place, seeds in paired.items()} | _to_average(paired, averaged)
        cells |= {place: difference(own, formula) for place, own in datasets.items()}
    return cells


def published(groups: Sequence[Group], metrics: Sequence[str], averaged: Collection[str]) -> Cells:
    comparable = defaultdict(list)
    for group in filter(paper.follows_protocol, groups):
        comparable[group.name].append(group.dataset)
    for datasets in comparable.values():
        if set(averaged) == set(datasets) == paper.TEST_IMAGES.keys():
            datasets.append(AVERAGE)
    return {
        Place(Row(name, published=True), dataset, paper.SHOTS, metric): stat
        for name, datasets in comparable.items()
        for dataset in datasets
        for metric in metrics
        if (stat := paper.published(groups[0].conditions.backbone, name, dataset, metric))
    }


def of_classes(groups: Sequence[Group]) -> Cells:
    values: dict[Place, dict[int, float]] = defaultdict(dict)
    for group in groups:
        for seed, run in group.runs.items():
            names = run.classnames()
            uses = Counter(names)
            for label, metrics in enumerate(class_metrics(run.outcomes(), len(names))):
                name = f"{names[label]} (label {label})" if uses[names[label]] > 1 else names[label]
                for metric, value in metrics.items():
                    values[Place.of(group, metric, classname=name)][seed] = value
    return {place: Stat.of(seeds) for place, seeds in values.items()}


def _is_h_of_means(group: Group, metric: str) -> bool:
    """Base-to-new tables give the harmonic mean of the two means that they print, in the average too."""
    return metric == "h" and group.conditions.protocol == BASE_TO_NEW


def _to_average(values: Mapping[Place, Value], datasets: Collection[str]) -> dict[Place, list[Value]]:
    """Only for a row that has every dataset: over fewer it could not be compared."""
    members = defaultdict(list)
    for place, value in values.items():
        if place.dataset in datasets:
            members[place._replace(dataset=AVERAGE)].append(value)
    return {place: own for place, own in members.items() if len(own) == len(datasets) > 1}


def _paired(group: Group, reference: Group, metrics: Sequence[str]) -> dict[int, np.ndarray]:
    """[2, metrics] for each seed that both have. One zero-shot run stands for every seed of the other method."""

    def value(side: Group, metric: str, seed: int) -> float:
        stat = side.stat(metric)
        return stat.seeds.get(seed, stat.mean if side.ignores_seed else np.nan) if stat else np.nan

    pairs = {
        seed: np.array([[value(side, metric, seed) for metric in metrics] for side in (group, reference)])
        for seed in sorted(group.runs | reference.runs)
    }
    return {seed: pair for seed, pair in pairs.items() if not np.isnan(pair).any()}
