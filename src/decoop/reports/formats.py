"""Tables as text: for reading, for a paper, or for a program."""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from decoop.reports.cells import Row
from decoop.reports.grid import Grid, rows_of
from decoop.reports.labels import shots_used
from decoop.reports.latex import latex
from decoop.reports.tables import Table
from decoop.util import tabular

FORMATS = ("github", "latex", "csv", "json")


def render(tables: Sequence[Table], form: str, spread: str = "std") -> str:
    if form in ("github", "latex"):
        write = latex if form == "latex" else _markdown
        return "\n\n".join(write(table, spread) for table in tables) + "\n"
    entries = [entry for table in tables for entry in _entries(table)]
    return json.dumps(entries, indent=1) + "\n" if form == "json" else _csv(entries)


def _markdown(table: Table, spread: str) -> str:
    grid = Grid.of(table, table.layout.datasets_across, spread)
    header = [*grid.label_headings, *(" ".join(column).strip() for column in grid.columns)]
    rows = [[*line.labels, *(f"{cell.mean} {cell.spread}".strip() for cell in line.cells)] for line in grid.lines]
    if not table.layout.datasets_across:
        for texts, dataset in zip([header, *rows], ["Dataset", *(line.dataset for line in grid.lines)], strict=True):
            texts.insert(1, dataset)
    notes = "\n".join(map(tabular.markdown_text, grid.notes))
    return "\n\n".join(filter(None, [tabular.markdown_text(table.title), tabular.markdown(header, rows), notes]))


def _entries(table: Table) -> Iterator[dict[str, Any]]:
    """One for each number, and one without numbers for a group that has no finished run."""
    groups = {(group.method, group.dataset, group.conditions.shots): group for group in table.groups}

    def blank(row: Row, dataset: str, shots: int | None) -> dict[str, Any]:
        group = None if row.published else groups.get((row.method, dataset, shots))
        conditions = str(table.groups[0].conditions._replace(shots=shots))
        return {
            **{"table": table.name, "conditions": conditions, "method": row.label, "dataset": dataset, "metric": ""},
            **{"mean": None, "std": None, "n": 0, "missing_seeds": group.missing if group else []},
            **{"class": row.classname, "against": row.against, "low": None, "high": None, "seeds": {}},
            "shots_used": shots_used([group]) if group else "",
        }

    order = {row: number for number, row in enumerate(rows_of(table))}
    for place in sorted(table.cells, key=lambda place: (order[place.row], table.layout.metrics.index(place.metric))):
        stat = table.cells[place]
        entry = blank(place.row, place.dataset, place.shots) | {"metric": place.metric}
        entry |= {"mean": stat.mean, "std": stat.std, "n": stat.n, "seeds": dict(stat.seeds)}
        yield entry | ({"low": stat.mean - stat.margin, "high": stat.mean + stat.margin} if stat.margin else {})
    for (method, dataset, shots), group in groups.items():
        if not group.runs:
            yield blank(Row(method), dataset, shots)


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
