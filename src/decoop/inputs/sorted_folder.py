"""Reading a folder that `predict --sort-into` has filled: each label's folder, and the record of what was put where."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from decoop.inputs.folders import is_clutter
from decoop.inputs.names import DOUBTFUL_FOLDER, NONE_OF_THESE, tidy
from decoop.util.files import digest

UNLISTED_FOLDER = f"_{NONE_OF_THESE}"
RECORD = ".decoop-sorted"  # a line of JSON for each `Placement`
NAME_BYTES = 200  # file systems allow 255
KEY_DIGITS = 12  # of the content key, which tell two images of one name apart
# What some file system forbids; a start that hides a folder or is kept for our own two; and our own escapes.
UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f]|^[._]|[. ]$|%(?=[0-9A-Fa-f]{2})')
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


class Placement(NamedTuple):
    """It is recorded before and after the file is put there, so that a kill does not look like a person's doing."""

    key: str  # of the content, in hex
    name: str
    folder: str
    is_done: bool = True
    label: str = ""  # only where it is too long for the folder's name

    @property
    def original_name(self) -> str:
        return self.name.replace(f"-{self.key[:KEY_DIGITS]}", "")


def folder_name(label: str | None) -> str:
    """The label itself wherever every file system allows that. Different labels get different names."""
    if label is None or label == NONE_OF_THESE:
        return UNLISTED_FOLDER if label else DOUBTFUL_FOLDER
    name = UNSAFE.sub(lambda found: _escaped(found[0]), label)
    if WINDOWS_DEVICE.match(name) or is_clutter(name):
        name = _escaped(name[0]) + name[1:]
    return name if len(os.fsencode(name)) <= NAME_BYTES else f"{cut(name)} {digest(label)}"


def folder_label(folder: Path) -> str:
    """The label that a class folder stands for. This undoes `folder_name`, and leaves any other name as it is."""
    name = tidy(folder.name)
    labels = [unquote(name, "latin-1")]
    if is_cut(name):
        labels += {placement.label for placement in read_record(folder.parent)}
    return next((label for label in labels if tidy(folder_name(label)) == name), name)


def read_record(root: Path) -> Iterator[Placement]:
    """The oldest first. A line that a kill has cut short is passed over, as is any other that is not ours."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), (root / RECORD).open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                match json.loads(line):
                    case [str(key), str(name), str(folder), *more] as fields if _is_ours(key, name, folder):
                        if list(map(type, more)) in ([], [bool, str]):  # version 0.1 wrote no more
                            yield Placement(*fields)


def placements(root: Path) -> dict[str, dict[str, Placement]]:
    """Where each image was put last: under its content key, and the name of each copy that the inbox had."""
    latest: dict[str, dict[str, Placement]] = {}
    for placement in read_record(root):
        if placement.is_done:
            latest.setdefault(placement.key, {})[placement.original_name] = placement
    return latest


def cut(name: str) -> str:
    return os.fsencode(name)[:NAME_BYTES].decode(errors="ignore")


def is_cut(folder: str) -> bool:
    return bool(re.search(r" [0-9a-f]{16}$", folder))


def _is_ours(key: str, *names: str) -> bool:
    are_plain = all(name not in ("", "..") and Path(name).name == name and "\0" not in name for name in names)
    return are_plain and bool(re.fullmatch("[0-9a-f]{32}", key))


def _escaped(char: str) -> str:
    return f"%{ord(char):02X}"
