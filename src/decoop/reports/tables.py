"""Result tables: which there are, and their numbers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from decoop.errors import DecoopError
from decoop.evaluation import theorem
from decoop.evaluation.metrics import METRICS, class_metrics, harmonic_mean
from decoop.evaluation.records import Run
from decoop.inputs.names import listing
from decoop.reports import paper, protocols
from decoop.reports.estimates import CONFIDENCE, BySeed, Stat, average, average_difference, difference
from decoop.reports.groups import Conditions, Group, group_runs
from decoop.reports.notes import notes_on

AVERAGE = "average"
OPEN_WORLD_NOTE = (
    "Base, New and H choose within a group's columns of one open-world output. "
    "For separate tests of the two groups, see --table base-to-new."
)


class Layout(NamedTuple):
    title: str
    metrics: Sequence[str]
    datasets_across: bool  # a row for each method, with an average; or a row for each method and dataset
    select: Callable[[Sequence[Run]], Iterable[Run]] = iter
    needs: str = "a finished run"
    ranked: bool = True  # whether its rows are rivals, of which one is best


LAYOUTS = {
    "summary": Layout("Results", ("accuracy", "base", "new", "h", "auroc"), False),
    "metrics": Layout("All metrics", METRICS, False),
    "1": Layout("Table 1", ("new_open", "accuracy"), True),
    "2": Layout("Table 2", ("h", "accuracy"), True),
    "auroc": Layout("Base or new", ("auroc",), True, needs="a finished run on base and new classes together"),
    "theorem": Layout(
        "Theorem 2.1",
        theorem.TERMS,
        False,
        lambda runs: (run for run in runs if run.record.get("theorem")),
        "a finished run of DePt on base and new classes",
        ranked=False,
    ),
    "base-to-new": Layout(
        "Base-to-new",
        ("base", "new", "h"),
        True,
        protocols.base_to_new,
        "a model that was tested with DATASET.SUBSAMPLE_CLASSES base and with new",
    ),
    "cross-dataset": Layout(
        "Cross-dataset transfer",
        ("accuracy",),
        True,
        partial(protocols.transfer, same_classes=False),
        "a model that was tested on another dataset, with other classes",
    ),
    "domain": Layout(
        "Domain generalisation",
        ("accuracy",),
        True,
        partial(protocols.transfer, same_classes=True),
        "a model that was tested on another dataset of the classes that it was trained on",
    ),
    "classes": Layout("Classes", ("images", "precision", "recall", "f1"), False, ranked=False),
}


class Row(NamedTuple):
    method: str
    against: str = ""  # the row that is subtracted, in a row of differences
    classname: str = ""
    published: bool = False


Cells = dict[tuple[Row, str, str], Stat]  # by row, dataset and metric


@dataclass(frozen=True)
class Table:
    name: str
    conditions: Conditions
    groups: list[Group]
    cells: Cells
    notes: list[str]

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.name]

    @property
    def title(self) -> str:
        return f"{self.layout.title}: {self.conditions}"


def build_tables(
    runs: Sequence[Run],
    names: Sequence[str],
    *,
    seeds: Sequence[int] | None = None,
    with_paper: bool = False,
    against: str | None = None,
) -> list[Table]:
    """For each name, a table for each set of conditions that has numbers for it."""
    members = defaultdict(list)
    for name in names:
        for group in group_runs(LAYOUTS[name].select(runs), seeds):
            members[name, group.conditions].append(group)
    tables = [_table(name, groups, with_paper, against) for (name, _), groups in members.items()]
    return [table for table in tables if table.cells or not any(group.runs for group in table.groups)]


def _table(name: str, groups: list[Group], with_paper: bool, against: str | None) -> Table:
    layout, conditions, notes = LAYOUTS[name], groups[0].conditions, notes_on(groups)
    finished = [group for group in groups if group.runs]
    if name == "classes":
        return Table(name, conditions, groups, _class_cells(finished), notes)
    has_average = layout.ranked and (layout.datasets_across or against)
    averaged = {group.dataset for group in finished if has_average and not group.is_source}
    cells = {
        (Row(group.method), group.dataset, metric): stat
        for group in finished
        for metric in layout.metrics
        if (stat := group.stat(metric))
    }
    cells |= _averages(cells, averaged, average)
    if conditions.protocol == protocols.BASE_TO_NEW:
        cells |= _h_of_means(cells)
    elif any(metric == "h" for _, _, metric in cells):
        notes.append(OPEN_WORLD_NOTE)
    if with_paper:
        cells |= _published(finished, layout.metrics, averaged)
    if against and layout.ranked:
        if reference := _row_named(against, finished):
            differences = _differences(finished, reference, layout.metrics)
            cells |= differences | _averages(differences, averaged, average_difference)
            notes.append(f"Differences are paired by seed, with {CONFIDENCE:.0%} confidence intervals.")
        else:
            notes.append(f"This table has no row of {against} to compare with.")
    return Table(name, conditions, groups, cells, notes)


def _averages(cells: Cells, datasets: set[str], combine: Callable[[Sequence[Stat]], Stat]) -> Cells:
    """Only for a row that has every dataset: over fewer it could not be compared."""
    stats = defaultdict(list)
    for (row, dataset, metric), stat in cells.items():
        if dataset in datasets:
            stats[row, AVERAGE, metric].append(stat)
    return {key: combine(own) for key, own in stats.items() if len(own) == len(datasets) > 1}


def _h_of_means(cells: Cells) -> Cells:
    """Base-to-new tables give the harmonic mean of the two means that they print, in the average too."""
    return {
        (row, dataset, metric): stat._replace(
            mean=harmonic_mean(cells[row, dataset, "base"].mean, cells[row, dataset, "new"].mean), std=None
        )
        for (row, dataset, metric), stat in cells.items()
        if metric == "h"
    }


def _published(groups: Sequence[Group], metrics: Sequence[str], averaged: set[str]) -> Cells:
    comparable = defaultdict(list)
    for group in filter(paper.follows_protocol, groups):
        comparable[group.name].append(group.dataset)
    return {
        (Row(name, published=True), dataset, metric): stat
        for name, datasets in comparable.items()
        for dataset in datasets + [AVERAGE] * (averaged == set(datasets) == paper.TEST_IMAGES.keys())
        for metric in metrics
        if (stat := paper.published(groups[0].conditions.backbone, name, dataset, metric))
    }


def _row_named(given: str, groups: Sequence[Group]) -> str | None:
    rows = {group.method: None for group in groups if given.lower() in (group.name.lower(), group.method.lower())}
    if len(rows) > 1 and given not in rows:
        raise DecoopError(f"{given} has several rows. Compare with one of {listing([*map(repr, rows)])}.")
    return given if given in rows else next(iter(rows), None)


def _differences(groups: Sequence[Group], reference: str, metrics: Sequence[str]) -> Cells:
    references = {group.dataset: group for group in groups if group.method == reference}
    pairs = [(group, references[group.dataset]) for group in groups if group.dataset in references]
    return {
        (Row(group.method, against=reference), group.dataset, metric): stat
        for group, other in pairs
        for metric in metrics
        if group is not other and (stat := difference(_paired(group, other, metric), _paired(other, group, metric)))
    }


def _paired(group: Group, other: Group, metric: str) -> BySeed:
    """One zero-shot run stands for every seed of the other method."""
    if not (stat := group.stat(metric)):
        return {}
    return dict.fromkeys(other.runs, stat.mean) | dict(stat.seeds) if group.ignores_seed else stat.seeds


def _class_cells(groups: Sequence[Group]) -> Cells:
    values: dict[tuple[Row, str, str], dict[int, float]] = defaultdict(dict)
    for group in groups:
        for seed, run in group.runs.items():
            names = run.classnames()
            uses = Counter(names)
            for label, metrics in enumerate(class_metrics(run.outcomes(), len(names))):
                row = Row(group.method, classname=names[label] + f" (label {label})" * (uses[names[label]] > 1))
                for metric, value in metrics.items():
                    values[row, group.dataset, metric][seed] = value
    return {key: Stat.of(seeds) for key, seeds in values.items()}
