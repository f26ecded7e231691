"""A table's cells in rows and columns, with their headings."""

from typing import NamedTuple

from decoop.reports.estimates import Stat
from decoop.reports.tables import AVERAGE, Row, Table

HEADINGS = {
    **{"accuracy": "Accuracy", "base": "Base", "new": "New", "h": "H", "base_open": "Base (open)"},
    **{"new_open": "New (open)", "auroc": "AUROC", "openworld_auc": "OpenworldAUC", "ece": "ECE"},
    **{"alpha": "α", "epsilon": "ε", "delta": "δ", "Delta": "Δ", "zero_shot_bound": "ZS bound"},
    **{"zero_shot_loss": "ZS measured", "dept_bound": "DePt bound", "dept_loss": "DePt measured"},
    **{"images": "Images", "precision": "Precision", "recall": "Recall", "f1": "F1"},
}


class Column(NamedTuple):
    dataset: str  # the heading above the metric's; empty where each row names its dataset
    metric: str


class Line(NamedTuple):
    row: Row
    labels: list[str]
    stats: list[Stat | None]


class Grid(NamedTuple):
    label_headings: list[str]
    columns: list[Column]
    lines: list[Line]

    @classmethod
    def of(cls, table: Table, datasets_across: bool) -> "Grid":
        sources = {group.dataset for group in table.groups if group.is_source}
        rows, datasets = rows_of(table), list(dict.fromkeys(dataset for _, dataset, _ in table.cells))
        datasets.sort(key=lambda dataset: (dataset not in sources, dataset == AVERAGE))
        metrics = sorted({metric for _, _, metric in table.cells}, key=table.layout.metrics.index)

        def line(row: Row, labels: list[str], own: list[str]) -> Line:
            stats = [table.cells.get((row, dataset, metric)) for dataset in own for metric in metrics]
            method = f"{method_label(row)} vs {row.against}" if row.against else method_label(row)
            return Line(row, [method, *labels, *filter(None, [row.classname]), _seed_count(stats)], stats)

        if datasets_across:
            titles = [f"{dataset} (source)" if dataset in sources else dataset for dataset in datasets]
            lines = [line(row, [], datasets) for row in rows]
        else:
            titles, filled = [""], {key[:2] for key in table.cells}
            lines = [
                line(row, [dataset], [dataset]) for dataset in datasets for row in rows if (row, dataset) in filled
            ]
        headings = ["Method", *["Dataset"] * (not datasets_across), *["Class"] * (table.name == "classes"), "n"]
        return cls(headings, [Column(title, metric) for title in titles for metric in metrics], lines)


def rows_of(table: Table) -> list[Row]:
    """A published row follows its method's last, and differences come at the end."""
    places = {label: place for place, group in enumerate(table.groups) for label in (group.method, group.name)}
    rows = dict.fromkeys(row for row, _, _ in table.cells)
    return sorted(rows, key=lambda row: (bool(row.against), places[row.method], row.published))


def method_label(row: Row) -> str:
    return f"{row.method} (paper)" if row.published else row.method


def cell_text(stat: Stat | None, row: Row, metric: str) -> tuple[str, str]:
    """The mean, and what is known of its spread."""
    if stat is None:
        return "", ""
    if metric == "images":
        return f"{stat.mean:.0f}", ""
    if row.against:
        interval = f"({stat.mean - stat.margin:z.2f}, {stat.mean + stat.margin:z.2f})" if stat.margin else ""
        return f"{stat.mean:+z.2f}", interval
    return f"{stat.mean:.2f}", "" if stat.std is None or stat.n == 1 else f"± {stat.std:.2f}"


def _seed_count(stats: list[Stat | None]) -> str:
    counts = sorted({stat.n for stat in stats if stat and stat.n})
    return f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else "".join(map(str, counts))
