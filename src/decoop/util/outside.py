"""Finding the methods and datasets that users bring: in a module that they name, or in an installed package."""

import contextlib
import functools
import importlib
import itertools
import re
import sys
import traceback
from collections.abc import Iterator
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TypeVar

from decoop.errors import DecoopError
from decoop.util.deferred import stop_deferring

Base = TypeVar("Base")
EXTENDED = ("Method", "Tuning", "Dataset")  # a module with a subclass of one of these is a user's


def names_a_class(given: str) -> bool:
    """Whether it is of the form module:Class or path/to/module.py:Class."""
    return bool(re.fullmatch(r"([\w.]+|.+\.py):\w+", given))


def import_class(given: str, base: type[Base]) -> type[Base]:
    """This runs the module's code, so `given` has to come from the user, and never from a model file or a log."""
    place, _, name = given.rpartition(":")
    file = Path(place).expanduser().absolute()
    folder, module = (file.parent, file.stem) if file.suffix == ".py" else (Path.cwd(), place)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    stop_deferring()
    try:
        with never_exiting():
            imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # the module itself imports something that is missing
            raise
        raise DecoopError(f"Cannot import {given} from {folder}: {error}.") from error
    if file.suffix == ".py" and Path(imported.__file__ or "").resolve() != file.resolve():
        raise DecoopError(f"Python already has a module called {module}. Give {file} another name.")
    found = getattr(imported, name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise DecoopError(f"{imported.__file__} has no subclass of decoop.api.{base.__name__} called {name}.")
    return found


@functools.cache
def installed(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=group)}


def find_installed(group: str, name: str) -> type | None:
    """By the name of its entry point or of its class, in any case."""
    entries = (entry for entry in installed(group).values() if name.lower() in (entry.name.lower(), entry.attr.lower()))
    if entry := next(entries, None):
        stop_deferring()
    return entry.load() if entry else None


@contextlib.contextmanager
def never_exiting() -> Iterator[None]:
    """`sys.exit(0)` in a user's code would end a sweep as if it had succeeded."""
    try:
        yield
    except SystemExit as error:
        raise RuntimeError("A method or a dataset called sys.exit before its work was done.") from error


def needs_traceback(error: BaseException) -> bool:
    """Not bad input, nor a problem with a file that decoop itself has opened."""
    if isinstance(error, DecoopError) or not isinstance(error, OSError):
        return not isinstance(error, DecoopError)
    modules = [frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__)]
    inner = itertools.takewhile(lambda names: not names.get("__name__", "").startswith("decoop."), reversed(modules))
    return any(_extends_decoop(value, names["__name__"]) for names in inner for value in names.values())


def _extends_decoop(value: object, module: str) -> bool:
    parents = value.__mro__ if isinstance(value, type) and value.__module__ == module else ()
    return any(parent.__name__ in EXTENDED and parent.__module__.startswith("decoop.") for parent in parents)
