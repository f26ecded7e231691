"""Frozen transformer layers, rebuilt from open_clip's for speed. Both towers use them."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from decoop.backbone.towers.linear import FrozenLinear

QUICK_GELU_SLOPE = 1.702
# On CUDA, fused attention sums a gradient over blocks of 64 keys or more, in any order. Two give one result either way.
REPEATABLE_KEYS = 128


def _repeatable_attention(device: torch.device, keys_with_gradient: int = 0) -> contextlib.AbstractContextManager:
    """Without cuDNN's, which takes seconds to compile, and for a single query differs from run to run."""
    fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    backends = [SDPBackend.MATH] + (fused if keys_with_gradient <= REPEATABLE_KEYS else [])
    return sdpa_kernel(backends) if device.type == "cuda" else contextlib.nullcontext()


@contextlib.contextmanager
def autocast(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Half precision for a tower that runs on open_clip's own layers."""
    precision = contextlib.nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
    with precision, _repeatable_attention(device):
        yield


class Block:
    """A pre-norm transformer block whose caller decides which tokens attend to which."""

    def __init__(
        self,
        heads: int,
        norms: tuple[nn.Module, nn.Module],
        linears: Sequence[tuple[Tensor, Tensor]],
        activation: nn.Module,
        dtype: torch.dtype,
    ) -> None:
        """`linears` are the weight and bias of the two layers of attention, and then of the MLP's two."""
        self.heads, (self.attention_norm, self.mlp_norm) = heads, norms
        qkv, merge, (expand_weight, expand_bias), contract = linears
        self.qkv, self.merge = FrozenLinear(*qkv, dtype), FrozenLinear(*merge, dtype)
        is_tanh = type(activation).__name__ == "GELUTanh" or getattr(activation, "approximate", "") == "tanh"
        gelu = "gelu_tanh" if is_tanh else "gelu"
        # QuickGELU(x) = SiLU(1.702 x) / 1.702: with the constant in the weights, three kernels become one.
        self.activation, slope = ("silu", QUICK_GELU_SLOPE) if type(activation) is QuickGELU else (gelu, 1.0)
        self.expand = FrozenLinear(expand_weight, expand_bias * slope, dtype, slope)
        self.contract = FrozenLinear(*contract, dtype, 1 / slope)

    @classmethod
    def of_open_clip(cls, source: ResidualAttentionBlock, dtype: torch.dtype) -> "Block":
        attention, mlp = source.attn, source.mlp
        linears = [(attention.in_proj_weight, attention.in_proj_bias)]
        linears += [(layer.weight, layer.bias) for layer in (attention.out_proj, mlp.c_fc, mlp.c_proj)]
        return cls(attention.num_heads, (source.ln_1, source.ln_2), linears, mlp.gelu, dtype)

    @classmethod
    def of_timm(cls, source: Any, dtype: torch.dtype) -> "Block":
        attention, mlp = source.attn, source.mlp
        linears = [(layer.weight, layer.bias) for layer in (attention.qkv, attention.proj, mlp.fc1, mlp.fc2)]
        return cls(attention.num_heads, (source.norm1, source.norm2), linears, mlp.act, dtype)

    def project(self, x: Tensor) -> Tensor:
        """[..., width] -> queries, keys and values, [..., 3 * width]."""
        return self.qkv(self.attention_norm(x))

    def attend(self, qkv: Tensor, mask: Tensor | None = None, queries: int | None = None) -> Tensor:
        """[batch, length, 3 * width] -> [batch, the first `queries` tokens, width]."""
        query, key, value = (x.transpose(1, 2) for x in qkv.unflatten(-1, (3, self.heads, -1)).unbind(2))
        with _repeatable_attention(qkv.device, qkv.shape[1] if qkv.requires_grad else 0):
            mixed = F.scaled_dot_product_attention(query[:, :, :queries], key, value, attn_mask=mask)
        return mixed.transpose(1, 2).flatten(2)

    def finish(self, x: Tensor, mixed: Tensor) -> Tensor:
        """The two residual updates, which treat each token alone."""
        x = x + self.merge(mixed)
        return x + self.contract(self.expand(self.mlp_norm(x), self.activation))


def has_standard_blocks(transformer: nn.Module) -> bool:
    """Whether `Block` computes the same function as each of this transformer's blocks."""
    blocks = getattr(transformer, "resblocks", None)
    return blocks is not None and all(
        type(block) is ResidualAttentionBlock
        and isinstance(block.ls_1, nn.Identity)
        and type(block.mlp.gelu) in (QuickGELU, nn.GELU)
        for block in blocks
    )
