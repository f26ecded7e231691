"""What a tower is built from: open_clip's modules, linear layers that all towers of a backbone share, and tunings."""

import copy
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor, nn

from decoop.backbone.towers.linear import ACTIVATIONS, FrozenLinear, cpu_has_bf16, trained_product, unquantised
from decoop.backbone.towers.tuning import Hooks

Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class TrainedLinear:
    """A linear layer on a method's own tensors, which it reads anew at each call."""

    weight: Tensor
    bias: Tensor | None
    dtype: torch.dtype
    scale: float
    bias_scale: float

    def __call__(self, x: Tensor, activation: str = "none") -> Tensor:
        x, weight = _scaled(x, self.scale), _as_matrix(self.weight).to(self.dtype)
        bias = None if self.bias is None else _scaled(self.bias, self.bias_scale).to(self.dtype)
        return ACTIVATIONS[activation].function(trained_product(x.to(self.dtype), weight, bias))


Linear = FrozenLinear | TrainedLinear


@dataclass(frozen=True)
class Parts:
    precision: torch.dtype
    hooks: Hooks
    own: Mapping[int, Tensor] = field(default_factory=dict)  # by the `id` of the weight that each stands in for
    is_trained: bool = False  # whether those have stopped changing
    frozen: dict[int, FrozenLinear] = field(default_factory=dict)  # by the `id` of the weight

    @property
    def dtype(self) -> torch.dtype:
        return unquantised(self.precision)

    @property
    def attention_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == torch.int8 and cpu_has_bf16() else self.dtype

    def with_own_weights(self, module: Module) -> Module:
        """A copy that holds no tensor of its own, or `module` itself if it has none of those weights."""
        if not self.own:
            return module
        # A deep copy takes from its memo whatever it finds there.
        shared = {id(tensor): tensor for tensor in itertools.chain(module.parameters(), module.buffers())}
        return copy.deepcopy(module, shared | dict(self.own))

    def is_own(self, *tensors: Tensor | None) -> bool:
        return not set(map(id, self.own.values())).isdisjoint(map(id, tensors))

    def linear(self, weight: Tensor, bias: Tensor | None, scale: float = 1.0, bias_scale: float = 1.0) -> Linear:
        is_own = self.is_own(weight, bias)
        if is_own and not self.is_trained:
            return TrainedLinear(weight, bias, self.dtype, scale, bias_scale)
        made = {} if is_own else self.frozen
        if id(weight) not in made:
            bias = None if bias is None else _scaled(bias, bias_scale)
            # The patches' layer is a hundredth of the work, but in bf16 it rounds about as much as all blocks, or more.
            dtype = torch.float32 if weight.ndim == 4 and weight.is_cpu else self.precision
            made[id(weight)] = FrozenLinear(_as_matrix(weight), bias, dtype, scale)
        return made[id(weight)]


def _as_matrix(weight: Tensor) -> Tensor:
    """Patches do not overlap, so their convolution is a product. Its inputs are (row, column, colour)."""
    return weight.permute(0, 2, 3, 1).flatten(1) if weight.ndim == 4 else weight


def _scaled(tensor: Tensor, scale: float) -> Tensor:
    return tensor if scale == 1 else tensor * scale
