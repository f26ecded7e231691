"""Which runs may be averaged: those that differ in nothing but their seed."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from decoop.datasets import DATASETS
from decoop.errors import DecoopError
from decoop.evaluation.records import Record, RunRecord
from decoop.methods import BUILT_IN
from decoop.reports.conditions import CONDITION_KEYS, Conditions
from decoop.reports.data_identity import DataIdentity, identify
from decoop.reports.estimates import Stat
from decoop.util.files import digest

LONGEST_VALUE = 48  # characters in a label
POOL = "training images"  # stands among a row's settings where it was trained on several sets of them


@dataclass
class Group:
    conditions: Conditions
    name: str  # the method's
    variant: Record  # the settings that tell this row from the method's others
    dataset: str
    runs: dict[int, RunRecord] = field(default_factory=dict)  # the finished ones, by seed
    missing: list[int] = field(default_factory=list)
    new_names: Mapping[str, str] = field(default_factory=dict)  # the user's, by the old name in lower case

    @property
    def label(self) -> str:
        return row_label(self.name, self.variant)

    @property
    def shown_name(self) -> str:
        return self.new_names.get(self.name.lower(), self.name)

    @property
    def method(self) -> str:
        """What its row is called. A method's new name keeps the settings that tell its rows apart."""
        return self.new_names.get(self.label.lower()) or row_label(self.shown_name, self.variant)

    @property
    def is_source(self) -> bool:
        """Whether this is the dataset that a transfer table's models were trained on."""
        return any(run.record["dataset"] == self.conditions.trained_on for run in self.runs.values())

    @property
    def ignores_seed(self) -> bool:
        """A base ratio thins the test set by the seed, so that even zero-shot results vary."""
        return self.conditions.base_ratio < 0 and all(run.is_zero_shot for run in self.runs.values())

    def stat(self, metric: str) -> Stat | None:
        values = {seed: own[metric] for seed, run in self.runs.items() if metric in (own := run.record["metrics"])}
        return Stat.of(values) if values else None

    def mean(self, metric: str) -> float:
        return stat.mean if (stat := self.stat(metric)) else math.nan


def group_runs(runs: Iterable[RunRecord], seeds: Sequence[int] | None = None, across: str = "") -> list[list[Group]]:
    """The groups of each table, in the order of its rows. A table has every value of the condition `across`.

    Without `seeds`, a group is expected to have every seed that the runs under its conditions show a sign of.
    """
    blank: dict[str, Any] = {across: None} if across else {}
    tables = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.record["seed"]):
        tables[Conditions.of(run.record)._replace(**blank)].append(run)
    return [_groups_of(tables[conditions], seeds) for conditions in sorted(tables, key=natural_order)]


def differing_keys(runs: Sequence[RunRecord]) -> set[str]:
    """The settings, other than conditions, in which some of the runs differ."""
    settings = [run.record["settings"] for run in runs]
    keys = {key for own in settings for key in own | settings[0] if own.get(key) != settings[0].get(key)}
    return keys.difference(CONDITION_KEYS.values())


def row_label(name: str, variant: Record) -> str:
    return ", ".join([name, *(f"{key} {value_label(value)}" for key, value in variant.items())])


def value_label(value: Any) -> str:
    text = "unset" if value is None else str(value) or '""'
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 12]}... ({digest(value)[:6]})"


def natural_order(value: Any) -> tuple[Any, ...]:
    """A sort key for any setting, by which 4 comes before 16."""
    if isinstance(value, list | tuple):
        return 2, [*map(natural_order, value)]
    return (0, value) if isinstance(value, int | float) else (1, str(value))


def _groups_of(runs: Sequence[RunRecord], seeds: Sequence[int] | None) -> list[Group]:
    identities = identify(runs)
    datasets = _dataset_labels(runs, identities)
    variants = _variants(runs, datasets, identities)
    groups: dict[tuple[Conditions, str, str], Group] = {}
    seen = defaultdict(set)
    for run, variant, dataset in sorted(zip(runs, variants, datasets, strict=True), key=lambda each: _order(*each)):
        group = Group(Conditions.of(run.record), run.record["method"], variant, dataset)
        _add(groups.setdefault((group.conditions, group.label, dataset), group), run)
        seen[group.conditions].add(run.record["seed"])
    for group in groups.values():
        if seeds or not (group.runs and group.ignores_seed):
            group.missing = sorted(set(seeds or _implied_seeds(seen[group.conditions])) - group.runs.keys())
    return list(groups.values())


def _add(group: Group, run: RunRecord) -> None:
    if not run.finished:
        return
    first = group.runs.setdefault(run.record["seed"], run)  # a copy, or the same model scored again, counts once
    headline = "accuracy" if "accuracy" in run.record["metrics"] else "h"
    if abs(first.record["metrics"][headline] - run.record["metrics"][headline]) > 0.1:
        raise DecoopError(
            f"{first.folder} and {run.folder} have the same settings and seed, but other results. Report them apart."
        )


def _order(run: RunRecord, variant: Record, dataset: str) -> tuple[Any, ...]:
    """The paper's order of rows and columns, then any others. A row goes by its trainer, whatever its title."""
    record = run.record
    row = _place(record.get("trainer", ""), BUILT_IN), record["method"], natural_order(list(variant.values()))
    return row, _place(record["dataset"], DATASETS), dataset


def _place(name: str, known: Collection[str]) -> int:
    return list(known).index(name) if name in known else len(known)


def _variants(runs: Sequence[RunRecord], datasets: Sequence[str], identities: Sequence[DataIdentity]) -> list[Record]:
    """A method that was run in several ways gets a row for each, named by the settings that differ."""
    methods = defaultdict(list)
    defaults: dict[str, Record] = defaultdict(dict)
    pools = defaultdict(set)
    for run, dataset, identity in zip(runs, datasets, identities, strict=True):
        method, config = run.record["method"], run.record.get("config", {})
        methods[method].append(run)
        pools[method, dataset].add(identity.pool)
        # Some settings are recorded only where they are not the default. Another program's checkpoint has none of ours.
        if run.record.get("shots") or run.is_zero_shot:
            defaults[method] |= {key: config[key] for key in config.keys() - run.record["settings"].keys()}
    keys = {method: _row_keys(own) for method, own in methods.items()}

    def variant(run: RunRecord, dataset: str, identity: DataIdentity) -> Record:
        method, settings = run.record["method"], run.record["settings"]
        pool = {POOL: identity.pool[:6] or "unknown"} if len(pools[method, dataset]) > 1 else {}
        return {key: settings.get(key, defaults[method].get(key)) for key in keys[method]} | pool

    return list(map(variant, runs, datasets, identities))


def _row_keys(runs: Sequence[RunRecord]) -> list[str]:
    """The settings that tell one method's rows apart.

    Many recipes set a config key for each dataset or number of shots, and their runs still make one row. What the
    config does not hold, such as the method's code and the weights, must be the same on every dataset.
    """

    def differing_within(kind: Callable[[Record], Hashable]) -> set[str]:
        alike = defaultdict(list)
        for run in runs:
            alike[kind(run.record)].append(run)
        return set().union(*map(differing_keys, alike.values()))

    in_one_cell = differing_within(lambda record: (Conditions.of(record), record["dataset"]))
    configured = {"DESCRIPTIONS", *(key for run in runs for key in run.record.get("config", ()))}
    return sorted(in_one_cell | (differing_within(Conditions.of) - configured))


def _dataset_labels(runs: Sequence[RunRecord], identities: Sequence[DataIdentity]) -> list[str]:
    """Datasets of one name but other classes or test images get a column each."""
    names = [run.record["dataset"] for run in runs]
    contents: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, identity in zip(names, identities, strict=True):
        contents[name][identity.split].add(identity.content)

    def label(name: str, identity: DataIdentity) -> str:
        details = []
        if len(contents[name]) > 1:
            details.append(f"split {identity.split[:6]}")
        if len(contents[name][identity.split]) > 1:
            details.append(f"images {identity.content[:6] or 'unknown'}")
        return f"{name} ({', '.join(details)})" if details else name

    return list(map(label, names, identities))


def _implied_seeds(seen: set[int]) -> set[int]:
    """1, 2, 4 and 5 imply 3; 1 and 100 imply nothing."""
    span = range(min(seen), max(seen) + 1)
    return set(span) if len(span) <= 2 * len(seen) else seen
