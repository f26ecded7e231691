"""What every picture has in common."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from decoop.errors import DecoopError
from decoop.files import write_atomically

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


@contextlib.contextmanager
def picture(path: Path) -> Iterator[Figure]:
    """A figure that is saved when the block ends, in the format that the file's ending names."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, form = Figure(layout="constrained"), path.suffix[1:].lower()
        if form not in figure.canvas.get_supported_filetypes():
            raise DecoopError(f"{path} needs the ending of a picture format, such as .png, .pdf or .svg.")
        yield figure
        figure.savefig(content := io.BytesIO(), format=form)
    write_atomically(path, content.getvalue())


def panels(figure: Figure, count: int, size: tuple[float, float] = (3.6, 3.0)) -> list[Axes]:
    columns = min(count, PANELS_ACROSS)
    rows = math.ceil(count / columns)
    figure.set_size_inches(max(size[0] * columns, 6.4), size[1] * rows + 0.6)
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
