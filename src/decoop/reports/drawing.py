"""What every picture has in common."""

import contextlib
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from decoop.reports.fonts import make_legible
from decoop.util.outputs import FIGURE

STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 140,
}
PANELS_ACROSS = 4
MARKS: dict[str, dict[str, Any]] = {  # where each format names its maker
    "png": {"metadata": {"Software": FIGURE.mark}},
    "pdf": {"metadata": {"Creator": FIGURE.mark}},
    "svg": {"metadata": {"Creator": FIGURE.mark}},
    "jpg": {"pil_kwargs": {"comment": FIGURE.mark}},
}


@contextlib.contextmanager
def picture(path: Path) -> Iterator[Figure]:
    """A figure that is saved when the block ends, in the format that the file's ending names."""
    FIGURE.check(path)
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, form = Figure(layout="constrained"), path.suffix[1:].lower()
        yield figure
        make_legible(figure)
        figure.savefig(content := io.BytesIO(), format=form, **MARKS[form])
    FIGURE.write(path, content.getvalue())


def panels(figure: Figure, count: int, size: tuple[float, float] = (3.6, 3.0)) -> list[Axes]:
    columns = min(count, PANELS_ACROSS)
    rows = math.ceil(count / columns)
    figure.set_size_inches(max(size[0] * columns, 6.4), size[1] * rows + 0.6)
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
