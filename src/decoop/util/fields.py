"""Values made of tensors, text and numbers, in tuples, lists, dicts and dataclasses: what a method's fields hold."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from decoop.errors import DecoopError


def describe(value: Any, name: str) -> tuple[Any, dict[str, Tensor]]:
    """JSON for `value`, and copies of the tensors that it refers to. This is the format of a model file."""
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
        fields = {key: visit(item, f"{path}.{key}") for key, item in fields_of(part).items()}
        return {"type": type(part).__name__, "fields": fields}

    return visit(value, name), tensors


def checksum(description: str, tensors: dict[str, Tensor]) -> str:
    return xxhash.xxh3_64_hexdigest(description.encode() + safetensors.torch.save(tensors))


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors themselves, in the order of the fields."""

    def visit(part: Any) -> Iterator[Tensor]:
        part = fields_of(part) if dataclasses.is_dataclass(part) else part
        if isinstance(part, Tensor):
            yield part
        elif isinstance(part, tuple | list | dict):
            for item in part.values() if isinstance(part, dict) else part:
                yield from visit(item)

    return list(visit(value))


def on_device(value: Any, device: torch.device) -> Any:
    match value:
        case Tensor():
            return value.detach().to(device).contiguous()  # as from a file: rounding depends on the layout
        case tuple() | list():
            return (list if isinstance(value, list) else tuple)(on_device(part, device) for part in value)
        case dict():
            return {key: on_device(part, device) for key, part in value.items()}
    if dataclasses.is_dataclass(value):
        return type(value)(**on_device(fields_of(value), device))  # type: ignore[misc]
    return value


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
