"""Label tables and name lists, as spreadsheets and editors save them."""

import csv
import io
import re
from itertools import pairwise
from pathlib import Path

from decoop.errors import DecoopError
from decoop.files import read_text
from decoop.inputs.folders import IMAGE_ENDINGS
from decoop.names import listing, tidy

DELIMITERS = ",;\t|"
# Headers, as their letters alone.
PATH_HEADERS = {"path", "filepath", "imagepath", "file", "filename", "image", "imagefile", "imagename", "img", "photo"}
LABEL_HEADERS = {"label", "labels", "class", "classname", "category"}
NAME_HEADERS = LABEL_HEADERS | {"name", "names", "classes", "classnames", "newclasses", "newnames"}

Row = tuple[int, list[str]]  # line number, cells


def read_label_table(path: Path) -> tuple[list[Path], list[str]]:
    """Images and their labels. Relative paths start from the table's folder."""
    text = read_text(path)
    readings = [_rows(text, delimiter, path) for delimiter in DELIMITERS]
    layout = next(filter(None, (_by_header(rows, path) for rows in readings)), None)
    layout = layout or next(filter(None, map(_without_header, readings)), None)
    if layout is None:
        raise DecoopError(f'{path} needs a header row with the columns "path" and "label".')
    rows, path_column, label_column, width = layout
    labels: dict[Path, str] = {}
    for line, cells in rows:
        if len(cells) > width:
            raise DecoopError(
                f"{path}, line {line}: more cells than the header has. Quote a cell that holds a separator."
            )
        image, label = ((*cells, *[""] * width)[column] for column in (path_column, label_column))
        if "\n" in image + label:
            raise DecoopError(f"{path}, line {line}: a path or label runs over several lines. Is a quote left open?")
        if not image or not label:
            raise DecoopError(
                f"{path}, line {line}: the {'label' if image else 'path'} is missing in {listing(cells)!r}."
            )
        if (first := labels.setdefault(_located(image, path.parent), tidy(label))) != tidy(label):
            raise DecoopError(f"{path}, line {line}: {image} is labelled both {first!r} and {label!r}.")
    return list(labels), list(labels.values())


def read_names(path: Path) -> list[str]:
    """One name a line. A spreadsheet's empty cells and header are removed; a name in quotes is always a name."""
    lines = (text.strip().strip(DELIMITERS + " ") for text in read_text(path).splitlines())
    entries = [(line, text) for line, text in enumerate(lines, start=1) if text[:1] not in ("", "#") and text != "sep="]
    # A title stands apart from what follows, which does not go on in that way.
    gaps = [later - earlier > 1 for (earlier, _), (later, _) in pairwise(entries[:3])]
    has_title = gaps == [True, False] or (bool(entries) and entries[0][1].endswith(":"))
    if [_letters(text) in NAME_HEADERS and '"' not in text for _, text in entries[has_title:][:1]] == [True]:
        entries = entries[has_title + 1 :]
    elif has_title:
        raise DecoopError(
            f"{path} starts with {entries[0][1][:80]!r}, which may be a title. Remove it, or the gap after it."
        )
    if not entries:
        raise DecoopError(f"{path} holds no names.")
    return [_name(text, f"{path}, line {line}") for line, text in entries]


def _name(text: str, place: str) -> str:
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', text):
        return tidy(quoted[1].replace('""', '"'))
    if re.search(f"[{DELIMITERS}]", text):
        problem = "could be one name or several. Put one name on each line"
    elif _letters(text) in NAME_HEADERS:
        problem = "could be a header. Remove it and what stands above it"
    else:
        return tidy(text)
    raise DecoopError(f"{place}: {text[:80]!r} {problem}; or, if it is one name, put it in double quotes.")


def _rows(text: str, delimiter: str, path: Path) -> list[Row]:
    """Without blank rows and trailing blank cells."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise DecoopError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from error
    return rows


def _by_header(rows: list[Row], path: Path) -> tuple[list[Row], int, int, int] | None:
    for index, (line, cells) in enumerate(rows):
        if any(map(_is_image_path, cells)):
            break
        headers, columns = [_letters(cell) for cell in cells], []
        for exact, accepted in (("path", PATH_HEADERS), ("label", LABEL_HEADERS)):
            wanted = {exact} if exact in headers else accepted
            columns.append([column for column, header in enumerate(headers) if header in wanted])
        if all(columns):
            if several := next((found for found in columns if len(found) > 1), None):
                both = " and ".join(repr(cells[column]) for column in several)
                raise DecoopError(
                    f'{path}, line {line}: either of {both} could be meant. Keep one "path" and one "label".'
                )
            # Joined files repeat their header.
            return ([row for row in rows[index + 1 :] if row[1] != cells], columns[0][0], columns[1][0], len(cells))
    return None


def _without_header(rows: list[Row]) -> tuple[list[Row], int, int, int] | None:
    """Two columns, of which one holds image files. What stands above the first is a title or a header."""
    for index, (_, cells) in enumerate(rows):
        are_paths = list(map(_is_image_path, cells))
        if any(are_paths):
            is_clear = sorted(are_paths) == [False, True]
            return (rows[index:], are_paths.index(True), are_paths.index(False), 2) if is_clear else None
    return None


def _is_image_path(cell: str) -> bool:
    stem, _, ending = cell.rpartition(".")
    return bool(stem) and ending.lower() in IMAGE_ENDINGS


def _letters(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _located(image: str, folder: Path) -> Path:
    return folder / Path(image.replace("\\", "/")).expanduser()
