"""A table as a LaTeX tabular that needs only booktabs."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from decoop.reports.grid import Cell, Column, Grid, Line
from decoop.reports.labels import printed_name
from decoop.reports.tables import Table
from decoop.util.tabular import latex_text, printable

# In points, at a font size of 10. The page is 5.5 inches of text, as in one-column conference styles.
PAGE, CHARACTER, SMALL_CHARACTER, COLUMN_GAP = 397, 5.3, 3.8, 12


def latex(table: Table, spread: str) -> str:
    """Columns that would run off the page continue in a block below."""
    grid = Grid.of(table, table.layout.ranked and not table.layout.shots_across, spread, printed_name)
    comments = [f"% {printable(line)}" for line in (table.title, *grid.notes)]
    if not table.cells:
        return "\n".join(comments)
    for line in grid.lines:  # in a method's own row, the prefix of its keys is only noise
        line.labels[0] = re.sub(r"\bTRAINER\.\w+\.", "", line.labels[0])
    width = _columns_that_fit(grid)
    blocks = (_block(grid, slice(start, start + width)) for start in range(0, len(grid.columns), width))
    body = "\n\\midrule\n".join("\n".join(block) for block in blocks)
    # A number has two columns, so that the means line up whatever follows them.
    alignment = "l" * (len(grid.label_headings) - 1) + "r" + " r@{}l" * width
    return "\n".join(
        [*comments, rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", body, r"\bottomrule", r"\end{tabular}"]
    )


def _block(grid: Grid, block: slice) -> Iterator[str]:
    columns = grid.columns[block]
    has_one_metric = len({column.heading for column in grid.columns}) == 1
    if columns[0].dataset and not has_one_metric:
        yield from _dataset_headings(columns, len(grid.label_headings))
    headings = (column.dataset if column.dataset and has_one_metric else column.heading for column in columns)
    yield _joined([*grid.label_headings, *(_spanning(2, latex_text(heading)) for heading in headings)])
    for (dataset, against), lines in itertools.groupby(grid.lines, lambda line: (line.dataset, line.row.against)):
        yield r"\addlinespace" if dataset and against else r"\midrule"
        if dataset and not against:  # a column of them would leave no room for five numbers of shots
            yield _joined([rf"\multicolumn{{{len(grid.label_headings) + 2}}}{{l}}{{\textit{{{latex_text(dataset)}}}}}"])
        for line in lines:
            yield _line(line, line.cells[block])


def _line(line: Line, cells: Sequence[Cell]) -> str:
    labels = list(map(latex_text, line.labels))
    if not line.row.against:
        return _joined([*labels, *(f"{_mean(cell)} & {_small(cell.spread)}" for cell in cells)])
    means = _joined([*labels, *(f"{_mean(cell)} & " for cell in cells)])
    # Beside its mean, an interval would double the column's width.
    intervals = _joined([""] * len(labels) + [_spanning(2, _small(cell.spread)) for cell in cells])
    return f"{means}[-3pt]\n{intervals}" if any(cell.spread for cell in cells) else means


def _mean(cell: Cell) -> str:
    if cell.is_best:
        return rf"\textbf{{{cell.mean}}}"
    return f"${cell.mean}$" if cell.mean.startswith(("+", "-")) else cell.mean


def _small(spread: str) -> str:
    return spread and r"{\scriptsize$" + spread.replace("±", r"\,\pm") + "$}"


def _dataset_headings(columns: list[Column], labels: int) -> Iterator[str]:
    spans = Counter(column.dataset for column in 2 * columns)
    yield _joined([""] * labels + [_spanning(span, latex_text(dataset)) for dataset, span in spans.items()])
    edges = itertools.pairwise(itertools.accumulate(spans.values(), initial=labels))
    yield " ".join(rf"\cmidrule(lr){{{start + 1}-{end}}}" for start, end in edges)


def _columns_that_fit(grid: Grid) -> int:
    """Estimated from the lengths of the texts. A dataset's columns stay together if they can."""
    labels = zip(grid.label_headings, *(line.labels for line in grid.lines), strict=True)
    room = PAGE - sum(COLUMN_GAP + CHARACTER * max(map(len, texts)) for texts in labels)
    per_dataset = len({column.heading for column in grid.columns})
    widths = [CHARACTER * max(len(column.dataset) / per_dataset, len(column.heading)) for column in grid.columns]
    for line in grid.lines:
        for number, (mean, spread, _) in enumerate(line.cells):
            parts = CHARACTER * len(mean), SMALL_CHARACTER * len(spread)
            widths[number] = max(widths[number], max(parts) if line.row.against else sum(parts))

    def fits(count: int) -> bool:
        return sum(COLUMN_GAP + max(widths[number::count]) for number in range(count)) <= room

    count = max(filter(fits, range(1, len(widths) + 1)), default=1)
    return count - count % per_dataset or count


def _spanning(columns: int, content: str) -> str:
    return rf"\multicolumn{{{columns}}}{{c}}{{{content}}}"


def _joined(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
