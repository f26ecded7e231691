"""What each label means, in words: from a mapping, a table or JSON."""

import csv
import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from decoop.errors import DecoopError
from decoop.inputs.cells import DELIMITERS, NAME_HEADERS, Row, letters, split_rows, unescaped
from decoop.inputs.labels import Label, label_key
from decoop.inputs.names import listing, tidy
from decoop.util.console import log
from decoop.util.files import read_text

DESCRIPTION_HEADERS = {"description", "descriptions", "text", "prompt", "caption", "sentence"}
CODE_HEADERS = {"id", "classid", "labelid", "code", "sku", "folder"}

LabelDescriptions = Mapping[Label, str | Sequence[str]] | str | os.PathLike[str]  # or a file that holds them


def described_labels(descriptions: LabelDescriptions | None, like: Sequence[Label]) -> dict[Label, tuple[str, ...]]:
    """Each label's descriptions. Where the labels in `like` are numbers, a file's label "7" is the number."""
    if isinstance(descriptions, str | os.PathLike):
        descriptions = dict(read_descriptions(Path(descriptions)).items())
    if descriptions is not None and not hasattr(descriptions, "items"):
        raise DecoopError(f"Descriptions are a mapping from labels to texts, or a file, not {descriptions!r:.80}.")
    described: dict[Label, tuple[str, ...]] = {}
    for label, given in () if descriptions is None else descriptions.items():
        texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(isinstance(text, str) for text in texts):
            raise DecoopError(f"The descriptions of {label!r} must be text, or a list of texts, not {given!r:.80}.")
        if like and isinstance(like[0], str):
            label = str(label)
        elif like and str(label).isdecimal():
            label = int(label)
        described[label] = tuple(filter(None, map(tidy, texts)))
    return described


def by_name(described: Mapping[Label, tuple[str, ...]], names: Mapping[Label, str]) -> dict[str, tuple[str, ...]]:
    """The descriptions of the labels in `names`, under their names."""
    texts: dict[str, tuple[str, ...]] = {}
    for label, own in described.items():
        texts[label_key(label)] = texts.get(label_key(label), ()) + own
    return {name: texts[label_key(label)] for label, name in names.items() if texts.get(label_key(label))}


def of_classes(described: Mapping[Any, tuple[str, ...]], names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The descriptions of a dataset's classes. A file that is plainly another dataset's is refused."""
    found = by_name(described, {name: name for name in names})
    if described and not found:
        raise DecoopError(f"The descriptions are of {listing(list(described))}, but the classes are {listing(names)}.")
    if described and (missing := [name for name in names if name not in found]):
        log.warning(f"These classes have no description, so only their names are read: {listing(missing)}.")
    return found


def read_descriptions(path: Path) -> dict[str, tuple[str, ...]]:
    """Each label's descriptions, from a table or from JSON as CuPL has it. A label may have none."""
    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    described: dict[str, dict[str, None]] = {}
    for label, description in _json_pairs(text, path) if is_json else _table_pairs(text, path):
        described.setdefault(tidy(label), {})[tidy(description)] = None
    if not described:
        raise DecoopError(f"{path} holds no labels.")
    # CuPL's files have some sentences that are only a full stop.
    return {label: tuple(filter(letters, texts)) for label, texts in described.items()}


def _json_pairs(text: str, path: Path) -> list[tuple[str, str]]:
    try:
        entries = json.loads(text, object_pairs_hook=tuple)  # a dict would lose the earlier of two equal labels
    except (ValueError, RecursionError) as error:
        raise DecoopError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(entries, tuple):
        raise DecoopError(f'{path} should map each label to its descriptions: {{"label": ["a description", ...]}}.')
    pairs = []
    for label, value in entries:
        texts = value if isinstance(value, list) else [value]
        if not all(isinstance(text, str) for text in texts):
            raise DecoopError(f"{path}: the descriptions of {label[:80]!r} must be text, or a list of texts.")
        pairs += [(label, text) for text in texts or [""]]
    return pairs


def _table_pairs(text: str, path: Path) -> list[tuple[str, str]]:
    for delimiter in DELIMITERS:
        rows = split_rows(text, delimiter, path)
        for index, (line, header) in enumerate(rows):
            if columns := _columns(header, f"{path}, line {line}"):
                body = [
                    row for row in rows[index + 1 :] if row[1] not in (header, ["```"])
                ]  # as in joined or pasted files
                if any("\n" in cell for _, cells in body for cell in cells):
                    _refuse_open_quote(text, delimiter, path)
                return [_pair(row, header, *columns, path) for row in body]
    raise DecoopError(f'{path} needs a header row with the columns "label" and "description".')


def _refuse_open_quote(text: str, delimiter: str, path: Path) -> None:
    """A description may run over several lines, but an open quote would swallow the rows below it."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        list(reader)
    except csv.Error as error:
        raise DecoopError(f"{path}, at or above line {reader.line_num}: {error}. Is a quote left open?") from error


def _columns(header: list[str], place: str) -> tuple[int, int] | None:
    names, columns = [letters(cell) for cell in header], []
    for exact, accepted in (("label", NAME_HEADERS | CODE_HEADERS), ("description", DESCRIPTION_HEADERS)):
        wanted = {exact} if exact in names else accepted
        columns.append([column for column, name in enumerate(names) if name in wanted])
    if not all(columns):
        return None
    if several := next((found for found in columns if len(found) > 1), None):
        both = " and ".join(repr(header[column]) for column in several)
        raise DecoopError(f'{place}: either of {both} could be meant. Keep one "label" and one "description".')
    return columns[0][0], columns[1][0]


def _pair(row: Row, header: list[str], label_column: int, description_column: int, path: Path) -> tuple[str, str]:
    line, cells = row
    if len(cells) > len(header):
        raise DecoopError(f"{path}, line {line}: more cells than the header has. Quote a cell that holds a separator.")
    label, description = (unescaped([*cells, *[""] * len(header)][at]) for at in (label_column, description_column))
    if not label:
        raise DecoopError(f"{path}, line {line}: the label is missing in {listing(cells)[:200]!r}.")
    return label, description
