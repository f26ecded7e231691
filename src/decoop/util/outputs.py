"""The files that users name as outputs. One replaces only an earlier file of its own kind that decoop wrote."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from safetensors import SafetensorError

from decoop.errors import DecoopError
from decoop.util.files import check_writable, write_atomically

MARK_WITHIN = 65_536  # bytes from either end of a file, which is where formats keep their metadata


@dataclass(frozen=True)
class Output:
    """A kind of file. Its writer puts `mark` into the file's metadata, unless `recognises` knows the file without."""

    name: str
    endings: tuple[str, ...] = ()  # none allows any
    recognises: Callable[[Path], bool] = lambda _: False

    @property
    def mark(self) -> str:
        return f"Made by decoop as its {self.name}"

    def check(self, path: Path) -> None:
        """Call it before long work too, so that the work does not end with nowhere to go."""
        check_writable(path, *self.endings)
        if holds_something(path) and not (path.is_file() and (self.recognises(path) or self._is_marked(path))):
            raise DecoopError(
                f"{path} exists and is not a decoop {self.name}, so it is left as it is. Choose another name, or "
                "delete it."
            )

    def write(self, path: Path, content: bytes) -> None:
        self.check(path)
        write_atomically(path, content)

    def _is_marked(self, path: Path) -> bool:
        if not self.endings:  # it could be an archive that holds a marked file
            return False
        with path.open("rb") as file:
            start = file.read(MARK_WITHIN)
            file.seek(max(0, file.seek(0, os.SEEK_END) - MARK_WITHIN))
            return self.mark.encode() in start + file.read()


def holds_something(path: Path) -> bool:
    """An empty file or folder, as `mktemp` leaves, has nothing to lose."""
    if path.is_dir():
        return any(path.iterdir())
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def safetensors_metadata(path: Path) -> dict[str, str]:
    """Read here, because the library cannot open a path that is not UTF-8."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > path.stat().st_size or file.peek(1)[:1] != b"{":
            raise SafetensorError("it is not a whole safetensors file")
        return json.loads(file.read(length)).get("__metadata__") or {}


def _is_model(path: Path) -> bool:
    try:
        return "decoop_format" in safetensors_metadata(path)
    except (SafetensorError, ValueError):
        return False


def _is_embeddings_file(path: Path) -> bool:
    """By the archive's comment. The arrays alone do not tell, since users write this format too."""
    try:
        with ZipFile(path) as archive:
            is_whole_file = any(entry.header_offset == 0 for entry in archive.filelist)  # not the end of a tar file
            return is_whole_file and archive.comment == EMBEDDINGS.mark.encode()
    except BadZipFile:
        return False


def _is_unmarked_page(path: Path) -> bool:
    """As version 0.1 wrote it."""
    start = b'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>Least certain images</title>\n'
    with path.open("rb") as file:
        return file.read(len(start)) == start


MODEL = Output("model", recognises=_is_model)
EMBEDDINGS = Output("embeddings file", recognises=_is_embeddings_file)
FIGURE = Output("figure", (".png", ".pdf", ".svg", ".jpg"))
ONNX = Output("ONNX model", (".onnx",))
PAGE = Output("review page", (".html", ".htm"), _is_unmarked_page)
