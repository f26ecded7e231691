"""A linear layer in 8-bit integers on a CPU. Each token and each output has its own scale, so nothing is calibrated."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

TRAILER = 8  # bytes after each quantised token: its step and its least value, in float32


class Int8Product:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """`weight` is [outputs, inputs]."""
        outputs, inputs = weight.shape
        # A layer that narrows follows a GELU, where most of a token's values are zero and share one rounding error.
        # Weights that sum to zero cancel it, and what was taken from them multiplies the token's exact mean.
        total = weight.sum(dim=1) if inputs > outputs else None
        weight = weight.clone() if total is None else weight - total[:, None] / inputs
        largest = _largest(weight)
        if _adds_pairs_in_16_bits():  # where 255 * 128 is the most that fits
            largest = largest.maximum(_largest(weight[:, :-1:2] + weight[:, 1::2]))
        self.steps = largest.clamp(min=1e-12) / 127
        rounded = weight.div_(self.steps[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(F.pad(rounded.to(torch.int8), (0, TRAILER)), None)
        self.per_least = self.steps * rounded.sum(dim=1)
        self.per_mean = None if total is None else total - self.per_least
        self.bias = torch.zeros_like(self.steps) if bias is None else bias

    def __call__(self, x: Tensor) -> Tensor:
        """[..., inputs] -> [..., outputs], in float32. A token is taken as `least + step * bytes`."""
        tokens = x.reshape(-1, x.shape[-1]).contiguous()
        quantised = torch.ops.quantized.embedding_bag_byte_prepack(tokens)  # torch's one kernel that scales each row
        step, least = quantised[:, -TRAILER:].flatten().clone().view(torch.float32).view(-1, 2).split(1, dim=1)
        product = _product(quantised, self.packed, self.steps)
        torch.addcmul(self.bias, product, step, out=product).addcmul_(least, self.per_least)
        if self.per_mean is not None:
            product.addcmul_(tokens.mean(dim=1, keepdim=True), self.per_mean)
        return product.unflatten(0, x.shape[:-1])


def _largest(weight: Tensor) -> Tensor:
    """Each row's largest magnitude. `abs` would take new memory, which costs more than the arithmetic."""
    return weight.amax(dim=1).maximum(-weight.amin(dim=1))


def _product(quantised: Tensor, packed: Tensor, steps: Tensor) -> Tensor:
    zero_points = torch.zeros_like(steps, dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        quantised, 1.0, 0, packed, steps, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def _adds_pairs_in_16_bits() -> bool:
    """Whether neighbouring products are added so, as on a CPU without VNNI."""
    ones = torch.ones(64, 64, dtype=torch.uint8, device="cpu")
    packed = torch.ops.onednn.qlinear_prepack(127 * ones.to(torch.int8), None)
    return bool((_product(255 * ones, packed, ones[0].float()) != 64 * 255 * 127).any())


@cache
def cpu_has_int8() -> bool:
    """Whether this is an x86 CPU, and torch has the operators above, which are private, with the meaning we rely on."""
    x = torch.linspace(-1, 1, 64, dtype=torch.float32, device="cpu").expand(2, -1)  # large neighbours would overflow
    try:
        is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
        return is_x86 and Int8Product(x, None)(x).allclose(x @ x.T, rtol=0.01)
    except (AttributeError, RuntimeError, TypeError):
        return False
