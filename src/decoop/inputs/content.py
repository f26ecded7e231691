"""The content keys of many images, for which each file is read once.

A file's key is remembered under its stamp: a digest of its path, size, inode and two times of change.
"""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash

from decoop.errors import DecoopError
from decoop.inputs.images import ImageSource, content_key
from decoop.util.console import progress
from decoop.util.files import cache_root, write_to_cache

DIGEST_BYTES = 16
# A file system's clock can be this coarse, so a newer file could change again and keep its stamp.
SETTLING_NANOSECONDS = 2_000_000_000
FILES_WORTH_SAVING = 1000

_keys_by_stamp: dict[bytes, bytes] = {}


def content_keys(sources: Sequence[ImageSource]) -> list[bytes | DecoopError]:
    """Each image's `content_key`, or the reason why it has none. A long list's keys also serve later processes."""
    here = bytes(Path.cwd())  # bytes throughout: a `Path` for each file would cost more than its stamp
    paths = [os.path.join(here, os.fsencode(s)) if isinstance(s, str | os.PathLike) else b"" for s in sources]  # noqa: PTH118
    saved = cache_root() / "file-keys" / xxhash.xxh3_128_hexdigest(b"\0".join(paths))
    is_long = len(paths) >= FILES_WORTH_SAVING
    saved_keys = _load(saved) if is_long else {}
    _keys_by_stamp.update(saved_keys)
    keys: list[bytes | DecoopError] = []
    settled: dict[bytes, bytes] = {}
    for source, path in zip(progress("Reading images", sources, unit="image"), paths, strict=True):
        stamp = _stamp(path)  # taken first, so that a change during the read outdates it
        try:
            key = _keys_by_stamp.get(stamp) or content_key(source)
        except DecoopError as error:
            keys.append(DecoopError(str(error)))
            continue
        keys.append(key)
        if stamp:
            _keys_by_stamp[stamp] = settled[stamp] = key
    if is_long and settled != saved_keys:
        _save(saved, settled)
    return keys


def _stamp(path: bytes) -> bytes:
    """Empty for what has no stamp that can be trusted."""
    now = time.time_ns()
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return b""
    if now - max(status.st_mtime_ns, status.st_ctime_ns) < SETTLING_NANOSECONDS:
        return b""
    return xxhash.xxh3_128_digest(
        b"%d %d %d %d %b" % (status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, path)
    )


def _save(path: Path, keys_by_stamp: dict[bytes, bytes]) -> None:
    """A checksum, then each stamp followed by its key."""
    pairs = b"".join(stamp + key for stamp, key in keys_by_stamp.items())
    with contextlib.suppress(OSError):  # the files are then read again
        write_to_cache(path, xxhash.xxh3_128_digest(pairs) + pairs)


def _load(path: Path) -> dict[bytes, bytes]:
    try:
        content = path.read_bytes()
    except OSError:
        return {}
    checksum, pairs = content[:DIGEST_BYTES], content[DIGEST_BYTES:]
    if checksum != xxhash.xxh3_128_digest(pairs):
        return {}
    digests = np.frombuffer(pairs, f"V{DIGEST_BYTES}").tolist()
    return dict(zip(digests[::2], digests[1::2], strict=True))
