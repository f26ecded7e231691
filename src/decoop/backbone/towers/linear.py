"""A frozen linear layer, in the fastest form that its device has."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

GELU_SLOPE, GELU_BEND = math.sqrt(8 / math.pi), 0.044715


def _gelu_tanh(x: Tensor) -> Tensor:
    """A CPU takes three times as long for tanh as for exp, and (1 + tanh(u / 2)) / 2 = 1 / (1 + exp(-u))."""
    if not x.is_cpu or x.requires_grad or x.dtype != torch.float32:
        return F.gelu(x, approximate="tanh")
    divisor = x.square().mul_(-GELU_SLOPE * GELU_BEND).sub_(GELU_SLOPE).mul_(x).exp_().add_(1)
    return torch.div(x, divisor, out=divisor)


# Activation: its function, and the arguments that make oneDNN apply it within the product.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], tuple[str, list[float], str]]] = {
    "none": (lambda x: x, ("none", [], "")),
    "silu": (F.silu, ("swish", [], "")),
    "gelu": (F.gelu, ("gelu", [], "none")),
    "gelu_tanh": (_gelu_tanh, ("gelu", [], "tanh")),
}


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 128)


def _packed_product(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, *ACTIVATIONS[activation][1])


@cache
def can_pack(dtype: torch.dtype) -> bool:
    """Whether torch has the two operators above, which are private, and they do on this CPU what we rely on."""
    x, weight = torch.linspace(-1, 1, 96, dtype=dtype, device="cpu").view(6, 16).split([2, 4])
    bias, tolerance = weight[:, 0].clone(), max(1e-5, 2 * torch.finfo(dtype).eps)
    try:
        return all(
            _packed_product(x, _packed(weight), bias, name)
            .float()
            .allclose(activate(F.linear(x.float(), weight.float(), bias.float())), tolerance, tolerance)
            for name, (activate, _) in ACTIVATIONS.items()
        )
    except (AttributeError, RuntimeError, TypeError):
        return False


def _packing_pays() -> bool:
    """With only AVX2, oneDNN's product is slower than torch's own, and far slower with an activation in it."""
    return torch.backends.cpu.get_cpu_capability() != "AVX2"


class FrozenLinear:
    """A linear layer that passes gradients to its input alone.

    On a CPU its weight is packed once into oneDNN's blocked layout, where torch would repack it on
    every call. Its output stays in `dtype`, so attention does too; the residual stream is float32.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, scale: float = 1.0) -> None:
        self.source, self.dtype, self.scale = weight.detach(), dtype, scale  # [outputs, inputs]
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.packs = weight.is_cpu and _packing_pays() and can_pack(dtype)

    @cached_property
    def weight(self) -> Tensor:
        """Made on first use, so that a tower that is never run takes no further memory."""
        weight = (self.source if self.scale == 1 else self.source * self.scale).to(self.dtype)
        return _packed(weight) if self.packs else weight

    @cached_property
    def transposed(self) -> "FrozenLinear":
        return FrozenLinear(self.source.T, None, self.dtype, self.scale)

    def __deepcopy__(self, memo: dict) -> "FrozenLinear":
        """It never changes, so copies of a tower share it and its packed weights."""
        return self

    def __call__(self, x: Tensor, activation: str = "none") -> Tensor:
        activate, _ = ACTIVATIONS[activation]
        x = x.to(self.dtype)
        if not self.packs:
            return activate(F.linear(x, self.weight, self.bias))
        if x.requires_grad:
            return activate(_PackedProduct.apply(x, self))
        return _packed_product(x, self.weight, self.bias, activation)


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FrozenLinear) -> Tensor:
        ctx.layer = layer
        return layer(x.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed(gradient), None
