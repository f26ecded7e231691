"""Finding the methods and datasets that users bring: in a module that they name, or in an installed package."""

import functools
import importlib
import re
import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TypeVar

from decoop.errors import DecoopError

Base = TypeVar("Base")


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
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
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
    return next((entry.load() for entry in entries), None)
