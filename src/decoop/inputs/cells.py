"""The cells of a text table, as spreadsheets and scripts save it."""

import csv
import io
import re
from pathlib import Path

from decoop.errors import DecoopError

DELIMITERS = ",;\t|"
CODE_FENCE = "```"  # around a table or list that was pasted from a chat or a README
# Headers, as their letters alone.
LABEL_HEADERS = {"label", "labels", "class", "classname", "category"}
NAME_HEADERS = LABEL_HEADERS | {
    *("name", "names", "classes", "classnames", "newclass", "newclasses", "newnames", "labelname", "labeltext"),
    *("classlabel", "categories", "categoryname", "breed", "breeds", "species"),
}

Row = tuple[int, list[str]]  # line number, cells


def split_rows(text: str, delimiter: str, path: Path) -> list[Row]:
    """Without blank rows, code fences and trailing blank cells."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith(CODE_FENCE):
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise DecoopError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from error
    return rows


def letters(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return re.sub(r"^'(?=\s*[=+\-@])", "", cell)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell))
