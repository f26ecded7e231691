"""From image files to batches of the tower's pixels, in parallel."""

import itertools
import math
import mmap
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from PIL import Image

from decoop.backbone.embedding.augmentation import AnyView
from decoop.errors import DecoopError
from decoop.inputs.images import ImageSource, content_key, read_with_profile
from decoop.inputs.profiles import in_srgb
from decoop.inputs.reading import Reading

IMAGES_PER_TASK = 8
FEW_IMAGES = 1024  # too few to pay for starting processes

Problems = dict[int, DecoopError]  # by row


class Request(NamedTuple):
    source: ImageSource
    views: tuple[AnyView, ...] = (None,)


@dataclass(frozen=True)
class Decoder:
    reading: Reading
    size: tuple[int, int]
    geometry: Sequence[Callable[[Image.Image], Image.Image]]
    views: int = 1  # in each request

    def __call__(self, request: Request) -> Iterator[np.ndarray]:
        """[height, width, 3] bytes of each view, resized and cropped as in the model's training."""
        whole, profile = read_with_profile(request.source, self.reading)
        identity = content_key(request.source).hex() if any(request.views) else ""
        for view in request.views:
            image = view(whole, identity, self.size) if view else whole
            if self.reading.longest_cropped and max(image.size) > self.reading.longest_cropped * min(image.size):
                image = image.resize(self.size, Image.Resampling.BICUBIC)
            for step in self.geometry:
                image = step(image)
            yield np.asarray(in_srgb(image, profile))


class Decoded(NamedTuple):
    requests: list[Request]
    pixels: np.ndarray  # [batch size * views, height, width, 3]; a row without an image holds anything
    problems: Problems

    @property
    def filled(self) -> np.ndarray:
        return self.pixels[: len(self.requests) * len(self.requests[0].views)]


class _Buffer:
    """Room for some batches, which forked processes share. Unlike /dev/shm, a container does not limit it."""

    def __init__(self, decode: Decoder, batches: int, batch_size: int) -> None:
        shape = (batches, batch_size * decode.views, *decode.size[::-1], 3)
        self.decode, self.pixels = decode, np.frombuffer(mmap.mmap(-1, math.prod(shape)), np.uint8).reshape(shape)

    def fill(self, slot: int, first_row: int, requests: Sequence[Request]) -> Problems:
        problems = {}
        for row, request in enumerate(requests, first_row):
            try:
                for place, pixels in enumerate(self.decode(request), row * self.decode.views):
                    self.pixels[slot, place] = pixels
            except DecoopError as error:
                problems[row] = DecoopError(str(error))  # without the traceback, which would keep the image alive
        return problems


def decode_batches(
    decode: Decoder, requests: Iterable[Request], *, batch_size: int, workers: int, ahead: int
) -> Iterator[Decoded]:
    """Works `ahead` batches in advance. A batch's pixels are valid until the next batch is asked for.

    Threads keep up with a CPU's tower, which needs nothing ahead. They share one interpreter, so they cannot keep
    up with a GPU's.
    """
    buffer = _Buffer(decode, ahead + 1, batch_size)
    remaining, forks = (
        _peek_for_many_files(requests, decode.views) if ahead and _can_fork() else (iter(requests), False)
    )
    threads = ThreadPoolExecutor(workers)
    processes = _forked_pool(buffer, workers) if forks else None

    def submit(slot: int, batch: list[Request]) -> Iterator[Future[Problems]]:
        step = min(IMAGES_PER_TASK, math.ceil(len(batch) / workers))
        for row in range(0, len(batch), step):
            part = batch[row : row + step]
            if processes and all(map(_is_file, part)):
                yield processes.submit(_fill_inherited, slot, row, part)
            else:
                yield threads.submit(buffer.fill, slot, row, part)

    started: deque[tuple[int, list[Request], list[Future[Problems]]]] = deque()
    slots = itertools.cycle(range(ahead + 1))
    try:
        while True:
            while len(started) <= ahead and (batch := list(itertools.islice(remaining, batch_size))):
                started.append((slot := next(slots), batch, list(submit(slot, batch))))
            if not started:
                return
            slot, batch, tasks = started.popleft()
            yield Decoded(
                batch, buffer.pixels[slot], {row: why for task in tasks for row, why in task.result().items()}
            )
    finally:
        for pool in filter(None, (threads, processes)):
            pool.shutdown(cancel_futures=True)


def _is_file(request: Request) -> bool:
    return isinstance(request.source, str | PurePath)


def _can_fork() -> bool:
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _peek_for_many_files(requests: Iterable[Request], views: int) -> tuple[Iterator[Request], bool]:
    remaining, copy = itertools.tee(requests)
    files = itertools.takewhile(_is_file, itertools.islice(copy, FEW_IMAGES + 1))
    return remaining, len(list(files)) * views > FEW_IMAGES


def _forked_pool(buffer: _Buffer, cores: int) -> ProcessPoolExecutor:
    """A few more processes than cores, since each waits at times for a file or for its next task."""
    return ProcessPoolExecutor(cores + cores // 4, multiprocessing.get_context("fork"), _start, (buffer,))


_inherited: _Buffer  # in a worker process


def _start(buffer: _Buffer) -> None:
    global _inherited
    _inherited = buffer
    Image.core.set_blocks_max(4)  # Pillow then reuses its memory, which spares each image hundreds of page faults
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker that outlived a killed run would keep its GPU memory and its folder's lock."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _fill_inherited(slot: int, first_row: int, requests: Sequence[Request]) -> Problems:
    return _inherited.fill(slot, first_row, requests)
