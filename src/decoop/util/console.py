"""Log lines and progress bars."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TextIO

from tqdm import tqdm

from decoop.errors import without_escapes
from decoop.util.sources import is_users_file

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
        stream = stream.original if isinstance(stream, _Copying) else stream  # the log file has a handler of its own
        with tqdm.external_write_mode() if sys.stderr.isatty() else contextlib.nullcontext():
            print(without_escapes(record.getMessage()), file=stream, flush=True)


class LogFile(logging.Handler):
    """Appends to a file. If that fails, as on a full disk, it says so once and the work goes on."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.has_failed = path, False

    def emit(self, record: logging.LogRecord) -> None:
        self.write(f"{record.getMessage()}\n")

    def write(self, text: str) -> None:
        if self.has_failed:
            return
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(without_escapes(text))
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


class _Copying:
    """A stream that also writes to a log file."""

    def __init__(self, original: TextIO, file: LogFile) -> None:
        self.original, self.file = original, file

    def write(self, text: str) -> int:
        self.file.write(text)
        return self.original.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


class _PassingOn(logging.Handler):
    """Other loggers' lines become ours: all of a user's own code, and the warnings of libraries."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or is_users_file(record.pathname):
            log.handle(record)


@contextlib.contextmanager
def everything_to(file: LogFile) -> Iterator[None]:
    """Our own lines, and what a method prints or logs."""
    root, level, handlers = logging.root, logging.root.level, logging.root.handlers
    root.handlers = [_PassingOn()]
    root.setLevel(min(level, logging.INFO))
    try:
        with logging_to(file), contextlib.redirect_stdout(_Copying(sys.stdout, file)):
            yield
    finally:
        root.handlers = handlers
        root.setLevel(level)


def progress(title: str, steps: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar with the time left, on stderr. In a log file, only long work shows one, and with few updates."""
    delay, interval = (0, 0.2) if sys.stderr.isatty() else (30, 30)
    return tqdm(steps, desc=title, leave=False, delay=delay, mininterval=interval, maxinterval=60, **options)
