"""Tables as text: for reading, for a paper, or for a program."""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from decoop.reports.grid import HEADINGS, Grid, cell_text, method_label, rows_of
from decoop.reports.latex import latex
from decoop.reports.tables import Table
from decoop.util import tabular

FORMATS = ("github", "latex", "csv", "json")


def render(tables: Sequence[Table], form: str) -> str:
    if form in ("github", "latex"):
        return "\n\n".join(map(latex if form == "latex" else _markdown, tables)) + "\n"
    entries = [entry for table in tables for entry in _entries(table)]
    return json.dumps(entries, indent=1) + "\n" if form == "json" else _csv(entries)


def _markdown(table: Table) -> str:
    grid = Grid.of(table, table.layout.datasets_across)
    header = [*grid.label_headings, *(f"{dataset} {HEADINGS[metric]}".strip() for dataset, metric in grid.columns)]
    rows = []
    for row, labels, stats in grid.lines:
        texts = (cell_text(stat, row, column.metric) for stat, column in zip(stats, grid.columns, strict=True))
        rows.append([*labels, *(" ".join(parts).strip() for parts in texts)])
    notes = "\n".join(map(tabular.markdown_text, table.notes))
    return "\n\n".join(filter(None, [tabular.markdown_text(table.title), tabular.markdown(header, rows), notes]))


def _entries(table: Table) -> Iterator[dict[str, Any]]:
    """One for each number, and one without numbers for a group that has no finished run."""
    missing = {(group.method, group.dataset): group.missing for group in table.groups}

    def blank(method: str, dataset: str) -> dict[str, Any]:
        place = {"table": table.name, "conditions": str(table.conditions), "method": method, "dataset": dataset}
        numbers = {"metric": "", "mean": None, "std": None, "n": 0, "missing_seeds": missing.get((method, dataset), [])}
        return place | numbers | {"class": "", "against": "", "low": None, "high": None, "seeds": {}}

    places = {row: place for place, row in enumerate(rows_of(table))}
    for row, dataset, metric in sorted(
        table.cells, key=lambda key: (places[key[0]], table.layout.metrics.index(key[2]))
    ):
        stat = table.cells[row, dataset, metric]
        entry = blank(method_label(row), dataset) | {"metric": metric, "class": row.classname, "against": row.against}
        entry |= {"mean": stat.mean, "std": stat.std, "n": stat.n, "seeds": dict(stat.seeds)}
        yield entry | ({"low": stat.mean - stat.margin, "high": stat.mean + stat.margin} if stat.margin else {})
    yield from (blank(group.method, group.dataset) for group in table.groups if not group.runs)


def _csv(entries: Sequence[dict[str, Any]]) -> str:
    seeds = sorted({seed for entry in entries for seed in entry["seeds"]})
    rows = [
        {key: value for key, value in entry.items() if key != "seeds"}
        | {"missing_seeds": " ".join(map(str, entry["missing_seeds"]))}
        | {f"seed{seed}": entry["seeds"].get(seed) for seed in seeds}
        for entry in entries
    ]
    tabular.write_csv(text := io.StringIO(), [list(rows[0]), *(list(row.values()) for row in rows)] if rows else [])
    return text.getvalue()
