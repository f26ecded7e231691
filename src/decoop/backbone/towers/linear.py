"""A frozen linear layer, in the fastest form that its device has."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Activation: its function, and the arguments that make oneDNN apply it within the product.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], tuple[str, list[float], str]]] = {
    "none": (lambda x: x, ("none", [], "")),
    "silu": (F.silu, ("swish", [], "")),
    "gelu": (F.gelu, ("gelu", [], "none")),
    "gelu_tanh": (partial(F.gelu, approximate="tanh"), ("gelu", [], "tanh")),
}


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 128)


def _packed_product(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, *ACTIVATIONS[activation][1])


@cache
def can_pack() -> bool:
    """Whether this build of torch has the two operators above, which are private, with the meaning that we rely on."""
    x, weight = torch.linspace(-1, 1, 96, dtype=torch.float32, device="cpu").view(6, 16).split([2, 4])
    try:
        return all(
            _packed_product(x, _packed(weight), weight[:, 0].clone(), name).allclose(
                activate(F.linear(x, weight, weight[:, 0])), atol=1e-5
            )
            for name, (activate, _) in ACTIVATIONS.items()
        )
    except (AttributeError, RuntimeError, TypeError):
        return False


class FrozenLinear:
    """A linear layer that passes gradients to its input alone.

    On a CPU its weight is packed once into oneDNN's blocked layout, where torch would repack it on
    every call. On a GPU its output stays in `dtype`, so attention does too; the residual stream is float32.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, scale: float = 1.0) -> None:
        self.source, self.dtype, self.scale = weight.detach(), dtype, scale  # [outputs, inputs]
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.packs = weight.is_cpu and dtype == torch.float32 and can_pack()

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
        if not self.packs:
            return activate(F.linear(x.to(self.dtype), self.weight, self.bias))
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
