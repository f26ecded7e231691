"""A table's cells as text, in rows and columns with their headings."""

from collections.abc import Callable
from typing import NamedTuple

from decoop.reports.cells import AVERAGE, Place, Row
from decoop.reports.estimates import CONFIDENCE, Stat, students_t
from decoop.reports.groups import natural_order
from decoop.reports.labels import HEADINGS, shots_label, span
from decoop.reports.tables import Table

SPREADS = {  # what may follow a ±, and the note that says so
    "std": "",
    "sem": "± is the standard error of the mean over seeds.",
    "ci": f"± gives the {CONFIDENCE:.0%} confidence interval of the mean over seeds.",
    "none": "",
}
NUMBER_FORMATS = {"images": ".0f", "parameters": ",.0f", "images_per_second": ".1f"}
COUNTS = ("images", "parameters")  # they get no ±
LOWER_IS_BETTER = ("ece",)


class Column(NamedTuple):
    dataset: str  # empty where each line has its own
    heading: str


class Cell(NamedTuple):
    mean: str = ""
    spread: str = ""  # after a ±, or a difference's interval
    is_best: bool = False


class Line(NamedTuple):
    row: Row
    dataset: str  # empty where each column has its own
    labels: list[str]
    cells: list[Cell]


class Grid(NamedTuple):
    label_headings: list[str]
    columns: list[Column]
    lines: list[Line]
    notes: list[str]

    @classmethod
    def of(cls, table: Table, datasets_across: bool, spread: str, name_of: Callable[[str], str] = str) -> "Grid":
        """`name_of` spells a dataset's name."""
        sources = {group.dataset for group in table.groups if group.is_source}
        rows, datasets = rows_of(table), list(dict.fromkeys(place.dataset for place in table.cells))
        datasets.sort(key=lambda dataset: (dataset not in sources, dataset == AVERAGE))
        titles = {dataset: name_of(dataset) + (" (source)" if dataset in sources else "") for dataset in datasets}
        headings, cells = _headings(table), _cells(table, spread)

        def line(row: Row, dataset: str = "") -> Line:
            places = [Place(row, each, *key) for each in ([dataset] if dataset else datasets) for key in headings]
            seeds = span([stat.n for place in places if (stat := table.cells.get(place)) and stat.n])
            method = f"{row.label} vs {row.against}" if row.against else row.label
            labels = [method, *filter(None, [row.classname]), seeds]
            return Line(row, titles.get(dataset, ""), labels, [cells.get(place, Cell()) for place in places])

        if datasets_across:
            lines = list(map(line, rows))
        else:
            filled = {(place.row, place.dataset) for place in table.cells}
            lines = [line(row, dataset) for dataset in datasets for row in rows if (row, dataset) in filled]
        above = titles.values() if datasets_across else [""]
        columns = [Column(title, heading) for title in above for heading in headings.values()]
        label_headings = ["Method", "Class", "n"] if table.name == "classes" else ["Method", "n"]
        return cls(label_headings, columns, lines, [*table.notes, *filter(None, [SPREADS[spread]])])


def rows_of(table: Table) -> list[Row]:
    """A published row follows its method's last, and differences come at the end."""
    measured = {group.method: number for number, group in enumerate(table.groups)}
    published = {group.name: number for number, group in enumerate(table.groups)}
    return sorted(
        dict.fromkeys(place.row for place in table.cells),
        key=lambda row: (bool(row.against), (published if row.published else measured)[row.method], row.published),
    )


def _headings(table: Table) -> dict[tuple[int | None, str], str]:
    """Of one dataset's columns, by their shots and metric."""
    keys = {(place.shots, place.metric) for place in table.cells}
    if not table.layout.shots_across:
        return {key: HEADINGS[key[1]] for key in sorted(keys, key=lambda key: table.layout.metrics.index(key[1]))}
    return {
        (shots, metric): shots_label([group for group in table.groups if group.conditions.shots == shots])
        for shots, metric in sorted(keys, key=lambda key: (key[0] == -1, natural_order(key[0])))  # -1 is all images
    }


def _cells(table: Table, spread: str) -> dict[Place, Cell]:
    cells = {place: _cell(place, stat, spread) for place, stat in table.cells.items()}
    rivals: dict[tuple[str, int | None, str], list[Place]] = {}
    for place in cells:
        if table.layout.ranked and not (place.row.against or place.row.published):
            rivals.setdefault(place[1:], []).append(place)
    for (_, _, metric), places in rivals.items():
        # As it is printed, so that rows that read alike are bold alike. A lone row is not the best.
        best = (min if metric in LOWER_IS_BETTER else max)((cells[place].mean for place in places), key=float)
        for place in places:
            cells[place] = cells[place]._replace(is_best=len(places) > 1 and cells[place].mean == best)
    return cells


def _cell(place: Place, stat: Stat, spread: str) -> Cell:
    if place.row.against:
        interval = f"({stat.mean - stat.margin:z.2f}, {stat.mean + stat.margin:z.2f})" if stat.margin else ""
        return Cell(f"{stat.mean:+z.2f}", interval)
    form, width = NUMBER_FORMATS.get(place.metric, ".2f"), _half_width(stat, spread)
    return Cell(f"{stat.mean:{form}}", "" if width is None or place.metric in COUNTS else f"± {width:{form}}")


def _half_width(stat: Stat, spread: str) -> float | None:
    if stat.std is None or stat.n == 1 or spread == "none":
        return None
    if spread == "std":
        return stat.std
    if stat.n is None:  # a published mean
        return None
    standard_error = stat.std / (stat.n - 1) ** 0.5
    return standard_error if spread == "sem" else students_t(stat.n) * standard_error
