"""Which runs may be averaged: those that differ in nothing but their seed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from decoop.datasets import DATASETS
from decoop.errors import DecoopError
from decoop.evaluation.records import Record, Run
from decoop.reports.data_identity import DataIdentity, identify
from decoop.reports.estimates import Stat
from decoop.training.registry import BUILT_IN
from decoop.util.files import digest


class Conditions(NamedTuple):
    """What the rows of one table have in common."""

    backbone: str
    shots: int | None
    split: str = "test"
    val_shots: int = -1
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
    "split": "TEST.SPLIT",
    "val_shots": "TEST.VAL_SHOTS",
    "base_ratio": "DATASET.BASE_RATIO",
    "base_fraction": "DATASET.BASE_FRACTION",
    "base_seed": "DATASET.BASE_SEED",
    "base_classes": "DATASET.BASE_CLASSES",
    "trained_on": "TRAINED_ON",
}
LONGEST_VALUE = 48  # characters in a label
POOL = "training images"  # stands among a row's settings where it was trained on several sets of them


@dataclass
class Group:
    conditions: Conditions
    name: str  # the method's
    variant: Record  # the settings that tell this row from the method's others
    dataset: str
    runs: dict[int, Run] = field(default_factory=dict)  # the finished ones, by seed
    missing: list[int] = field(default_factory=list)

    @property
    def method(self) -> str:
        return row_label(self.name, self.variant)

    @property
    def is_source(self) -> bool:
        """Whether this is the dataset that a transfer table's models were trained on."""
        return any(run.record["dataset"] == self.conditions.trained_on for run in self.runs.values())

    @property
    def ignores_seed(self) -> bool:
        """A base ratio thins the test set by the seed, so that even zero-shot results vary."""
        return self.conditions.base_ratio < 0 and all(run.is_zero_shot for run in self.runs.values())

    def stat(self, metric: str) -> Stat | None:
        """Of a metric, or of a term of the theorem."""
        measured = {seed: run.record["metrics"] | run.record.get("theorem", {}) for seed, run in self.runs.items()}
        values = {seed: numbers[metric] for seed, numbers in measured.items() if metric in numbers}
        return Stat.of(values) if values else None


def group_runs(runs: Iterable[Run], seeds: Sequence[int] | None = None) -> list[Group]:
    """In the order of the tables and their rows.

    Without `seeds`, a group is expected to have every seed that its table shows a sign of.
    """
    tables: dict[Conditions, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.record["seed"]):
        tables[Conditions.of(run.record)].append(run)
    ordered = sorted(tables, key=lambda conditions: [*map(natural_order, conditions)])
    return [group for conditions in ordered for group in _groups_of(conditions, tables[conditions], seeds)]


def row_label(name: str, variant: Record) -> str:
    return ", ".join([name, *(f"{key} {value_label(value)}" for key, value in variant.items())])


def value_label(value: Any) -> str:
    text = "unset" if value is None else str(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 12]}... ({digest(value)[:6]})"


def natural_order(value: Any) -> tuple[Any, ...]:
    """A sort key for any setting, by which 4 comes before 16."""
    if isinstance(value, list | tuple):
        return 2, [*map(natural_order, value)]
    return (0, value) if isinstance(value, int | float) else (1, str(value))


def _groups_of(conditions: Conditions, runs: Sequence[Run], seeds: Sequence[int] | None) -> list[Group]:
    identities = identify(runs)
    datasets = _dataset_labels(runs, identities)
    variants = _variants(runs, datasets, identities)
    groups: dict[tuple[str, str], Group] = {}
    for run, variant, dataset in sorted(zip(runs, variants, datasets, strict=True), key=lambda each: _order(*each)):
        group = Group(conditions, run.record["method"], variant, dataset)
        _add(groups.setdefault((group.method, dataset), group), run)
    expected = set(seeds or _implied_seeds({run.record["seed"] for run in runs}))
    for group in groups.values():
        if seeds or not (group.runs and group.ignores_seed):
            group.missing = sorted(expected - group.runs.keys())
    return list(groups.values())


def _add(group: Group, run: Run) -> None:
    if not run.finished:
        return
    first = group.runs.setdefault(run.record["seed"], run)  # a copy, or the same model scored again, counts once
    headline = "accuracy" if "accuracy" in run.record["metrics"] else "h"
    if abs(first.record["metrics"][headline] - run.record["metrics"][headline]) > 0.1:
        raise DecoopError(
            f"{first.folder} and {run.folder} have the same settings and seed, but other results. Report them apart."
        )


def _order(run: Run, variant: Record, dataset: str) -> tuple[Any, ...]:
    """The paper's order of rows and columns, then any others."""
    record, trainers, datasets = run.record, [*BUILT_IN, None], [*DATASETS, None]
    row = trainers.index(record.get("trainer") if record.get("trainer") in BUILT_IN else None)
    column = datasets.index(record["dataset"] if record["dataset"] in DATASETS else None)
    return row, record["method"], [*map(natural_order, variant.values())], column, dataset


def _variants(runs: Sequence[Run], datasets: Sequence[str], identities: Sequence[DataIdentity]) -> list[Record]:
    """A method that was run in several ways gets a row for each, named by the settings that differ."""
    firsts: dict[str, Record] = {}
    differing: dict[str, set[str]] = defaultdict(set)
    defaults: dict[str, Record] = defaultdict(dict)
    pools = defaultdict(set)
    for run, dataset, identity in zip(runs, datasets, identities, strict=True):
        method, settings = run.record["method"], run.record["settings"]
        if (first := firsts.setdefault(method, settings)) != settings:
            differing[method] |= {key for key in first | settings if first.get(key) != settings.get(key)}
        pools[method, dataset].add(identity.pool)
        # Some settings are recorded only where they are not the default. Another program's checkpoint has none of ours.
        if run.record.get("shots") or run.is_zero_shot:
            config = run.record.get("config", {})
            defaults[method] |= {key: config[key] for key in config.keys() - settings.keys()}

    def variant(record: Record, dataset: str, identity: DataIdentity) -> Record:
        keys = sorted(differing[record["method"]].difference(CONDITION_KEYS.values()))
        pool = {POOL: identity.pool[:6] or "unknown"} if len(pools[record["method"], dataset]) > 1 else {}
        return {key: record["settings"].get(key, defaults[record["method"]].get(key)) for key in keys} | pool

    return list(map(variant, (run.record for run in runs), datasets, identities))


def _dataset_labels(runs: Sequence[Run], identities: Sequence[DataIdentity]) -> list[str]:
    """Datasets of one name but other classes or test images get a column each."""
    names = [run.record["dataset"] for run in runs]
    contents: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, identity in zip(names, identities, strict=True):
        contents[name][identity.split].add(identity.content)

    def label(name: str, identity: DataIdentity) -> str:
        details = [f"split {identity.split[:6]}"] * (len(contents[name]) > 1)
        details += [f"images {identity.content[:6] or 'unknown'}"] * (len(contents[name][identity.split]) > 1)
        return f"{name} ({', '.join(details)})" if details else name

    return list(map(label, names, identities))


def _implied_seeds(seen: set[int]) -> set[int]:
    """1, 2, 4 and 5 imply 3; 1 and 100 imply nothing."""
    span = range(min(seen), max(seen) + 1)
    return set(span) if len(span) <= 2 * len(seen) else seen
