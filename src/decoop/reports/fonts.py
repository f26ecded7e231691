"""Fonts for names in scripts that Matplotlib's own font lacks, such as Chinese and Japanese."""

import contextlib
from collections.abc import Iterable

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from decoop.util.console import log


def make_legible(figure: Figure) -> None:
    """Adds installed fonts for the characters that need them. One that no font has is written as its code."""
    ticks = [(axis, axis.get_ticklabels()) for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
    texts: list[Text] = figure.findobj(Text)
    missing = {char for text in texts for char in text.get_text()} - {"\n"}
    missing -= _among(missing, font_manager.findfont(font_manager.FontProperties()))
    if not missing:
        return
    families = []
    # Not Matplotlib's own list, which lacks the fonts that were installed after its first use.
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("regular" not in path.lower(), path)):
        with contextlib.suppress(OSError, RuntimeError):  # a damaged font, or one of bitmaps
            if found := _among(filter(str.isprintable, missing), path):
                font_manager.fontManager.addfont(path)
                families.append(FT2Font(path).family_name)
                missing -= found
    codes = {ord(char): ascii(char)[1:-1] for char in missing}
    for axis, labels in ticks:  # their text is set again when they are drawn
        if any(missing.intersection(label.get_text()) for label in labels):
            axis.set_ticks(axis.get_ticklocs(), [label.get_text().translate(codes) for label in labels])
    for text in texts:
        text.set(text=text.get_text().translate(codes), fontfamily=[*text.get_fontfamily(), *families])
    if unknown := "".join(sorted(filter(str.isprintable, missing))):
        log.warning(
            f"No installed font has the characters {unknown[:20]}, so the figure shows their codes. For Chinese, "
            "Japanese and Korean, install Noto Sans CJK (fonts-noto-cjk on Debian and Ubuntu)."
        )


def _among(characters: Iterable[str], font_file: str) -> set[str]:
    """Those that the font has."""
    font = FT2Font(font_file)
    return {char for char in characters if font.get_char_index(ord(char))}
