"""Log lines and progress bars."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

log = logging.getLogger("decoop")
log.setLevel(logging.INFO)
# open_clip configures the root logger as a side effect, which would print each line twice.
log.propagate = False


@contextlib.contextmanager
def logging_to(*handlers: logging.Handler) -> Iterator[None]:
    for handler in handlers:
        log.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            log.removeHandler(handler)
            handler.close()


def progress(title: str, steps: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar with the time left, on stderr. Quick work shows none, and a log file gets few updates."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(steps, desc=title, delay=2, mininterval=interval, maxinterval=60, **options)
