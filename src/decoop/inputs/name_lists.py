"""Class names as people give them: as words on a command line, or listed in a file."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from decoop.errors import DecoopError
from decoop.inputs.cells import CODE_FENCE, DELIMITERS, NAME_HEADERS, is_number, letters, split_rows, unescaped
from decoop.inputs.folders import IMAGE_ENDINGS, find_images
from decoop.inputs.names import tidy
from decoop.util.files import read_text

LIST_ENDINGS = {"txt", "csv", "tsv"}
OTHER_ENDINGS = {
    *("xlsx", "xls", "xlsm", "ods", "numbers", "doc", "docx", "odt", "rtf", "pdf", "md"),
    *("json", "jsonl", "yaml", "yml", "xml", "lst", "list", "names", "text", "npy", "zip"),
}
SEPARATOR = re.compile(f"[{DELIMITERS}\n\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}\N{FULLWIDTH SEMICOLON}]")
BULLET = re.compile(r"([-*\N{BULLET}]|\d+[.)])\s+")

Entry = tuple[int, str]  # line number, text


def names_from_words(words: Iterable[str]) -> list[str]:
    """The words after --new. Each is one name or a list's file; a word in double quotes is always a name."""
    names = []
    for word in words:
        as_one_name = f"If it is one name, put double quotes inside the shell's: '\"{word[:80]}\"'."
        if (name := _unquoted(word)) is not None:
            names.append(name)
        elif _ending(word) in LIST_ENDINGS:
            names += read_names(Path(word))
        elif _is_path(word):
            raise DecoopError(
                f"{word[:200]!r} after --new seems to be a file or folder. Images go before --new. A list of names is "
                f"a .txt or .csv file, or any text file after --new-file. {as_one_name}"
            )
        elif SEPARATOR.search(word):
            raise DecoopError(
                f"{word[:80]!r} after --new could be one name or several. Put only spaces between names. {as_one_name}"
            )
        else:
            names.append(tidy(word))
    return names


def read_names(path: Path) -> list[str]:
    """One name a line, or a table's column of names. Below the first line, a name in quotes is always a name."""
    text = read_text(path)
    names = _named_column(text, path)
    if names is None:
        lines = enumerate((line.strip().strip(DELIMITERS + " ") for line in text.splitlines()), start=1)
        entries = _below_header(
            [entry for entry in lines if entry[1] not in ("", "sep=") and not entry[1].startswith(("#", CODE_FENCE))],
            path,
        )
        if all(BULLET.match(text) for _, text in entries):
            entries = [(line, BULLET.sub("", text, count=1)) for line, text in entries]
        names = [_name(text, f"{path}, line {line}") for line, text in entries]
    if not names:
        raise DecoopError(f"{path} holds no names.")
    return [tidy(unescaped(name)) for name in names]


def _named_column(text: str, path: Path) -> list[str] | None:
    """Of a table with further columns, such as notes, or the row numbers that pandas and R write by default."""
    for delimiter in DELIMITERS:
        (_, header), *rows = split_rows(text, delimiter, path) or [(0, [])]
        columns = [column for column, cell in enumerate(header) if letters(cell) in NAME_HEADERS]
        if len(header) == 2 and not header[0] and all(is_number(cells[0]) for _, cells in rows):
            columns = [1]
        if len(header) < 2 or len(columns) != 1 or not rows or is_number(header[0]):
            continue
        for line, cells in rows:
            if not columns[0] < len(cells) <= len(header) or not cells[columns[0]] or "\n" in cells[columns[0]]:
                raise DecoopError(f"{path}, line {line} does not fit the header. Is a name or a quote missing?")
        return [cells[columns[0]] for _, cells in rows]
    return None


def _below_header(entries: list[Entry], path: Path) -> list[Entry]:
    # A title stands apart from what follows, which does not go on in that way.
    gaps = [later - earlier > 1 for (earlier, _), (later, _) in pairwise(entries[:3])]
    has_title = gaps == [True, False] or (bool(entries) and entries[0][1].endswith(":"))
    first, *rest = [text.strip('"') for _, text in entries[has_title:]] or [""]
    # For a column that has no name, pandas writes 0 and R writes "x".
    if letters(first) in NAME_HEADERS or (first == "0" and rest and not any(map(is_number, rest))):
        return entries[has_title + 1 :]
    if has_title:
        raise DecoopError(
            f"{path} starts with {entries[0][1][:80]!r}, which may be a title. Remove it, or the gap after it."
        )
    if rest and ((first == "0" and "1" not in rest) or (entries[0][1] == '"x"' and "y" not in rest)):
        raise DecoopError(f'{path} starts with {first!r}, which may be a header. Remove it, or write "name" above it.')
    return entries


def _name(text: str, place: str) -> str:
    if (name := _unquoted(text)) is not None:
        return name
    if text.startswith('"') and text.count('"') == 1:
        raise DecoopError(f"{place}: a quote is left open. A name cannot run over several lines.")
    if SEPARATOR.search(text) or text in ("[", "{") or text.startswith(('["', "['")):
        problem = "could be one name or several. Put one name on each line"
    elif letters(text) in NAME_HEADERS:
        problem = "could be a header. Remove it and what stands above it"
    else:
        return text
    raise DecoopError(f"{place}: {text[:80]!r} {problem}; or, if it is one name, put it in double quotes.")


def _unquoted(text: str) -> str | None:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', text)
    return tidy(quoted[1].replace('""', '"')) if quoted else None


def _ending(word: str) -> str:
    return Path(word).suffix[1:].lower()


def _is_path(word: str) -> bool:
    """Names such as F/A-18 and St. Bernard are not, nor is one that an empty class folder happens to have."""
    if _ending(word) in IMAGE_ENDINGS | OTHER_ENDINGS or re.search(r"^(~|\.{0,2}|[A-Za-z]:)[/\\].|./$", word):
        return True
    # Unlike pathlib, os.path takes a word that is too long for a file's name.
    if os.path.isdir(os.path.dirname(word)):  # noqa: PTH112, PTH120
        return True
    return any(find_images(Path(word))) if os.path.isdir(word) else os.path.exists(word)  # noqa: PTH110, PTH112
