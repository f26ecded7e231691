"""Result tables: which there are, and their numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from decoop.errors import DecoopError
from decoop.evaluation import theorem
from decoop.evaluation.metrics import METRICS
from decoop.evaluation.records import RunRecord
from decoop.inputs.names import listing
from decoop.reports import cost, protocols
from decoop.reports.cells import Cells, differences, means, of_classes, published
from decoop.reports.estimates import CONFIDENCE
from decoop.reports.groups import Group, group_runs
from decoop.reports.labels import shared_conditions
from decoop.reports.notes import notes_on, unpaired_seeds
from decoop.reports.rows import EVERY_ROW, RowChoice, rows_called

OPEN_WORLD_NOTE = (
    "Base, New and H choose within a group's columns of one open-world output. "
    "For separate tests of the two groups, see --table base-to-new."
)
H_NOTE = "H is the harmonic mean of the Base and New beside it."


class Layout(NamedTuple):
    title: str
    metrics: Sequence[str]
    datasets_across: bool  # a row for each method, with an average; or a row for each method and dataset
    select: Callable[[Sequence[RunRecord]], Iterable[RunRecord]] = iter
    needs: str = "a finished run"
    ranked: bool = True  # whether its rows are rivals, of which one is best
    shots_across: bool = False  # whether each number of shots gets a column, where it usually gets a table
    notes: Callable[[Sequence[Group]], Iterable[str]] = notes_on


def _with_theorem(runs: Sequence[RunRecord]) -> Iterator[RunRecord]:
    for run in runs:
        if terms := run.record.get("theorem"):
            yield RunRecord(run.folder, run.record | {"metrics": run.record["metrics"] | terms})


LAYOUTS = {
    "summary": Layout("Results", ("accuracy", "base", "new", "h", "auroc"), False),
    "metrics": Layout("All metrics", METRICS, False),
    "1": Layout("Table 1", ("new_open", "accuracy"), True),
    "2": Layout("Table 2", ("h", "accuracy"), True),
    "auroc": Layout("Base or new", ("auroc",), True, needs="a finished run on base and new classes together"),
    "few-shot": Layout(
        "Few-shot accuracy", ("accuracy",), False, needs="runs with two or more numbers of shots", shots_across=True
    ),
    "theorem": Layout(
        "Theorem 2.1",
        theorem.TERMS,
        False,
        _with_theorem,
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
    "cost": Layout("Cost", cost.METRICS, False, cost.select, ranked=False, notes=cost.notes),
}


@dataclass(frozen=True)
class Table:
    name: str
    groups: list[Group]
    cells: Cells
    notes: list[str]

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.name]

    @property
    def title(self) -> str:
        return f"{self.layout.title}: {shared_conditions(self.groups)}"


def build_tables(
    runs: Sequence[RunRecord],
    names: Sequence[str],
    *,
    seeds: Sequence[int] | None = None,
    with_paper: bool = False,
    against: str | None = None,
    rows: RowChoice = EVERY_ROW,
) -> list[Table]:
    """For each name, a table for each set of conditions that has numbers for it."""
    found = [(name, groups) for name in names for groups in _groups_for(LAYOUTS[name], runs, seeds)]
    rows.check(groups for _, groups in found)
    tables = [_table(name, chosen, with_paper, against) for name, groups in found if (chosen := rows.of(groups))]
    return [table for table in tables if table.cells or not any(group.runs for group in table.groups)]


def _groups_for(layout: Layout, runs: Sequence[RunRecord], seeds: Sequence[int] | None) -> list[list[Group]]:
    if not layout.shots_across:
        return group_runs(layout.select(runs), seeds)
    tables = group_runs(layout.select(runs), seeds, across="shots")
    return [groups for groups in tables if len({group.conditions for group in groups}) > 1]


def _table(name: str, groups: list[Group], with_paper: bool, against: str | None) -> Table:
    layout, finished = LAYOUTS[name], [group for group in groups if group.runs]
    notes = list(layout.notes(groups))
    if name == "classes":
        return Table(name, groups, of_classes(finished), notes)
    has_average = layout.ranked and (layout.datasets_across or layout.shots_across or against)
    averaged = {group.dataset for group in finished if has_average and not group.is_source}
    cells = means(finished, layout.metrics, averaged)
    if any(place.metric == "h" for place in cells):
        notes.append(H_NOTE if groups[0].conditions.protocol == protocols.BASE_TO_NEW else OPEN_WORLD_NOTE)
    if with_paper:
        cells |= published(finished, layout.metrics, averaged)
    if against and layout.ranked:
        if pairs := _beside(against, finished):
            cells |= differences(pairs, layout.metrics, averaged)
            notes.append(f"Differences are paired by seed, with {CONFIDENCE:.0%} confidence intervals.")
            notes += unpaired_seeds(pairs)
        else:
            notes.append(f"This table has nothing to compare with {against}.")
    return Table(name, groups, cells, list(dict.fromkeys(notes)))


def _beside(against: str, groups: Sequence[Group]) -> list[tuple[Group, Group]]:
    """Each other group, with that of the row `against` on its dataset."""
    if len(rows := rows_called(against, groups)) > 1:
        raise DecoopError(f"{against} has several rows. Compare with one of {listing([*map(repr, rows)])}.")
    references = {(group.conditions, group.dataset): group for group in groups if group.method in rows}
    others = (group for group in groups if group.method not in rows)
    return [(group, reference) for group in others if (reference := references.get((group.conditions, group.dataset)))]
