"""Noticing that a loss keeps state which a checkpoint would not restore, such as a moving average or a counter."""

import contextlib
import random
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.towers.tuning import Tuning

# What these hold is made on first use, and says nothing about how far training has come.
LIBRARY = ("decoop.backbone", "decoop.training.data", "logging", "tqdm")


def state_of(functions: Iterable[object], registered: Iterable[Tensor]) -> str:
    """A summary of all that the functions can reach and change, apart from the `registered` tensors."""
    seen: dict[int, object] = {}
    storages = {tensor.untyped_storage().data_ptr() for tensor in registered}

    def visit(value: Any) -> Iterator[object]:
        if isinstance(value, str | int | float | np.number | None):
            yield value
        elif id(value) not in seen:
            seen[id(value)] = value  # so that its `id` is not given to another
            if not isinstance(value, Tensor | np.ndarray):
                yield from (found for part in _parts_of(value) for found in visit(part))
            elif isinstance(value, np.ndarray):
                yield hash(value.tobytes())
            elif value.untyped_storage().data_ptr() not in storages:
                yield value.detach().float().sum().item(), value.detach().float().square().sum().item()

    return repr(list(visit(list(functions))))


def _parts_of(value: Any) -> Iterator[object]:
    match value:
        case FunctionType():
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):  # not assigned yet
                    yield cell.cell_contents
            if not value.__module__.startswith(("decoop.", "torch.")):
                yield from (value.__defaults__, *map(value.__globals__.get, value.__code__.co_names))
        case MethodType():
            yield value.__self__
        case dict():
            yield from value.values()
        case list() | tuple() | set() | deque():
            yield from value
        case torch.Generator():
            yield value.get_state()
        case random.Random():
            yield hash(value.getstate())
        case np.random.Generator():
            yield value.bit_generator.state
        case type() | ModuleType():
            pass
        case _ if isinstance(value, Tuning) or not type(value).__module__.startswith(LIBRARY):
            yield getattr(value, "__dict__", None)
