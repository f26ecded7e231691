"""What every picture has in common."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from decoop.util.console import log
from decoop.util.outputs import FIGURE

STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "legend.frameon": False,
    "savefig.dpi": 140,
}
# Matplotlib takes each character from the first font that has it. These come with Linux, macOS and Windows.
FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("Hiragino Sans", "Arial Unicode MS"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
)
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
    fonts = [*matplotlib.rcParams["font.family"], *filter(get_font_names().__contains__, FALLBACK_FONTS)]
    with (
        matplotlib.rc_context(STYLE | {"font.family": fonts}),  # type: ignore[arg-type]
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
    ):
        figure, form = Figure(layout="constrained"), path.suffix[1:].lower()
        yield figure
        figure.savefig(content := io.BytesIO(), format=form, **MARKS[form])
    FIGURE.write(path, content.getvalue())
    lacking = (
        f"{path} has characters that no known font has. For Chinese, Japanese and Korean, install Noto Sans CJK "
        f"(fonts-noto-cjk on Debian and Ubuntu), and delete the list of fonts in {matplotlib.get_cachedir()}."
    )
    for message in dict.fromkeys(lacking if "Glyph" in (text := str(each.message)) else text for each in caught):
        log.warning(message)
