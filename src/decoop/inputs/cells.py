"""The cells of a text table, as spreadsheets and scripts save it."""

import csv
import io
import re
from decimal import Decimal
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
# What a spreadsheet would not keep as it is: a formula, or a number, date or truth value. Whole numbers are safe.
# The review page's script reads this pattern too.
FRAGILE = re.compile(
    r"\s*[=+\-@]|(?![1-9]\d{0,10}$|0$)"
    r"((jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)?[ .,:/$(-]*\d[\d .,:/%)-]*(e[+-]?\d+)?$|true$|false$",
    re.IGNORECASE,
)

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
    """Without the apostrophe that keeps a spreadsheet from changing it."""
    return cell[1:] if cell.startswith("'") and (FRAGILE.match(cell[1:]) or is_number(cell[1:])) else cell


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell))


def as_number(cell: str) -> Decimal | None:
    return Decimal(cell.replace(",", ".")) if is_number(cell) else None
