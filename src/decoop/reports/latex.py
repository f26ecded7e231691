"""A table as a LaTeX tabular that needs only booktabs."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from decoop.reports.grid import HEADINGS, Column, Grid, cell_text
from decoop.reports.tables import Table
from decoop.util.tabular import latex_text, printable

# In points, at a font size of 10. The page is 5.5 inches of text, as in one-column conference styles.
PAGE, CHARACTER, SMALL_CHARACTER, COLUMN_GAP = 397, 5.3, 3.8, 12
LOWER_IS_BETTER = ("ece",)
PRINTED_NAMES = {
    **{"imagenet": "ImageNet", "caltech101": "Caltech101", "oxford_pets": "OxfordPets", "food101": "Food101"},
    **{"stanford_cars": "StanfordCars", "oxford_flowers": "Flowers102", "fgvc_aircraft": "FGVCAircraft"},
    **{"sun397": "SUN397", "dtd": "DTD", "eurosat": "EuroSAT", "ucf101": "UCF101", "imagenetv2": "ImageNetV2"},
    **{"imagenet_sketch": "ImageNet-Sketch", "imagenet_a": "ImageNet-A", "imagenet_r": "ImageNet-R"},
    "average": "Average",
}


def latex(table: Table) -> str:
    """Columns that would run off the page continue in a block below."""
    comments = [f"% {printable(line)}" for line in (table.title, *table.notes)]
    if not table.cells:
        return "\n".join(comments)
    grid = Grid.of(table, datasets_across=table.name != "classes")
    for line in grid.lines:  # in a method's own row, the prefix of its keys is only noise
        line.labels[0] = re.sub(r"\bTRAINER\.\w+\.", "", line.labels[0])
    grid = grid._replace(columns=[Column(_printed(dataset), metric) for dataset, metric in grid.columns])
    width = _columns_that_fit(grid)
    blocks = [range(start, min(start + width, len(grid.columns))) for start in range(0, len(grid.columns), width)]
    body = "\n\\midrule\n".join("\n".join(_block(grid, block, table.layout.ranked)) for block in blocks)
    # A number has two columns, so that the means line up whatever follows them.
    alignment = "l" * (len(grid.label_headings) - 1) + "r" + " r@{}l" * len(blocks[0])
    return "\n".join(
        [*comments, rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", body, r"\bottomrule", r"\end{tabular}"]
    )


def _block(grid: Grid, block: range, ranked: bool) -> Iterator[str]:
    columns = [grid.columns[place] for place in block]
    has_one_metric = len({column.metric for column in grid.columns}) == 1
    if columns[0].dataset and not has_one_metric:
        yield from _dataset_headings(columns, len(grid.label_headings))
    headings = (column.dataset if has_one_metric else HEADINGS[column.metric] for column in columns)
    yield _line([*grid.label_headings, *(_spanning(2, heading) for heading in headings)])
    best = {place: _best(grid, place) if ranked else None for place in block}
    for _, lines in itertools.groupby(grid.lines, lambda line: line.row.against):
        yield r"\midrule"
        for row, labels, stats in lines:
            cells, below = list(map(latex_text, labels)), []
            for place in block:
                mean, spread = cell_text(stats[place], row, grid.columns[place].metric)
                is_best = mean == best[place] and not (row.against or row.published)
                cells.append(rf"\textbf{{{mean}}}" if is_best else f"${mean}$" if mean.startswith(("+", "-")) else mean)
                small = spread and r"{\scriptsize$" + spread.replace("±", r"\pm") + "$}"
                cells.append(rf"\,{small}" if small and not row.against else "")
                below += [rf"\multicolumn{{2}}{{c}}{{{small}}}"] if row.against else []
            if row.against and any(stat.margin for place in block if (stat := stats[place])):
                # Beside its mean, an interval would double the column's width.
                yield from (_line(cells) + "[-3pt]", _line([""] * len(labels) + below))
            else:
                yield _line(cells)


def _dataset_headings(columns: list[Column], labels: int) -> Iterator[str]:
    spans = Counter(column.dataset for column in 2 * columns)
    yield _line([""] * labels + [_spanning(span, dataset) for dataset, span in spans.items()])
    edges = itertools.pairwise(itertools.accumulate(spans.values(), initial=labels))
    yield " ".join(rf"\cmidrule(lr){{{start + 1}-{end}}}" for start, end in edges)


def _best(grid: Grid, place: int) -> str | None:
    """As it is printed, so that rows that read alike are bold alike. A lone row is not the best."""
    means = [stat.mean for row, _, stats in grid.lines if not (row.against or row.published) and (stat := stats[place])]
    choose = min if grid.columns[place].metric in LOWER_IS_BETTER else max
    return f"{choose(means):.2f}" if len(means) > 1 else None


def _columns_that_fit(grid: Grid) -> int:
    """Estimated from the lengths of the texts. A dataset's columns stay together, or are divided evenly."""
    labels = zip(grid.label_headings, *(line.labels for line in grid.lines), strict=True)
    room = PAGE - sum(COLUMN_GAP + CHARACTER * max(map(len, texts)) for texts in labels)
    metrics = {column.metric for column in grid.columns}
    widths = [CHARACTER * len(column.dataset) / len(metrics) for column in grid.columns]
    widths += [CHARACTER * len(HEADINGS[metric]) for metric in metrics]
    for row, _, stats in grid.lines:
        texts = (cell_text(stat, row, column.metric) for stat, column in zip(stats, grid.columns, strict=True))
        widths += [CHARACTER * len(mean) * (not row.against) + SMALL_CHARACTER * len(spread) for mean, spread in texts]
    count = max(1, int(room // (COLUMN_GAP + max(widths))))
    return count - count % len(metrics) or count


def _printed(dataset: str) -> str:
    name, space, details = dataset.partition(" (")
    return PRINTED_NAMES.get(name, name) + space + details


def _spanning(columns: int, text: str) -> str:
    return rf"\multicolumn{{{columns}}}{{c}}{{{latex_text(text)}}}"


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
