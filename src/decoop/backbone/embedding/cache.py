"""Embeddings on disk, shared by seeds, methods and processes.

A folder holds pieces that are written once and never changed, so no lock is needed, even on a network
file system. A piece is named by its checksum: a damaged one is dropped and its images are encoded again.
"""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError, safe_open

from decoop.util.console import log
from decoop.util.files import write_to_cache

KEY_BYTES = 16
SECONDS_PER_PIECE = 15  # the most work that a kill can cost


class EmbeddingCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writable = True

    def get(self, keys: Collection[bytes]) -> dict[bytes, np.ndarray]:
        wanted, found = set(keys), {}
        for piece in sorted(self.folder.glob("*.safetensors")):
            if not wanted:
                break
            try:
                hits = _read(piece, wanted)
            except (SafetensorError, ValueError, TypeError):
                log.warning(f"The cache piece {piece} is damaged; its images will be encoded again.")
                with contextlib.suppress(OSError):
                    piece.unlink()
            except OSError:  # another process dropped it, or another user owns it
                continue
            else:
                found.update(hits)
                wanted -= hits.keys()
        return found

    @contextlib.contextmanager
    def saving(self) -> Iterator[Callable[[Mapping[bytes, np.ndarray]], None]]:
        """Gives a function that gathers features into pieces. The last piece is written however the block ends."""
        unsaved: dict[bytes, np.ndarray] = {}
        saved_at = time.monotonic()

        def save(features: Mapping[bytes, np.ndarray]) -> None:
            nonlocal saved_at
            unsaved.update(features)
            if time.monotonic() - saved_at > SECONDS_PER_PIECE:
                self.put(unsaved)
                unsaved.clear()
                saved_at = time.monotonic()

        try:
            yield save
        finally:
            self.put(unsaved)

    def put(self, features: Mapping[bytes, np.ndarray]) -> None:
        if not features or not self.writable:
            return
        keys = np.frombuffer(b"".join(features), np.uint8)
        content = safetensors.numpy.save({"keys": keys, "features": np.stack(list(features.values()))})
        try:
            write_to_cache(self.folder / f"{xxhash.xxh3_128_hexdigest(content)}.safetensors", content)
        except OSError as error:
            self.writable = False
            log.warning(f"Going on without saving embeddings ({error}). DECOOP_CACHE moves the cache.")


def _read(piece: Path, wanted: set[bytes]) -> dict[bytes, np.ndarray]:
    with safe_open(piece, "numpy") as file:
        keys = file.get_tensor("keys").view(f"V{KEY_BYTES}").tolist()
    if wanted.isdisjoint(keys):
        return {}
    content = piece.read_bytes()
    if xxhash.xxh3_128_hexdigest(content) != piece.stem:
        raise ValueError("wrong checksum")
    features = safetensors.numpy.load(content)["features"]
    return {key: row for key, row in zip(keys, features, strict=True) if key in wanted}
