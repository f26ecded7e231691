"""Reading text, writing that a kill or a full disk cannot leave half done, and content digests."""

import codecs
import contextlib
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from decoop.errors import DecoopError


def cache_root() -> Path:
    return Path(os.environ.get("DECOOP_CACHE") or platformdirs.user_cache_dir("decoop")).expanduser()


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its byte order mark, as Excel's "Unicode text" and PowerShell's `>` write it."""
    with path.open("rb") as file:
        is_utf16 = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        try:
            text = io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig").read()
        except UnicodeError:
            text = "\0"
    if "\0" in text:
        raise DecoopError(f'{path} is not UTF-8 text. Save it as UTF-8; in Excel that is "CSV UTF-8".')
    return text


def check_writable(path: Path, *endings: str) -> None:
    """Before long work, so that it does not end with nowhere to go."""
    if path.is_dir() or (endings and path.suffix.lower() not in endings):
        raise DecoopError(f"{path} should name a file{' that ends in ' if endings else ''}{' or '.join(endings)}.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise DecoopError(f"Cannot write {path}: {folder} is not a folder that you may write to.")


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, never a part. A file that is replaced keeps its permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch, scratch.open("wb") as file:
        with contextlib.suppress(OSError):  # there is no earlier file, or the disk has no permissions
            shutil.copymode(path, scratch)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_to_cache(path: Path, content: bytes) -> None:
    """The cache tells of private images, so its parts are closed to others. DECOOP_CACHE itself may be any folder."""
    part = cache_root() / path.relative_to(cache_root()).parts[0]
    part.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # another user owns it, or the disk has no permissions
        part.chmod(0o700)
    write_atomically(path, content)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden name beside `path` to write to. That file takes the place of `path` if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """What a kill in the middle of `replacing` has left."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.part"):
        path.unlink()


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def digest(value: Any) -> str:
    """A short fingerprint of anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())
