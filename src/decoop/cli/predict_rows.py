"""What `decoop predict` prints."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TextIO, cast

from decoop.util.tabular import printable, write_csv


class Row(NamedTuple):
    path: str
    label: str  # empty for no answer
    probability: float
    base_score: float
    listed_score: float | None


def print_rows(rows: Iterator[Row], form: str, widths: tuple[int, int]) -> None:
    """Row by row, so that nothing piles up. `widths` are those of the longest path and label."""
    if form == "json":
        print("[", end="")
        for number, row in enumerate(rows):
            print("," if number else "", json.dumps(row._asdict()), sep="\n ", end="")
        print("\n]")
    elif form == "csv":
        write_csv(sys.stdout, [Row._fields])
        if sys.stdout.isatty():  # a file keeps its paths whole, so that they still lead to the images
            rows = (row._replace(path=printable(row.path), label=printable(row.label)) for row in rows)
        # With ./ in front, a path that starts like a formula is harmless, and still that path.
        write_csv(sys.stdout, (row._replace(path=f"./{row.path}") if row.path[0] in "=+-@ " else row for row in rows))
    else:
        line = f"{{:{max(widths[0], 4)}}}  {{:{max(widths[1], 5)}}}  {{:>11}}  {{:>10}}  {{:>12}}".format
        print(line(*Row._fields))
        for path, label, *scores in rows:
            print(line(printable(path), printable(label), *("" if x is None else f"{x:.3f}" for x in scores)))


@contextlib.contextmanager
def outliving_readers() -> Iterator[None]:
    """For work that must be finished even if nobody reads to the end of what it prints, as under `| head`."""
    out, err = (cast(TextIO, _Unheard(stream)) for stream in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield
        out.flush()


class _Unheard:
    """A stream that goes nowhere once its pipe is closed."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> None:
        self._try(lambda: self.stream.write(text))

    def flush(self) -> None:
        self._try(self.stream.flush)

    def _try(self, action: Callable[[], object]) -> None:
        try:
            action()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
