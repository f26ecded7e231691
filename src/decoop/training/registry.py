"""Finding a method by its name. Listing the methods imports no torch."""

from importlib import import_module
from typing import TYPE_CHECKING

from decoop.errors import DecoopError
from decoop.util import outside

if TYPE_CHECKING:
    from decoop.training.method import Method

ENTRY_POINTS = "decoop.methods"
# Each class and its module, in the order of a table's rows.
BUILT_IN = {
    "CLIP": "zeroshot",
    "ZeroshotCLIP": "zeroshot",
    "PromptEnsemble": "zeroshot",
    "CoOp": "coop",
    "CoCoOp": "cocoop",
    "KgCoOp": "kgcoop",
    "SHIP": "ship",
    "OPT": "opt",
    "DePt": "dept",
    "DeCoOp": "decoop",
    "GMoP": "gmop",
    "TipAdapter": "tip_adapter",
    "GDA": "gda",
    "SoftDePt": "softdept.method",
}
DEFAULT_METHOD = "SoftDePt"  # for the user's own images

_users_methods: dict[str, "type[Method]"] = {}


def register(method: "type[Method]") -> None:
    """Every subclass of `Method` comes here when it is defined."""
    if method.__module__.startswith("decoop.methods."):
        return
    if method.__name__.lower() in map(str.lower, BUILT_IN):
        raise DecoopError(f"decoop has a method called {method.__name__}. Rename the class in {method.__module__}.")
    _users_methods[method.__name__] = method


def method_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *outside.installed(ENTRY_POINTS), *_users_methods]))


def find_method(name: str) -> "type[Method] | None":
    """One that is built in, already imported or installed. It imports no module that `name` spells."""
    wanted = name.removeprefix("OpenWorld").lower()  # the prefix that it has in Dassl's registry
    for own, module in BUILT_IN.items():
        if own.lower() == wanted:
            return getattr(import_module(f"decoop.methods.{module}"), own)
    imported = (method for own, method in _users_methods.items() if own.lower() in (wanted, name.lower()))
    return next(imported, None) or outside.find_installed(ENTRY_POINTS, wanted)


def method_class(given: str) -> "type[Method]":
    """What a user means by a name or by module:Class."""
    if outside.names_a_class(given):
        return outside.import_class(given, import_module("decoop.training.method").Method)
    if found := find_method(given):
        return found
    problem = f"Unknown trainer {given!r}" if given else "Name a trainer with --trainer"
    raise DecoopError(
        f"{problem}. There are {', '.join(method_names())}. Give a method of your own as module:Class. For a "
        "trainer of a Dassl checkout, run `decoop dassl HOST/train.py ...`."
    )
