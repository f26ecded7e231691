"""What a reader should know of a table's runs before trusting its means."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from decoop.evaluation.records import Record
from decoop.inputs.names import listing
from decoop.reports.data_identity import same_shots
from decoop.reports.groups import Group

# A seed has collapsed if an accuracy is below this share of the other seeds' median, and this many points below it.
COLLAPSE_SHARE, COLLAPSE_POINTS = 0.5, 5.0
ACCURACIES = ("accuracy", "base", "new", "base_open", "new_open")


def notes_on(groups: Sequence[Group]) -> list[str]:
    return [*_missing_seeds(groups), *_collapsed_seeds(groups), *_other_shots(groups)]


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
