"""What a loss can reach: state that a checkpoint would not restore, and the tunings that it trains through."""

import contextlib
import random
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.towers.tuning import Hooks, Tuning
from decoop.util.fields import tensors_in

# What these hold is made on first use, and says nothing about how far training has come.
LIBRARY = ("decoop.backbone", "decoop.training.data", "logging", "tqdm")


def state_of(functions: Iterable[object], registered: Iterable[Tensor]) -> str:
    """A summary of all that the functions can change, such as a moving average, apart from the `registered` tensors."""
    storages = {tensor.untyped_storage().data_ptr() for tensor in registered}
    summary: list[object] = []
    for value in _reachable(list(functions), {}):
        if isinstance(value, str | int | float | np.number | None):
            summary.append(value)
        elif isinstance(value, np.ndarray):
            summary.append(hash(value.tobytes()))
        elif isinstance(value, Tensor) and value.untyped_storage().data_ptr() not in storages:
            summary += [value.detach().float().sum().item(), value.detach().float().square().sum().item()]
    return repr(summary)


def tunings_under_training(loss: object, parameters: Iterable[Tensor]) -> list[Tuning]:
    """Those that a tower of the loss was built with, and that hold one of the parameters."""
    trained = set(map(id, parameters))
    used = {id(own): own for part in _reachable(loss, {}) if isinstance(part, Backbone | Hooks) for own in part.tunings}
    return [tuning for tuning in used.values() if not trained.isdisjoint(map(id, tensors_in(tuning)))]


def _reachable(value: Any, seen: dict[int, object]) -> Iterator[object]:
    if isinstance(value, str | int | float | np.number | None):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value  # so that its `id` is not given to another
        yield value
        for part in _parts_of(value):
            yield from _reachable(part, seen)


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
        case type() | ModuleType() | Tensor() | np.ndarray():
            pass
        case _ if isinstance(value, Tuning) or not type(value).__module__.startswith(LIBRARY):
            yield getattr(value, "__dict__", None)
        case _:
            yield from (getattr(value, name, None) for name in ("blocks", "hooks", "tunings"))
