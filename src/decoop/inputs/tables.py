"""Tables of images and their labels."""

import os
import re
from datetime import datetime
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from decoop.errors import DecoopError
from decoop.inputs.cells import DELIMITERS, LABEL_HEADERS, NAME_HEADERS, Row, is_number, letters, split_rows, unescaped
from decoop.inputs.content import content_keys
from decoop.inputs.folders import IMAGE_ENDINGS
from decoop.inputs.names import listing, tidy
from decoop.util.files import read_text

PATH_HEADERS = {"path", "filepath", "imagepath", "file", "filename", "image", "imagefile", "imagename", "img", "photo"}
# The review page's further columns.
PREDICTED_HEADER, TIME_HEADER = "predicted", "answered"
CONTENT_PREFIX = "xxh128:"  # so that a spreadsheet cannot take a key for a number


class Entry(NamedTuple):
    path: Path
    label: str  # empty for an answer that was taken back
    source: Path  # the table or folder that says so
    predicted: str | None = None  # what the review page offered
    key: bytes | None = None  # of the content that was labelled, where that is known
    time: float | None = None  # when it was labelled, likewise

    @property
    def is_reviewed(self) -> bool:
        """Whether the review page picked the image."""
        return self.predicted is not None or self.key is not None


class Layout(NamedTuple):
    rows: list[Row]
    path_column: int
    label_column: int
    headers: list[str]


def read_label_table(path: Path) -> tuple[list[Path], list[str]]:
    """Images and their labels, for a table that stands alone."""
    entries = [entry for entry in read_entries(path) if entry.label]
    keyed = [entry for entry in entries if entry.key]
    keys = zip(keyed, content_keys([entry.path for entry in keyed]), strict=True)
    if replaced := [entry.path for entry, key in keys if isinstance(key, bytes) and key != entry.key]:
        raise DecoopError(f"{path} labels other images than those that are now at {listing(replaced)}.")
    return [entry.path for entry in entries], [entry.label for entry in entries]


def read_entries(path: Path) -> list[Entry]:
    """Relative paths start from the table's folder. Of two answers from the review page, the later one is kept."""
    text = read_text(path)
    readings = [split_rows(text, delimiter, path) for delimiter in DELIMITERS]
    layout = next(filter(None, (_by_header(rows, path) for rows in readings)), None)
    layout = layout or next(filter(None, (_without_header(rows, path.parent) for rows in readings)), None)
    if layout is None:
        raise DecoopError(f'{path} needs a header row with the columns "path" and "label".')
    entries: dict[bytes | Path, Entry] = {}
    for line, cells in layout.rows:
        entry = _entry(cells, layout, path, f"{path}, line {line}")
        first = entries.setdefault(entry.key or entry.path, entry)
        if first.time and entry.time and first.time != entry.time:
            entries[entry.key or entry.path] = entry if entry.time > first.time else first
        elif first.label != entry.label:
            image = _cell(cells, layout.path_column)
            raise DecoopError(f"{path}, line {line}: {image} is labelled both {first.label!r} and {entry.label!r}.")
    return list(entries.values())


def path_cell(image: Path) -> str:
    """Leads to the image from a table in any folder. A path that a cell would not keep whole becomes a file: URL."""
    text = image.absolute().as_posix()
    return text if text.isprintable() and text == text.strip() and "\\" not in text else image.absolute().as_uri()


def _entry(cells: list[str], layout: Layout, table: Path, place: str) -> Entry:
    if len(cells) > len(layout.headers):
        raise DecoopError(f"{place}: more cells than the header has. Quote a cell that holds a separator.")
    image, label = _cell(cells, layout.path_column), unescaped(_cell(cells, layout.label_column))
    if "\n" in image + label:
        raise DecoopError(f"{place}: a path or label runs over several lines. Is a quote left open?")
    # The key is known by its form, whatever has become of its header.
    key = next(filter(None, (re.fullmatch(f"{CONTENT_PREFIX}([0-9a-f]{{32}})", cell.lower()) for cell in cells)), None)
    if not image or not (label or key):
        raise DecoopError(f"{place}: the {'label' if image else 'path'} is missing in {listing(cells)!r}.")
    named = dict(zip_longest(layout.headers, cells, fillvalue=""))
    predicted = unescaped(named[PREDICTED_HEADER]) if PREDICTED_HEADER in named else None
    entry = Entry(_located(image, table.parent), tidy(label), table, predicted)
    return entry._replace(key=bytes.fromhex(key[1]), time=_time(named.get(TIME_HEADER, ""))) if key else entry


def _time(cell: str) -> float | None:
    try:
        time = datetime.fromisoformat(cell)
    except ValueError:  # a spreadsheet has rewritten it, and the order of the tables decides
        return None
    return time.timestamp() if time.tzinfo else None


def _by_header(rows: list[Row], path: Path) -> Layout | None:
    for index, (line, cells) in enumerate(rows):
        if any(map(_has_image_ending, cells)):
            break
        headers, columns = [letters(cell) for cell in cells], []
        for exact, accepted in (("path", PATH_HEADERS), ("label", LABEL_HEADERS)):
            wanted = {exact} if exact in headers else accepted
            columns.append([column for column, header in enumerate(headers) if header in wanted])
        if columns[0] and not columns[1] and PREDICTED_HEADER in headers:
            raise DecoopError(
                f'{path}, line {line}: there is no column "label". The column "{PREDICTED_HEADER}" holds what a model '
                'guessed. If you do mean those, call it "label".'
            )
        if all(columns):
            body, place = [row for row in rows[index + 1 :] if row[1] != cells], f"{path}, line {line}"  # joined files
            paths, labels = columns
            if not {PREDICTED_HEADER, TIME_HEADER} & set(headers):
                labels = sorted({_column_of_names(cells, body, column, paths, place) for column in labels})
            if several := next((found for found in (paths, labels) if len(found) > 1), None):
                both = " and ".join(repr(cells[column]) for column in several)
                raise DecoopError(f'{place}: either of {both} could be meant. Keep one "path" and one "label".')
            if "listedscore" in headers:  # `decoop predict` leaves the label empty where it gives no answer
                body = [row for row in body if _cell(row[1], labels[0])]
            return Layout(body, paths[0], labels[0], headers)
    return None


def _column_of_names(header: list[str], rows: list[Row], label_column: int, paths: list[int], place: str) -> int:
    """The labels' own column, unless they are codes such as 7 or n0144 and another column spells them out."""
    codes = [_cell(cells, label_column) for _, cells in rows]
    if not all(re.search(r"\d", code) for code in codes if code):
        return label_column
    spelled, doubtful = [], []
    for column in sorted(set(range(len(header))) - {label_column, *paths}):
        texts, is_named = [_cell(cells, column) for _, cells in rows], letters(header[column]) in NAME_HEADERS
        if all(is_number(text) for text in texts if text):
            continue
        goes_with_codes = len(set(zip(codes, texts, strict=True))) == len(set(codes)) == len(set(texts))
        if is_named and goes_with_codes:
            spelled.append(column)
        elif is_named or (goes_with_codes and 1 < len(set(codes)) < len(codes)):
            doubtful.append(column)
    if len(spelled) == 1:
        return spelled[0]
    if spelled or (doubtful and all(map(is_number, codes))):
        raise DecoopError(
            f"{place}: {header[label_column]!r} holds codes, and {header[(spelled + doubtful)[0]]!r} may hold the "
            'class names. Call the column that you mean "label", and remove the other.'
        )
    return label_column


def _without_header(rows: list[Row], folder: Path) -> Layout | None:
    """Two columns, of which one holds image files. Above them may stand a title, and a header in any language."""
    for index, (_, cells) in enumerate(rows):
        # Unlike pathlib, os.path takes a cell that is too long for a file's name.
        are_paths = [_has_image_ending(cell) or os.path.isfile(_located(cell, folder)) for cell in cells]  # noqa: PTH113
        if not any(are_paths):
            continue
        if sorted(are_paths) != [False, True]:
            return None
        paths, labels = are_paths.index(True), are_paths.index(False)
        used = {_cell(cells, labels) for _, cells in rows[index:]}
        above = [row for row in rows[:index] if len(row[1]) == 2]
        # A row that reads like data is kept, so that its missing file is reported.
        lost = [row for row in above if row[1][labels] in used or re.search(r"[/\\]|\d\d|\w\d", row[1][paths])]
        return Layout((lost or above[1:]) + rows[index:], paths, labels, ["", ""])
    return None


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _has_image_ending(cell: str) -> bool:
    stem, _, ending = cell.rpartition(".")
    return bool(stem) and ending.lower() in IMAGE_ENDINGS


def _located(image: str, folder: Path) -> Path:
    if url := re.fullmatch(r"file://(?:/(?=\w:/)|(?=/))(.*)", image):  # a Windows drive follows a third slash
        return Path(os.fsdecode(unquote_to_bytes(url[1])))
    return folder / os.path.expanduser(image.replace("\\", "/"))  # noqa: PTH111  (pathlib fails on ~draft.jpg)
