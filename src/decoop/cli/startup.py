"""Shorter starts and exits. These act on the whole process, so the command line uses them and the API does not."""

import atexit
import contextlib
import gc
import os
from collections.abc import Iterator

from decoop.util.deferred import start_deferring


def shorten_start_and_exit() -> None:
    # Loading and packing weights is mostly page faults. With this, torch asks Linux for huge pages.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Python's garbage collector would spend a second on torch's modules as they load, and another at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    start_deferring()


@contextlib.contextmanager
def for_the_whole_process() -> Iterator[None]:
    """Around loading what stays until the end, which the garbage collector then never looks through."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
