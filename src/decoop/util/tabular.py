"""Text for Markdown, LaTeX or CSV. Whatever a name holds, it stays text."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from tabulate import tabulate

Rows = Sequence[Sequence[str]]
# pdflatex has Greek letters only as symbols, and of the capitals only those that Latin lacks.
GREEK = {
    letter: spell(unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA"))
    for letters, spell in (("αβγδεζηθικλμνξπρστυφχψω", str.lower), ("ΓΔΘΛΞΠΣΦΨΩ", str.title))
    for letter in letters
}
LATEX_SYMBOLS = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}"},
    **{letter: f"$\\{name}$" for letter, name in GREEK.items()},
}


def printable(text: str) -> str:
    """One line, with no control character that a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def markdown_text(text: str) -> str:
    # An underscore between letters starts no emphasis, so oxford_pets can stay as it is.
    return re.sub(r"[\\|*`\[\]<>&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown(header: Sequence[str], rows: Rows) -> str:
    header, *rows = ([markdown_text(cell) for cell in row] for row in (header, *rows))
    return tabulate(rows, header, "github", disable_numparse=True)


def latex_text(text: str) -> str:
    # After a row's end, LaTeX would take a leading [ or * for an argument.
    return re.sub(r"^\s*[\[*]", r"{}\g<0>", printable(text).translate(str.maketrans(LATEX_SYMBOLS)))


def write_csv(stream: TextIO, rows: Iterable[Sequence[Any]]) -> None:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe."""
    csv.writer(stream, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell for cell in row]
        for row in rows
    )
