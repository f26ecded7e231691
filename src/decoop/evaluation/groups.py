"""Which runs may be averaged: those that differ in nothing but their seed."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from decoop.datasets import DATASETS
from decoop.errors import DecoopError
from decoop.evaluation.records import Record, Run
from decoop.trainers import TRAINERS


class Conditions(NamedTuple):
    """What the rows of one table have in common."""

    backbone: str
    shots: int | None
    protocol: str = "OPT"
    base_ratio: float = -1.0
    base_fraction: float = -1.0
    base_seed: int = -1
    base_classes: tuple[Any, ...] = ()
    trained_on: str = ""

    @classmethod
    def of(cls, record: Record) -> "Conditions":
        settings = record["settings"]
        values = {name: settings[key] for name, key in CONDITION_KEYS.items() if key in settings}
        values["base_classes"] = tuple(values.get("base_classes", ()))
        return cls(shots=values.pop("shots", None), **values, protocol=record["protocol"])

    def __str__(self) -> str:
        shots = {None: "unknown shots", -1: "all shots", 1: "1 shot"}.get(self.shots, f"{self.shots} shots")
        others = [
            f"{name.replace('_', ' ')} {', '.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in self._asdict().items()
            if name == "protocol" or value != self._field_defaults.get(name, value)
        ]
        return ", ".join([self.backbone, shots, *others])


CONDITION_KEYS = {
    "backbone": "MODEL.BACKBONE.NAME",
    "shots": "DATASET.NUM_SHOTS",
    "base_ratio": "DATASET.BASE_RATIO",
    "base_fraction": "DATASET.BASE_FRACTION",
    "base_seed": "DATASET.BASE_SEED",
    "base_classes": "DATASET.BASE_CLASSES",
    "trained_on": "TRAINED_ON",
}


class Stat(NamedTuple):
    mean: float
    std: float | None = None  # of the population, as CoOp's tables give it
    n: int | None = None


@dataclass
class Group:
    conditions: Conditions
    method: str
    dataset: str
    runs: dict[int, Run] = field(default_factory=dict)  # the finished ones, by seed
    missing: list[int] = field(default_factory=list)

    def stat(self, metric: str) -> Stat | None:
        """Of a metric, or of a term of the theorem."""
        measured = [run.record["metrics"] | run.record.get("theorem", {}) for run in self.runs.values()]
        values = [numbers[metric] for numbers in measured if metric in numbers]
        if not values:
            return None
        mean = statistics.fmean(values)
        return Stat(mean, statistics.fmean((value - mean) ** 2 for value in values) ** 0.5, len(values))


def group_runs(runs: Iterable[Run], seeds: Sequence[int] | None = None) -> list[Group]:
    """Without `seeds`, a group is expected to have every seed that its table shows a sign of."""
    tables: dict[Conditions, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=_order):
        tables[Conditions.of(run.record)].append(run)
    groups: dict[tuple[Conditions, str, str], Group] = {}
    for conditions, members in sorted(
        tables.items(), key=lambda table: (table[0].backbone, table[0].shots or 0, str(table[0]))
    ):
        for run, method, dataset in zip(members, _method_labels(members), _dataset_labels(members), strict=True):
            _add(groups.setdefault((conditions, method, dataset), Group(conditions, method, dataset)), run)
    for group in groups.values():
        expected = seeds or _implied_seeds({run.record["seed"] for run in tables[group.conditions]})
        group.missing = sorted(set(expected) - group.runs.keys())
    return list(groups.values())


def _add(group: Group, run: Run) -> None:
    if not run.finished:
        return
    first = group.runs.setdefault(run.record["seed"], run)  # a copy, or the same model scored again, counts once
    if abs(first.record["metrics"]["accuracy"] - run.record["metrics"]["accuracy"]) > 0.1:
        raise DecoopError(
            f"{first.folder} and {run.folder} have the same settings and seed, but other results. Report them apart."
        )


def _order(run: Run) -> tuple[int, str, int, str, int]:
    """The paper's order of rows and columns, then any others."""
    record, trainers, datasets = run.record, [*TRAINERS, None], [*DATASETS, None]
    row = trainers.index(record.get("trainer") if record.get("trainer") in TRAINERS else None)
    column = datasets.index(record["dataset"] if record["dataset"] in DATASETS else None)
    return row, record["method"], column, record["dataset"], record["seed"]


def _method_labels(runs: Sequence[Run]) -> list[str]:
    """A method that was run in several ways gets a row for each, named by the settings that differ."""
    variants: dict[str, dict[str, Record]] = defaultdict(dict)
    for run in runs:
        variants[run.record["method"]][json.dumps(run.record["settings"], sort_keys=True)] = run.record["settings"]
    differing = {}
    for method, found in variants.items():
        first, *others = found.values()
        differing[method] = sorted(
            {key for other in others for key in first | other if first.get(key) != other.get(key)}
        )
    details = ([f"{key} {run.record['settings'].get(key)}" for key in differing[run.record["method"]]] for run in runs)
    return [
        run.record["method"] + (f", {', '.join(own)}" if own else "") for run, own in zip(runs, details, strict=True)
    ]


def _dataset_labels(runs: Sequence[Run]) -> list[str]:
    """Datasets of one name but other classes or test images get a column each."""
    versions = defaultdict(set)
    for run in runs:
        versions[run.record["dataset"]].add(run.record["data"])
    names = [(run.record["dataset"], run.record["data"]) for run in runs]
    return [name if len(versions[name]) == 1 else f"{name} (split {data[:6]})" for name, data in names]


def _implied_seeds(seen: set[int]) -> set[int]:
    """1, 2, 4 and 5 imply 3; 1 and 100 imply nothing."""
    span = range(min(seen), max(seen) + 1)
    return set(span) if len(span) <= 2 * len(seen) else seen
