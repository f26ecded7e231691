"""Finding a method by its name. Listing the methods imports no torch."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from decoop.errors import DecoopError
from decoop.methods import BUILT_IN
from decoop.util import outside

if TYPE_CHECKING:
    from decoop.training.method import Method

ENTRY_POINTS = "decoop.methods"


def is_built_in(method: type) -> bool:
    return method.__module__.startswith("decoop.")


def users_methods() -> "list[type[Method]]":
    """Those that have been imported."""
    defined = getattr(sys.modules.get("decoop.training.method"), "DEFINED", {})
    return [method for method in defined.values() if not is_built_in(method)]


def method_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *outside.installed(ENTRY_POINTS), *(m.__name__ for m in users_methods())]))


def every_method() -> "list[type[Method]]":
    """It imports them all."""
    named = [method_class(name) for name in (*BUILT_IN, *outside.installed(ENTRY_POINTS))]
    return list(dict.fromkeys(named + users_methods()))


def find_method(name: str, known: "Iterable[type[Method]]" = ()) -> "type[Method] | None":
    """One of the `known` classes, or else one that is built in, imported or installed. `name` is never imported."""
    spellings = name.lower(), name.removeprefix("OpenWorld").lower()  # the prefix that it has in Dassl's registry
    if found := next((method for method in known if method.__name__.lower() in spellings), None):
        return found
    for own, module in BUILT_IN.items():
        if own.lower() in spellings:
            return getattr(import_module(f"decoop.methods.{module}"), own)
    refuse_namesakes(imported := [method for method in users_methods() if method.__name__.lower() in spellings])
    return imported[0] if imported else outside.find_installed(ENTRY_POINTS, spellings[1])


def method_class(given: "str | type[Method]", known: "Iterable[type[Method]]" = ()) -> "type[Method]":
    """What a user means by a name or by module:Class."""
    if not isinstance(given, str):
        return given
    if outside.names_a_class(given):
        from decoop.training.method import Method

        return outside.import_class(given, Method)
    if found := find_method(given, known):
        return found
    problem = f"Unknown trainer {given!r}" if given else "Name a trainer with --trainer"
    raise DecoopError(
        f"{problem}. There are {', '.join(method_names())}. Give a method of your own as module:Class. For a "
        "trainer of a Dassl checkout, run `decoop dassl HOST/train.py ...`."
    )


def refuse_namesakes(methods: Iterable[type]) -> None:
    """Keys, folders and rows go by a class's name alone."""
    first: dict[str, type] = {}
    for method in methods:
        if (other := first.setdefault(method.__name__.lower(), method)) is not method:
            both = " and ".join(f"{own.__module__}:{own.__name__}" for own in (other, method))
            raise DecoopError(f"Two methods are called {method.__name__}: {both}. Rename one of the classes.")
