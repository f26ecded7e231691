"""Sorting images into a folder for each label. The originals stay where they are, and no file is overwritten."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from decoop.errors import DecoopError
from decoop.inputs.folders import entries, is_clutter
from decoop.inputs.images import content_key
from decoop.inputs.names import DOUBTFUL_FOLDER, NONE_OF_THESE
from decoop.util.files import check_writable, digest

UNLISTED_FOLDER = f"_{NONE_OF_THESE}"
RECORD = ".decoop-sorted"  # a line of JSON for each file that was put here: its content key, name and folder
NAME_BYTES = 200  # file systems allow 255
# What some file system forbids; a start that hides a folder or is kept for the two above; and our own escapes.
UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f]|^[._]|[. ]$|%(?=[0-9A-Fa-f]{2})')
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


def folder_name(label: str) -> str:
    """The label itself wherever every file system allows that. Different labels get different names."""
    name = UNSAFE.sub(lambda found: _escaped(found[0]), label)
    if WINDOWS_DEVICE.match(name) or is_clutter(name):
        name = _escaped(name[0]) + name[1:]
    return name if len(os.fsencode(name)) <= NAME_BYTES else f"{_cut(name)} {digest(label)}"


class Sorter:
    """An image has one place under `root`. It follows a changed label, unless a person has moved it since."""

    def __init__(self, root: Path, *, copies: bool) -> None:
        check_writable(root / RECORD)
        self.root, self.copies = root, copies
        self.counts: Counter[str] = Counter()  # by what happened
        self.holders: dict[str, list[str]] = defaultdict(list)  # for a file's name, the folders that have one
        for folder in filter(Path.is_dir, entries(root) if root.exists() else ()):
            for file in folder.iterdir():
                self.holders[file.name].append(folder.name)
        self.recorded = {(key, name): folder for key, name, folder in self._read_record()}

    def check(self, labels: Iterable[str]) -> None:
        for name in (*map(folder_name, labels), DOUBTFUL_FOLDER, UNLISTED_FOLDER):
            if os.path.lexists(self.root / name) and not (self.root / name).is_dir():
                raise DecoopError(f"{self.root / name} is in the way of a folder. Move it, or sort somewhere else.")

    def place(self, image: Path, folder: str) -> None:
        key = content_key(image).hex()
        names = (image.name, f"{_cut(image.stem)}-{key[:12]}{image.suffix[:12]}")  # the second is for equal names
        present = [self.root / holder / name for name in names for holder in self.holders.get(name, ())]
        earlier = [path for path in present if _holds(path, key, image.stat().st_size)]
        if any(path.parent.name == folder for path in earlier):
            self.counts["already there"] += 1
            return
        if any(self.recorded.get((key, path.name)) != path.parent.name for path in earlier):
            self.counts["left where you put them"] += 1
            return
        target = next((path for name in names if not os.path.lexists(path := self.root / folder / name)), None)
        if target is None:
            raise DecoopError(f"{self.root / folder} holds other files by both of the names that it could have")
        self._record(key, target)
        self._put(image, target)
        self.holders[target.name].append(folder)
        for path in earlier:
            path.unlink()
            self.holders[path.name].remove(path.parent.name)
            with contextlib.suppress(OSError):  # it holds others
                path.parent.rmdir()
        self.counts["moved to a new label" if earlier else "added"] += 1

    def _put(self, image: Path, target: Path) -> None:
        """A hard link and not a symbolic one, so that deleting the inbox afterwards loses nothing."""
        if not self.copies:
            with contextlib.suppress(OSError):  # another disk, or one without links
                return os.link(image.resolve(), target)
        scratch = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            shutil.copy2(image, scratch)
            scratch.rename(target)
        finally:
            scratch.unlink(missing_ok=True)

    def _record(self, key: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self.recorded[key, target.name] = target.parent.name
        with (self.root / RECORD).open("a") as file:
            file.write("\n" + json.dumps([key, target.name, target.parent.name]))

    def _read_record(self) -> Iterable[list[str]]:
        with contextlib.suppress(FileNotFoundError), (self.root / RECORD).open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):  # a line that a kill has cut short
                    yield json.loads(line)


def _holds(path: Path, key: str, size: int) -> bool:
    try:
        return path.is_file() and path.stat().st_size == size and content_key(path).hex() == key
    except DecoopError:
        return False


def _escaped(char: str) -> str:
    return f"%{ord(char):02X}"


def _cut(name: str) -> str:
    return os.fsencode(name)[:NAME_BYTES].decode(errors="ignore")
