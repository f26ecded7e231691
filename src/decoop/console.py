"""Log lines and progress bars."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from tqdm import tqdm

NOTICE = logging.INFO + 5  # a sweep shows these lines, and leaves the rest to each run's log file

log = logging.getLogger("decoop")
log.setLevel(logging.INFO)
# open_clip configures the root logger as a side effect, which would print each line twice.
log.propagate = False


class Console(logging.Handler):
    """Prints to whatever stdout or stderr is at the time, since Dassl replaces stdout, and above any bar."""

    def __init__(self, stream: Literal["stdout", "stderr"], level: int = logging.INFO) -> None:
        super().__init__(level)
        self.stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        stream = getattr(sys, self.stream)
        with tqdm.external_write_mode() if sys.stderr.isatty() else contextlib.nullcontext():
            print(record.getMessage(), file=stream, flush=True)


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
    """A bar with the time left, on stderr. In a log file, only long work shows one, and with few updates."""
    delay, interval = (0, 0.2) if sys.stderr.isatty() else (30, 30)
    return tqdm(steps, desc=title, leave=False, delay=delay, mininterval=interval, maxinterval=60, **options)
