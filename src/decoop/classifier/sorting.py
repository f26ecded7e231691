"""Sorting images into a folder for each label. The originals stay where they are, and no file is overwritten."""

import contextlib
import json
import os
import shutil
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from decoop.errors import DecoopError
from decoop.inputs.folders import entries, find_images
from decoop.inputs.images import content_key
from decoop.inputs.names import DOUBTFUL_FOLDER, NONE_OF_THESE, listing, name_key
from decoop.inputs.sorted_folder import (
    KEY_DIGITS,
    RECORD,
    Placement,
    cut,
    folder_label,
    folder_name,
    is_cut,
    placements,
    read_record,
)
from decoop.util.console import log
from decoop.util.files import remove_leftovers, replacing


@contextlib.contextmanager
def sorting_into(root: Path, *, copies: bool) -> Iterator["Sorter"]:
    """One process at a time."""
    root.mkdir(parents=True, exist_ok=True)
    lock = FileLock(root / f"{RECORD}.lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.info(f"Waiting for another process that is sorting into {root}.")
        held = lock.acquire()
    with held:
        yield Sorter(root, copies)


class Sorter:
    """An image follows its label for as long as it lies untouched where it was put. After that it is the person's."""

    def __init__(self, root: Path, copies: bool) -> None:
        self.root, self.copies = root, copies
        self.counts: Counter[str] = Counter()  # by what happened
        self.edited: list[Path] = []
        self._recover()
        self.placed = placements(root)
        self.places = {self._path(placement) for own in self.placed.values() for placement in own.values()}
        # The folder may hold a whole library, so a file is read only once an image of its size is looked for.
        self.unread: dict[int, list[Path]] = defaultdict(list)
        self.by_key: dict[str | None, list[Path]] = defaultdict(list)
        for path in filter(Path.is_file, find_images(root, on_error=lambda _: None)):
            self.unread[path.stat().st_size].append(path)

    def check(self, labels: Iterable[str]) -> None:
        for folder in (self.root / folder_name(label) for label in (*labels, NONE_OF_THESE, None)):
            if os.path.lexists(folder) and not folder.is_dir():
                raise DecoopError(f"{folder} is in the way of a folder. Move it, or sort somewhere else.")

    def place(self, image: Path, content: bytes, label: str | None) -> str | None:
        """`label` is None for a doubtful image. Returns a label of the person's, if they have filed it under one."""
        key = content.hex()
        own = self.placed.get(key, {})
        if not all(_holds(self._path(placement), image, key) for placement in own.values()):
            return self._leave(image, key)
        if not own and self._find(image, key):
            return self._leave(image, key)
        # The second name is for when another image has the first.
        names = (image.name, f"{cut(image.stem)}-{key[:KEY_DIGITS]}{image.suffix[:12]}")
        earlier = next((placement for placement in own.values() if placement.name in names), None)
        folder = folder_name(label)
        if earlier and earlier.folder == folder:
            self.counts["already there"] += 1
            self._unlink_from(image, self._path(earlier))
            return None
        name = next((name for name in names if not os.path.lexists(self.root / folder / name)), None)
        if name is None:
            raise DecoopError(f"{self.root / folder} holds other files by both of the names that it could have")
        self._put(image, Placement(key, name, folder, False, str(label) if is_cut(folder) else ""), earlier)
        self.counts["moved to a new label" if earlier else "added"] += 1
        return None

    def report(self) -> None:
        if self.counts:
            log.info(f"Sorted into {self.root}: {', '.join(f'{n} {what}' for what, n in self.counts.items())}.")
        if self.edited:
            log.warning(
                f"These are links to files that have since been edited or overwritten: {listing(self.edited)}. Check "
                "that they are in the right folder. Without --link, sorted files do not change with the inbox."
            )

    def _leave(self, image: Path, key: str) -> str | None:
        found, ours = self._find(image, key), {placement.folder for placement in self.placed.get(key, {}).values()}
        self.counts["left where you put them" if found else "that you have changed or removed"] += 1
        for path in found:
            self._unlink_from(image, path)
        for path in found:
            folder, *inside = path.relative_to(self.root).parts
            if not ours and path in self.places:
                self.edited.append(path)
            elif inside and folder not in {*ours, DOUBTFUL_FOLDER}:
                label = folder_label(self.root / folder)
                return NONE_OF_THESE if name_key(label) == NONE_OF_THESE else label
        return None

    def _find(self, image: Path, key: str) -> list[Path]:
        """Its copies, under any name, among the files that were here at the start."""
        for path in self.unread.pop(image.stat().st_size, ()):
            self.by_key[_key(path)].append(path)
        return self.by_key.get(key, [])

    def _put(self, image: Path, placement: Placement, earlier: Placement | None) -> None:
        target = self._path(placement)
        target.parent.mkdir(exist_ok=True)
        self._record(placement)
        if earlier:
            shutil.move(self._path(earlier), target)
            with contextlib.suppress(OSError):  # it holds others
                self._path(earlier).parent.rmdir()
        elif self.copies or not _link(image, target):
            _copy(image, target)
        self._record(placement._replace(is_done=True))
        self.placed.setdefault(placement.key, {})[placement.original_name] = placement
        self._unlink_from(image, target)

    def _unlink_from(self, image: Path, path: Path) -> None:
        """Where copies are wanted, one takes the place of an earlier run's link."""
        if self.copies and path.samefile(image) and path.stat().st_nlink > 1:
            _copy(image, path)

    def _recover(self) -> None:
        """From a kill or a full disk, after which only the last file can be in doubt."""
        if not any(entries(self.root)):  # it has been emptied, to start afresh
            (self.root / RECORD).unlink(missing_ok=True)
        for folder in filter(Path.is_dir, entries(self.root)):
            remove_leftovers(folder)
        for last in deque(read_record(self.root), maxlen=1):
            if not last.is_done and _key(self._path(last)) == last.key:
                self._record(last._replace(is_done=True))

    def _record(self, placement: Placement) -> None:
        with (self.root / RECORD).open("a") as file:
            file.write("\n" + json.dumps(placement))

    def _path(self, placement: Placement) -> Path:
        return self.root / placement.folder / placement.name


def _link(image: Path, target: Path) -> bool:
    """A hard link and not a symbolic one, so that deleting the inbox afterwards loses nothing."""
    try:
        os.link(image.resolve(), target)
    except OSError:  # another disk, or one without links
        return False
    return True


def _copy(image: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copy2(image, scratch)


def _holds(path: Path, image: Path, key: str) -> bool:
    return path.is_file() and (path.samefile(image) or _key(path) == key)


def _key(path: Path) -> str | None:
    try:
        return content_key(path).hex()
    except DecoopError:
        return None
