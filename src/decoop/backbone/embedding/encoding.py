"""From image files to features: batching, and the cache."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import xxhash
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.augmentation import View
from decoop.backbone.embedding.cache import EmbeddingCache
from decoop.backbone.embedding.decoding import Decoded, Decoder, decode_batches
from decoop.errors import DecoopError, UnreadableImages
from decoop.inputs.content import content_keys
from decoop.inputs.images import DECODER, JPEG_LIBRARY, ImageSource, content_key, describe
from decoop.util.console import progress
from decoop.util.files import cache_root, digest

CACHE_VERSION = 2
IMAGES_PER_ROUND = 64
IMAGES_PER_LOOK_UP = 8192  # at most; their features are held together
BATCHES_AHEAD = 7  # decoded while a GPU works

# An image's features, or the reason why it has none.
Outcome = np.ndarray | DecoopError


@dataclass(frozen=True)
class ImageEncoder:
    clip: Backbone
    as_displayed: bool  # see `read_image`
    view: View | None = None

    def __call__(self, sources: Sequence[ImageSource], *, cached: bool = True) -> Tensor:
        """Unit features [images, dim], on the CPU. One error lists every unreadable image.

        `cached` features are the same, bit for bit, whichever images they were encoded with.
        """
        problems: dict[int, DecoopError] = {}
        keys: dict[int, bytes] = {}
        for index, key in enumerate(content_keys(sources)):
            if isinstance(key, DecoopError):
                problems[index] = key
            else:
                keys[index] = self._key(key)
        cache = self._cache() if cached else None
        known = cache.get(keys.values()) if cache else {}
        pending = {key: sources[index] for index, key in keys.items() if key not in known}
        failed = self._encode_into(known, pending, cache, only_check=bool(problems)) if pending else {}
        problems |= {index: failed[key] for index, key in keys.items() if key in failed}
        if problems:
            raise UnreadableImages({describe(sources[i], i): str(problems[i]) for i in sorted(problems)})
        return torch.from_numpy(np.stack([known[key] for key in keys.values()]))

    def stream(self, sources: Iterable[ImageSource]) -> Iterator[list[tuple[ImageSource, Outcome]]]:
        """Features for any number of images in constant memory, a few at a time, past the cache."""
        for decoded in self._decoded(sources):
            yield list(zip(decoded.sources, self._encoded(decoded, padded=False), strict=True))

    def stream_cached(self, sources: Iterable[ImageSource]) -> Iterator[list[tuple[ImageSource, Outcome]]]:
        """The same through the cache. A look-up reads all its keys, so each serves more images than the last."""
        cache, remaining = self._cache(), iter(sources)
        count = IMAGES_PER_ROUND if self.clip.device.type == "cpu" else IMAGES_PER_LOOK_UP  # a few would not fill a GPU
        while chunk := list(itertools.islice(remaining, count)):
            yield from self._stream_chunk(chunk, cache)
            count = min(2 * count, IMAGES_PER_LOOK_UP)

    def pixels(self, sources: Sequence[ImageSource]) -> np.ndarray:
        """What the tower would be given: [images, height, width, 3] bytes."""
        return np.concatenate([decoded.pixels[: len(decoded.sources)].copy() for decoded in self._readable(sources)])

    def check(self, sources: Sequence[ImageSource]) -> None:
        """Only decodes. One error lists every unreadable image."""
        for _ in self._readable(sources):
            pass

    def _readable(self, sources: Sequence[ImageSource]) -> Iterator[Decoded]:
        problems: dict[str, str] = {}
        start = 0
        for decoded in self._decoded(sources):
            problems |= {describe(decoded.sources[row], start + row): str(why) for row, why in decoded.problems.items()}
            start += len(decoded.sources)
            yield decoded
        if problems:
            raise UnreadableImages(problems)

    def _key(self, content: bytes) -> bytes:
        return xxhash.xxh3_128_digest(content + repr(self.view).encode())

    def _stream_chunk(
        self, sources: list[ImageSource], cache: EmbeddingCache
    ) -> Iterator[list[tuple[ImageSource, Outcome]]]:
        keys: list[bytes] = []
        outcomes: dict[bytes, Outcome] = {}
        for index, source in enumerate(sources):
            try:
                keys.append(self._key(content_key(source)))  # `content_keys` would remember every file
            except DecoopError as error:
                keys.append(b"unreadable %d" % index)
                outcomes[keys[-1]] = error
        outcomes |= cache.get(set(keys) - outcomes.keys())
        pending = {key: source for key, source in zip(keys, sources, strict=True) if key not in outcomes}
        pending_keys, batches = iter(pending), self._decoded(pending.values())
        with cache.saving() as save:
            for start in range(0, len(sources), IMAGES_PER_ROUND):
                rows = range(start, min(start + IMAGES_PER_ROUND, len(sources)))
                while any(keys[row] not in outcomes for row in rows):
                    fresh = {next(pending_keys): outcome for outcome in self._encoded(next(batches), padded=True)}
                    outcomes |= fresh
                    save(_successes(fresh))
                yield [(sources[row], outcomes[keys[row]]) for row in rows]

    def _encode_into(
        self,
        known: dict[bytes, np.ndarray],
        pending: dict[bytes, ImageSource],
        cache: EmbeddingCache | None,
        only_check: bool,
    ) -> dict[bytes, DecoopError]:
        failed: dict[bytes, DecoopError] = {}
        keys, saving = iter(pending), cache.saving() if cache else contextlib.nullcontext(lambda _: None)
        with saving as save, progress("Encoding images", total=len(pending), unit="image") as bar:
            for decoded in self._decoded(pending.values()):
                own_keys = [next(keys) for _ in decoded.sources]
                failed |= {own_keys[row]: problem for row, problem in decoded.problems.items()}
                # After one failure the rest are only decoded, so that the full list comes quickly.
                if not only_check:
                    fresh = _successes(dict(zip(own_keys, self._encoded(decoded, padded=bool(cache)), strict=True)))
                    known |= fresh
                    save(fresh)
                only_check = only_check or bool(failed)
                bar.update(len(own_keys))
        return failed

    def _cache(self) -> EmbeddingCache:
        clip = self.clip
        pixels = [DECODER if self.as_displayed else JPEG_LIBRARY, self.as_displayed, clip.preprocessing]
        identity = [CACHE_VERSION, clip.fingerprint + clip.adaptation, clip.images.arithmetic, pixels]
        return EmbeddingCache(cache_root() / "embeddings" / digest(identity))

    def _decoded(self, sources: Iterable[ImageSource]) -> Iterator[Decoded]:
        tower, cores = self.clip.images, torch.get_num_threads()
        decode = Decoder(self.as_displayed, self.view, tower.size, tower.geometry)
        size = tower.batch_size * math.ceil(IMAGES_PER_ROUND / tower.batch_size)
        if tower.device.type == "cpu":
            yield from decode_batches(decode, sources, batch_size=size, workers=cores, ahead=0)
        else:
            with _one_thread():
                yield from decode_batches(decode, sources, batch_size=size, workers=cores, ahead=BATCHES_AHEAD)

    def _encoded(self, decoded: Decoded, *, padded: bool) -> list[Outcome]:
        """A product's rounding depends on its shape. In `padded` batches an image's features depend on it alone."""
        tower, count = self.clip.images, len(decoded.sources)
        pixels = decoded.pixels if padded else decoded.pixels[:count]
        batches = (pixels[start : start + tower.batch_size] for start in range(0, count, tower.batch_size))
        features = torch.cat([tower(batch) for batch in batches]).numpy()
        return [decoded.problems.get(row, features[row]) for row in range(count)]


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """While decoding takes every core, torch's threads would wait for each other at each small operation."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        if before > 1:  # of two streams that overlap, only the first knows the number
            torch.set_num_threads(before)


def _successes(outcomes: dict[bytes, Outcome]) -> dict[bytes, np.ndarray]:
    return {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, np.ndarray)}
