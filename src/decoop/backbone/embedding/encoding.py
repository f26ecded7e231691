"""From image files to features: batching, and the cache."""

import contextlib
import itertools
import math
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
import xxhash
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.augmentation import AnyView
from decoop.backbone.embedding.cache import EmbeddingCache
from decoop.backbone.embedding.cores import side_by_side, threads
from decoop.backbone.embedding.decoding import Decoded, Decoder, Request, decode_batches
from decoop.errors import DecoopError, UnreadableImages
from decoop.inputs.content import content_keys
from decoop.inputs.images import DECODER, JPEG_LIBRARY, ImageSource, content_key, describe
from decoop.inputs.reading import Reading
from decoop.util.console import progress
from decoop.util.files import cache_root, digest

CACHE_VERSION = 2
IMAGES_PER_ROUND = 64
IMAGES_PER_LOOK_UP = 8192  # at most; their features are held together
FEWEST_CACHED = 4  # of a stream. The cache takes whole batches, which would keep a single answer waiting
BATCHES_AHEAD = 7  # decoded while a GPU works

# An image's features, or the reason why it has none.
Outcome = np.ndarray | DecoopError
Round = list[tuple[ImageSource, Outcome]]


@dataclass
class Effort:
    """The images that were really encoded, and not found in the cache."""

    images: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class ImageEncoder:
    """An image's features are [dim], or [vectors, dim] where its views or a tuning make several."""

    clip: Backbone
    reading: Reading
    views: tuple[AnyView, ...] = (None,)
    effort: Effort = field(default_factory=Effort, compare=False)

    def __call__(self, sources: Sequence[ImageSource], *, cached: bool = True) -> Tensor:
        """Unit features [images, ...], on the CPU. One error lists every unreadable image.

        `cached` features are the same, bit for bit, whichever images they were encoded with.
        """
        keys = content_keys(sources)
        features: list[np.ndarray] = []
        if any(isinstance(key, DecoopError) for key in keys):
            self.check(sources)
        with contextlib.closing(self._outcomes(sources, keys, self._cache if cached else None)) as outcomes:
            for outcome in progress("Encoding images", outcomes, total=len(sources), unit="image"):
                if isinstance(outcome, DecoopError):  # the rest are only decoded, so that the full list comes quickly
                    outcomes.close()
                    self.check(sources, start=len(features))
                    raise outcome
                features.append(outcome)
        return torch.from_numpy(np.stack(features))

    def outcomes(self, sources: Sequence[ImageSource]) -> list[Outcome]:
        """The same through the cache, but an unreadable image stops nothing."""
        outcomes = self._outcomes(sources, content_keys(sources), self._cache)
        return list(progress("Encoding images", outcomes, total=len(sources), unit="image"))

    def stream(self, sources: Iterable[ImageSource]) -> Iterator[Round]:
        """Features for any number of images in constant memory, `IMAGES_PER_ROUND` at a time, past the cache."""
        return _in_rounds(
            (request.source, outcome)
            for decoded in self._decoded(sources)
            for request, outcome in zip(decoded.requests, self._encoded(decoded, padded=False), strict=True)
        )

    def stream_cached(self, sources: Iterable[ImageSource]) -> Iterator[Round]:
        """The same through the cache. A look-up reads all its keys, so each serves more images than the last."""
        remaining, rounds = iter(sources), math.ceil(IMAGES_PER_LOOK_UP / IMAGES_PER_ROUND / len(self.views))
        most = rounds * IMAGES_PER_ROUND
        count = IMAGES_PER_ROUND if self.clip.device.type == "cpu" else most  # a few would not fill a GPU
        if len(start := list(itertools.islice(remaining, FEWEST_CACHED))) < FEWEST_CACHED:
            yield from self.stream(start)
            return
        remaining = itertools.chain(start, remaining)
        while chunk := list(itertools.islice(remaining, count)):
            keys = list(map(_key_or_error, chunk))  # `content_keys` would remember every file
            yield from _in_rounds(zip(chunk, self._outcomes(chunk, keys, self._cache), strict=True))
            count = min(2 * count, most)

    def pixels(self, sources: Sequence[ImageSource]) -> np.ndarray:
        """What the tower would be given: [images, height, width, 3] bytes."""
        return np.concatenate([decoded.filled.copy() for decoded in self._readable(sources)])

    def pixels_of(self, requests: Iterable[Request]) -> Generator[np.ndarray, None, None]:
        """[height, width, 3] bytes for each request of one view, decoded ahead. Each is valid until the next."""
        for decoded in self._decode(requests):
            if decoded.problems:
                row, problem = min(decoded.problems.items())
                raise UnreadableImages({describe(decoded.requests[row].source, row): str(problem)})
            yield from decoded.filled

    def check(self, sources: Sequence[ImageSource], start: int = 0) -> None:
        """Only decodes. One error lists every unreadable image."""
        for _ in ImageEncoder(self.clip, self.reading)._readable(sources[start:], start):
            pass

    def _readable(self, sources: Sequence[ImageSource], start: int = 0) -> Iterator[Decoded]:
        problems: dict[str, str] = {}
        for decoded in self._decoded(sources):
            found = decoded.problems.items()
            problems |= {describe(decoded.requests[row].source, start + row): str(why) for row, why in found}
            start += len(decoded.requests)
            yield decoded
        if problems:
            raise UnreadableImages(problems)

    def _outcomes(
        self, sources: Sequence[ImageSource], contents: Sequence[bytes | DecoopError], cache: EmbeddingCache | None
    ) -> Generator[Outcome, None, None]:
        """Each image's, in order. Copies are encoded once."""
        views = repr(self.views[0] if len(self.views) == 1 else self.views).encode()
        keys = [xxhash.xxh3_128_digest(key + views) if isinstance(key, bytes) else key for key in contents]
        wanted = {key: source for key, source in zip(keys, sources, strict=True) if isinstance(key, bytes)}
        known: dict[bytes, Outcome] = dict(cache.get(wanted)) if cache else {}
        pending = {key: source for key, source in wanted.items() if key not in known}
        pending_keys, batches = iter(pending), self._decoded(pending.values())
        with cache.saving() if cache else contextlib.nullcontext(lambda _: None) as save, contextlib.closing(batches):
            for key in keys:
                while isinstance(key, bytes) and key not in known:
                    start = time.perf_counter()
                    fresh = {next(pending_keys): own for own in self._encoded(next(batches), padded=bool(cache))}
                    self.effort.images += len(fresh)
                    self.effort.seconds += time.perf_counter() - start
                    known |= fresh
                    save({key: own for key, own in fresh.items() if isinstance(own, np.ndarray)})
                yield known[key] if isinstance(key, bytes) else key

    @property
    def _reading(self) -> Reading:
        """A backbone that crops nothing, such as SigLIP, resizes every image in its own way."""
        crops = (self.clip.preprocessing.get("resize_mode") or "shortest") == "shortest"
        return self.reading if crops else replace(self.reading, longest_cropped=None)

    @cached_property
    def _cache(self) -> EmbeddingCache | None:
        clip, reading = self.clip, self._reading
        if not (tower := clip.image_identity()):
            return None
        pixels = [DECODER if reading.as_displayed else JPEG_LIBRARY, reading.as_displayed, clip.preprocessing]
        if reading != Reading(reading.as_displayed):  # what earlier versions have cached stays of use
            pixels.append(astuple(reading))
        identity = digest([CACHE_VERSION, tower, clip.images.arithmetic, pixels])
        return EmbeddingCache(cache_root() / "embeddings" / identity)

    def _decoded(self, sources: Iterable[ImageSource]) -> Generator[Decoded, None, None]:
        return self._decode(Request(source, self.views) for source in sources)

    def _decode(self, requests: Iterable[Request]) -> Generator[Decoded, None, None]:
        tower, cores = self.clip.images, torch.get_num_threads()
        decode = Decoder(self._reading, tower.size, tower.geometry, len(self.views))
        size = max(1, tower.batch_size * math.ceil(IMAGES_PER_ROUND / tower.batch_size) // len(self.views))
        if tower.device.type == "cpu":
            yield from decode_batches(decode, requests, batch_size=size, workers=cores, ahead=0)
        else:
            with threads(1):  # decoding takes every core, so more would wait for each other at each small operation
                yield from decode_batches(decode, requests, batch_size=size, workers=cores, ahead=BATCHES_AHEAD)

    def _encoded(self, decoded: Decoded, *, padded: bool) -> list[Outcome]:
        """A product's rounding depends on its shape. In `padded` batches an image's features depend on it alone."""
        tower, count = self.clip.images, len(decoded.filled)
        pixels = decoded.pixels if padded else decoded.filled
        batches = [pixels[start : start + tower.batch_size] for start in range(0, count, tower.batch_size)]
        # Rounding also depends on how many threads share a product, so padded batches always get the same number.
        features = torch.cat(side_by_side(tower, batches, math.ceil(len(pixels) / tower.batch_size)))[:count]
        by_image = features.reshape(len(decoded.requests), -1, features.shape[-1]).squeeze(1).numpy()
        return [decoded.problems.get(row, own) for row, own in enumerate(by_image)]


@dataclass(frozen=True)
class JointEncoder:
    """The vectors of several encoders, one after another. Each has a cache of its own."""

    parts: Sequence[ImageEncoder]

    def __call__(self, sources: Sequence[ImageSource], *, cached: bool = True) -> Tensor:
        return torch.from_numpy(_joined([part(sources, cached=cached).numpy() for part in self.parts], axis=1))

    def stream(self, sources: Iterable[ImageSource]) -> Iterator[Round]:
        return self._zipped(map(ImageEncoder.stream, self.parts, itertools.tee(sources, len(self.parts))))

    def stream_cached(self, sources: Iterable[ImageSource]) -> Iterator[Round]:
        return self._zipped(map(ImageEncoder.stream_cached, self.parts, itertools.tee(sources, len(self.parts))))

    def outcomes(self, sources: Sequence[ImageSource]) -> list[Outcome]:
        return list(map(_together, zip(*(part.outcomes(sources) for part in self.parts), strict=True)))

    def _zipped(self, streams: Iterable[Iterator[Round]]) -> Iterator[Round]:
        for rounds in zip(*streams, strict=True):
            yield [(pairs[0][0], _together([outcome for _, outcome in pairs])) for pairs in zip(*rounds, strict=True)]


Encoder = ImageEncoder | JointEncoder


def _together(outcomes: Sequence[Outcome]) -> Outcome:
    arrays = [outcome for outcome in outcomes if isinstance(outcome, np.ndarray)]
    return next((own for own in outcomes if isinstance(own, DecoopError)), None) or _joined(arrays, axis=0)


def _joined(parts: list[np.ndarray], axis: int) -> np.ndarray:
    """Along the axis of an image's vectors, which a part with a single one lacks."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part.reshape(*part.shape[:axis], -1, part.shape[-1]) for part in parts], axis)


def _in_rounds(pairs: Iterable[tuple[ImageSource, Outcome]]) -> Iterator[Round]:
    remaining = iter(pairs)
    while pairs_of_round := list(itertools.islice(remaining, IMAGES_PER_ROUND)):
        yield pairs_of_round


def _key_or_error(source: ImageSource) -> bytes | DecoopError:
    try:
        return content_key(source)
    except DecoopError as error:
        return error
