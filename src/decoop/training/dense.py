"""The small trainable layers of CoCoOp and SHIP, as plain tensors that a model file can store."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Dense:
    weight: Tensor  # [outputs, inputs]
    bias: Tensor  # [outputs]

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    @classmethod
    def uniform(cls, inputs: int, outputs: int, rng: torch.Generator, device: torch.device) -> "Dense":
        """Distributed as a new `nn.Linear`."""
        drawn = (torch.rand(shape, generator=rng) for shape in ((outputs, inputs), (outputs,)))
        return cls(*(((2 * values - 1) / inputs**0.5).to(device) for values in drawn))

    @classmethod
    def normal(cls, inputs: int, outputs: int, rng: torch.Generator, device: torch.device) -> "Dense":
        weight = 0.02 * torch.randn(outputs, inputs, generator=rng)
        return cls(weight.to(device), torch.zeros(outputs, device=device))


def parameters_of(*layers: Dense) -> list[Tensor]:
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
