"""Rebuilding what `describe` wrote. The names and fields of the dataclasses are the file format."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from decoop.backbone.towers import tuning
from decoop.config.registry import find_method
from decoop.methods import zeroshot
from decoop.training import dense


class UnknownType(Exception):
    """A description names a class that has not been imported."""


def rebuild(description: Any, tensors: dict[str, Tensor], owner: type, known: Sequence[type] = ()) -> Any:
    """`owner` is the class that holds the value. A method among the `known` ones wins over another of its name."""
    match description:
        case {"tensor": name}:
            return tensors[name]
        case {"type": name, "fields": fields}:
            kind = _find_type(name, owner, known)
            return kind(**{key: rebuild(part, tensors, kind, known) for key, part in fields.items()})
        case {"dict": items}:
            return {key: rebuild(part, tensors, owner, known) for key, part in items}
        case {"list": items}:
            return [rebuild(part, tensors, owner, known) for part in items]
        case {"json": value}:  # format 1's dicts
            return value
        case list():
            return tuple(rebuild(part, tensors, owner, known) for part in description)
    return description


def _find_type(name: str, owner: type, known: Sequence[type]) -> type:
    """A dataclass that the code of `owner` knows, or a method."""
    modules = [*(sys.modules[kind.__module__] for kind in owner.__mro__), zeroshot, tuning, dense]
    nearby = (kind for module in modules if isinstance(kind := getattr(module, name, None), type))
    if found := next(filter(dataclasses.is_dataclass, nearby), None) or find_method(name, known):
        return found
    raise UnknownType(name)
