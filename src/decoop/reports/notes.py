"""What a reader should know of a table's runs before trusting its means."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from decoop.evaluation.records import Record, RunRecord
from decoop.inputs.names import listing
from decoop.reports.data_identity import same_shots
from decoop.reports.groups import Group, differing_keys
from decoop.reports.labels import other_shots_used

# A seed has collapsed if an accuracy is below this share of the other seeds' median, and this many points below it.
COLLAPSE_SHARE, COLLAPSE_POINTS = 0.5, 5.0
ACCURACIES = ("accuracy", "base", "new", "base_open", "new_open")


def notes_on(groups: Sequence[Group]) -> Iterator[str]:
    columns = defaultdict(list)  # several, in a few-shot table
    for group in sorted(groups, key=lambda group: group.conditions.shots or 0):
        columns[group.conditions.phrases()["shots"]].append(group)
    for shots, own in columns.items():
        for note in (*_missing_seeds(own), *_collapsed_seeds(own), *_fewer_shots(own), *_other_shots(own)):
            yield f"{shots}: {note}" if len(columns) > 1 else note
    yield from _changing_settings(groups)
    yield from ignored_keys(groups)


def ignored_keys(groups: Sequence[Group]) -> Iterator[str]:
    keys: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        keys[group.method].update(key for run in group.runs.values() for key in run.record.get("ignored", ()))
    rows = defaultdict(list)
    for row, own in keys.items():
        rows[", ".join(sorted(own))].append(row)
    for ignored, own_rows in rows.items():
        if ignored:
            yield f"{'; '.join(own_rows)} ignored these keys of the config: {ignored}."


def unpaired_seeds(pairs: Sequence[tuple[Group, Group]]) -> Iterator[str]:
    """They are why a difference may not be that of the two means above it."""
    for group, reference in pairs:
        sides = [side.runs.keys() for side in (group, reference) if not side.ignores_seed]
        if seeds := {seed for seed in group.runs | reference.runs if not all(seed in own for own in sides)}:
            yield (
                f"{group.method} vs {reference.method} on {group.dataset} leaves out seed(s) {listing(sorted(seeds))}, "
                "which only one of them has."
            )


def _missing_seeds(groups: Sequence[Group]) -> Iterator[str]:
    for group in groups:
        if group.missing:
            yield f"Missing seeds of {group.method} on {group.dataset}: {', '.join(map(str, group.missing))}."


def _collapsed_seeds(groups: Sequence[Group]) -> Iterator[str]:
    for group in groups:
        stats = {metric: stat for metric in ACCURACIES if (stat := group.stat(metric)) and len(stat.seeds) > 1}
        falls = defaultdict(list)
        for metric, stat in stats.items():
            for seed, value in stat.seeds.items():
                usual = statistics.median(other for each, other in stat.seeds.items() if each != seed)
                if value < COLLAPSE_SHARE * usual and value <= usual - COLLAPSE_POINTS:
                    falls[seed].append(f"{metric} is {value:.2f} where the other seeds' median is {usual:.2f}")
        for seed in sorted(falls):
            yield f"Seed {seed} of {group.method} on {group.dataset} collapsed: {falls[seed][0]}. It is in the mean."


def _fewer_shots(groups: Sequence[Group]) -> Iterator[str]:
    datasets = defaultdict(list)
    for group in groups:
        datasets[group.conditions.trained_on or group.dataset].append(group)
    for dataset, own in datasets.items():
        if used := other_shots_used(own):
            yield f"A base class of {dataset} had {used} training image(s)."


def _other_shots(groups: Sequence[Group]) -> Iterator[str]:
    firsts: dict[tuple[str, int], tuple[str, Record]] = {}  # for each dataset and seed, the first row that has shots
    unlike = defaultdict(list)
    for group in groups:
        for seed, run in group.runs.items():
            if (shots := run.record.get("shots", {})).get("images"):
                method, first = firsts.setdefault((group.dataset, seed), (group.method, shots))
                if first is not shots and not same_shots(first, shots):
                    unlike[group.method, method, group.dataset].append(seed)
    for (method, other, dataset), seeds in unlike.items():
        yield f"{method} had other shots than {other} on {dataset}, with seed(s) {listing(seeds)}."


def _changing_settings(groups: Sequence[Group]) -> Iterator[str]:
    rows: dict[str, list[RunRecord]] = defaultdict(list)
    for group in groups:
        rows[group.method].extend(group.runs.values())
    for row, runs in rows.items():
        if keys := differing_keys(runs):
            yield f"{row} has other values of {', '.join(sorted(keys))} for some datasets or numbers of shots."
