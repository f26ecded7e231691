"""Dataclasses of tensors as JSON and a flat dict of tensors, and back. Their names and fields are the file format."""

import dataclasses
import sys
from typing import Any

import torch
from torch import Tensor

from decoop.errors import DecoopError
from decoop.methods import zeroshot
from decoop.training.registry import find_method


class UnknownType(Exception):
    """A description names a class that has not been imported."""


def describe(value: Any, name: str) -> tuple[Any, dict[str, Tensor]]:
    """JSON for `value`, and the tensors that it refers to."""
    tensors: dict[str, Tensor] = {}

    def visit(part: Any, path: str) -> Any:
        match part:
            case Tensor():
                tensors[path] = part.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
                return {"tensor": path}
            case tuple() | list():
                items = [visit(item, f"{path}.{index}") for index, item in enumerate(part)]
                return {"list": items} if isinstance(part, list) else items
            case dict():
                return {"dict": [[key, visit(item, f"{path}.{key}")] for key, item in part.items()]}
            case str() | int() | float() | None:
                return part
        if not dataclasses.is_dataclass(part):
            raise DecoopError(f"A model file cannot store {path}, which is a {type(part).__name__}.")
        fields = {key: visit(item, f"{path}.{key}") for key, item in _fields(part).items()}
        return {"type": type(part).__name__, "fields": fields}

    return visit(value, name), tensors


def rebuild(description: Any, tensors: dict[str, Tensor], owner: type) -> Any:
    """`owner` is the class that holds the value."""
    match description:
        case {"tensor": name}:
            return tensors[name]
        case {"type": name, "fields": fields}:
            kind = _find_type(name, owner)
            return kind(**{key: rebuild(part, tensors, kind) for key, part in fields.items()})
        case {"dict": items}:
            return {key: rebuild(part, tensors, owner) for key, part in items}
        case {"list": items}:
            return [rebuild(part, tensors, owner) for part in items]
        case {"json": value}:  # format 1's dicts
            return value
        case list():
            return tuple(rebuild(part, tensors, owner) for part in description)
    return description


def on_device(value: Any, device: torch.device) -> Any:
    match value:
        case Tensor():
            return value.detach().to(device)
        case tuple() | list():
            return (list if isinstance(value, list) else tuple)(on_device(part, device) for part in value)
        case dict():
            return {key: on_device(part, device) for key, part in value.items()}
    if dataclasses.is_dataclass(value):
        return type(value)(**on_device(_fields(value), device))  # type: ignore[misc]
    return value


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _find_type(name: str, owner: type) -> type:
    """A dataclass that the code of `owner` knows, or a method."""
    modules = [*(sys.modules[kind.__module__] for kind in owner.__mro__), zeroshot]
    known = (kind for module in modules if isinstance(kind := getattr(module, name, None), type))
    if found := next(filter(dataclasses.is_dataclass, known), None) or find_method(name):
        return found
    raise UnknownType(name)
