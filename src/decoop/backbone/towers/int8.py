"""A linear layer in 8-bit integers on a CPU. Each token and each output has its own scale, so nothing is calibrated."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

TRAILER = 8  # bytes after each quantised token: its step and its least value, in float32


class Int8Product:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """`weight` is [outputs, inputs]."""
        # After a GELU, most of a token's values are zero and share one rounding error. Weights that sum to zero
        # cancel it, and what was taken from them multiplies the token's exact mean.
        total = weight.sum(dim=1)
        centred = weight - total[:, None] / weight.shape[1]
        # Without VNNI, a CPU adds two neighbouring products in 16 bits, where 255 * 128 is the most that fits.
        pairs = centred[:, :-1:2] + centred[:, 1::2]
        self.steps = torch.maximum(centred.abs().amax(dim=1), pairs.abs_().amax(dim=1)).clamp(min=1e-12) / 127
        rounded = centred.div_(self.steps[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(F.pad(rounded.to(torch.int8), (0, TRAILER)), None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.per_least = self.steps * rounded.sum(dim=1)
        self.per_mean = total - self.per_least
        self.bias = torch.zeros_like(total) if bias is None else bias

    def __call__(self, x: Tensor) -> Tensor:
        """[..., inputs] -> [..., outputs], in float32. A token is taken as `least + step * bytes`."""
        tokens = x.reshape(-1, x.shape[-1]).contiguous()
        quantised = torch.ops.quantized.embedding_bag_byte_prepack(tokens)  # torch's one kernel that scales each row
        step, least = quantised[:, -TRAILER:].flatten().clone().view(torch.float32).view(-1, 2).split(1, dim=1)
        product = torch.ops.onednn.qlinear_pointwise(
            quantised, 1.0, 0, self.packed, self.steps, self.zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(self.bias, product, step, out=product)
        product.addcmul_(least, self.per_least).addcmul_(tokens.mean(dim=1, keepdim=True), self.per_mean)
        return product.unflatten(0, x.shape[:-1])


@cache
def cpu_has_int8() -> bool:
    """Whether this is an x86 CPU, and torch has the operators above, which are private, with the meaning we rely on."""
    x = torch.linspace(-1, 1, 64, dtype=torch.float32, device="cpu").expand(2, -1)  # large neighbours would overflow
    try:
        is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
        return is_x86 and Int8Product(x, None)(x).allclose(x @ x.T, rtol=0.01)
    except (AttributeError, RuntimeError, TypeError):
        return False
