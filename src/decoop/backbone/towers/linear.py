"""A linear layer, in the fastest form that its device has."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from decoop.backbone.towers.int8 import Int8Product

FEW_ROWS = 300


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    in_place: Callable[[Tensor], Tensor]
    fused: tuple[str, list[float], str]  # the arguments that make oneDNN apply it within the product


ACTIVATIONS = {
    "none": Activation(lambda x: x, lambda x: x, ("none", [], "")),
    "silu": Activation(F.silu, torch.ops.aten.silu_, ("swish", [], "")),
    "gelu": Activation(F.gelu, torch.ops.aten.gelu_, ("gelu", [], "none")),
    "gelu_tanh": Activation(
        partial(F.gelu, approximate="tanh"), partial(torch.ops.aten.gelu_, approximate="tanh"), ("gelu", [], "tanh")
    ),
}


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 128)


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, *ACTIVATIONS[activation].fused)


@cache
def can_pack(dtype: torch.dtype) -> bool:
    """Whether torch has the two operators above, which are private, and they do on this CPU what we rely on."""
    x, weight = torch.linspace(-1, 1, 96, dtype=dtype, device="cpu").view(6, 16).split([2, 4])
    bias, tolerance = weight[:, 0].clone(), max(1e-5, 2 * torch.finfo(dtype).eps)
    try:
        return all(
            _onednn_product(x, form, bias, name)
            .float()
            .allclose(activate(F.linear(x.float(), weight.float(), bias.float())), tolerance, tolerance)
            for name, (activate, _, _) in ACTIVATIONS.items()
            for form in (_packed(weight), weight.T.contiguous().T)
        )
    except (AttributeError, RuntimeError, TypeError):
        return False


def cpu_has_bf16() -> bool:
    """Without these instructions, which each CPU with AMX has too, oneDNN imitates bf16 and is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported() and can_pack(torch.bfloat16)


def _packing_pays(x: Tensor) -> bool:
    """With only AVX2, torch's own product is the faster one, except in the small steps of tuning a prompt."""
    is_small_step = x.requires_grad and x.numel() < FEW_ROWS * x.shape[-1]
    return is_small_step or torch.backends.cpu.get_cpu_capability() != "AVX2"


def unquantised(dtype: torch.dtype) -> torch.dtype:
    """int8 is only for products that pass no gradient. All around them runs in float32."""
    return torch.float32 if dtype == torch.int8 else dtype


class FrozenLinear:
    """A linear layer that passes gradients to its input alone.

    On a CPU its weight may be packed once into oneDNN's blocked layout, where torch would repack it on every call.
    Its output stays in `dtype`, so attention does too; the residual stream is float32. Each form of the weight is
    made on first use, so that a tower that is never run takes no further memory.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, scale: float = 1.0) -> None:
        self.source, self.scale = weight.detach(), scale  # [outputs, inputs]
        self.dtype, self.quantises = unquantised(dtype), dtype == torch.int8
        self.bias = None if bias is None else bias.detach().to(self.dtype)
        self.packs = weight.is_cpu and can_pack(self.dtype)

    def _scaled(self) -> Tensor:
        return (self.source if self.scale == 1 else self.source * self.scale).to(self.dtype)

    @cached_property
    def weight(self) -> Tensor:
        return self._scaled()

    @cached_property
    def packed(self) -> Tensor:
        return _packed(self._scaled())

    @cached_property
    def transposed(self) -> "FrozenLinear":
        return FrozenLinear(self.source.T, None, self.dtype, self.scale)

    @cached_property
    def in_int8(self) -> Int8Product:
        return Int8Product(self._scaled(), self.bias)

    def __deepcopy__(self, memo: dict) -> "FrozenLinear":
        """It never changes, so copies of a tower share it and its packed weights."""
        return self

    def __call__(self, x: Tensor, activation: str = "none") -> Tensor:
        x = x.to(self.dtype)
        if self.quantises and not x.requires_grad:
            return ACTIVATIONS[activation].in_place(self.in_int8(x))
        if self.packs and _packing_pays(x):
            return self.packed_product(x, activation)
        return ACTIVATIONS[activation].function(F.linear(x, self.weight, self.bias))

    def packed_product(self, x: Tensor, activation: str = "none") -> Tensor:
        if x.requires_grad:
            return ACTIVATIONS[activation].function(_PackedProduct.apply(x, self))
        return _onednn_product(x, self.packed, self.bias, activation)


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FrozenLinear) -> Tensor:
        ctx.layer = layer
        return layer.packed_product(x.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed.packed_product(gradient), None


def trained_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`. In float32 with AVX-512, torch's own product can take twice as long as oneDNN's."""
    has_avx512 = x.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if has_avx512 and x.dtype == torch.float32 and x.numel() and can_pack(x.dtype):
        return _UnpackedProduct.apply(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])
    return F.linear(x, weight, bias)


class _UnpackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn_product(x.detach(), weight.detach(), None if bias is None else bias.detach(), "none")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            trained_product(gradient, weight.T, None) if for_x else None,
            trained_product(gradient.T, x.T, None) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )
