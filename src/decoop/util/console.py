"""Log lines and progress bars."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from decoop.errors import without_escapes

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
            print(without_escapes(record.getMessage()), file=stream, flush=True)


class LogFile(logging.Handler):
    """Appends to a file. If that fails, as on a full disk, it says so once and the work goes on."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.has_failed = path, False

    def emit(self, record: logging.LogRecord) -> None:
        if self.has_failed:
            return
        try:
            with self.path.open("a", encoding="utf-8") as file:
                print(without_escapes(record.getMessage()), file=file)
        except OSError as error:
            self.has_failed = True
            log.warning(f"Going on without writing to {self.path}: {error.strerror}.")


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
