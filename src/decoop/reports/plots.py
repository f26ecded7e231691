"""What the figures of runs have in common: the runs that they show, and their panels, colours and legend."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from decoop.errors import DecoopError
from decoop.evaluation.records import RunRecord
from decoop.reports.groups import Group, group_runs
from decoop.reports.labels import printed_name, shared_conditions
from decoop.reports.rows import EVERY_ROW, RowChoice
from decoop.util.tabular import printable

PANELS_ACROSS = 4
COLOURS = 10  # in Matplotlib's cycle; each further ten methods have other lines, and markers filled otherwise
ROUNDS = [{"linestyle": line, "fillstyle": fill} for line, fill in (("-", "full"), ("--", "none"), ("-.", "left"))]
MARKERS = "osD^vPX*<>h"
TITLE_CHARACTERS = 26  # in one line over a panel
Groups = Sequence[Group]


class NothingToDraw(DecoopError):
    """The runs that a figure needs are not there."""


class Subject(NamedTuple):
    """What a user wants drawn."""

    runs: Sequence[RunRecord]  # finished ones
    rows: RowChoice = EVERY_ROW
    metrics: Sequence[str] = ()  # of the curves; none means each figure's own

    def tables(self, across: str = "") -> list[list[Group]]:
        return list(filter(None, map(self.rows.of, group_runs(self.runs, across=across))))

    def styles(self, labels: Iterable[str]) -> dict[str, dict[str, Any]]:
        """No two labels look alike, and a method looks the same in each figure of these runs.

        The last rows, where one's own methods stand, get the first colours and the solid lines.
        """
        methods = dict.fromkeys(group.shown_name for groups in self.tables() for group in groups)
        return {
            label: {
                "color": f"C{number % COLOURS}",
                "marker": MARKERS[number % len(MARKERS)],
                "label": printable(label),
                **ROUNDS[number // COLOURS % len(ROUNDS)],
            }
            for number, label in enumerate(dict.fromkeys([*reversed(methods), *labels]))
        }


def wrapped(title: str) -> str:
    """In lines that do not reach the next panel."""
    return textwrap.fill(printable(title), TITLE_CHARACTERS)


def by_dataset(groups: Groups) -> dict[str, list[Group]]:
    """Under the titles of their panels."""
    datasets: dict[str, list[Group]] = {}
    for group in groups:
        datasets.setdefault(wrapped(printed_name(group.dataset)), []).append(group)
    return datasets


def panels(figure: Figure, count: int, size: tuple[float, float], across: int = PANELS_ACROSS) -> list[Axes]:
    """Row by row, each of that size in inches."""
    columns = min(count, across)
    rows = math.ceil(count / columns)
    figure.set_size_inches(max(size[0] * columns, 4.8), size[1] * rows + 0.3)
    grid = figure.add_gridspec(rows, columns)
    return [figure.add_subplot(grid[number]) for number in range(count)]


def finish(figure: Figure, groups: Groups) -> None:
    """One legend for all panels, in room of its own, and as the title what their conditions share."""
    handles = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    legend = figure.legend(handles.values(), handles, loc="outside right center").get_window_extent()
    width, height = figure.get_size_inches()
    figure.set_size_inches(width + legend.width / figure.dpi, max(height, legend.height / figure.dpi + 0.6))
    figure.suptitle(printable(shared_conditions(groups)), color="grey", size=9, wrap=True)
