"""The transformer block, rebuilt from open_clip's for speed and for tunings. Both towers use it."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from decoop.backbone.towers.linear import ACTIVATIONS, cpu_has_bf16
from decoop.backbone.towers.parts import Parts
from decoop.backbone.towers.tuning import Layer

QUICK_GELU_SLOPE = 1.702
# On CUDA, fused attention sums a gradient over blocks of 64 keys or more, in any order. Two give one result either way.
REPEATABLE_KEYS = 128


def _repeatable_attention(device: torch.device) -> contextlib.AbstractContextManager:
    """Without cuDNN's, which takes seconds to compile, and for a single query differs from run to run."""
    backends = [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    return sdpa_kernel(backends) if device.type == "cuda" else contextlib.nullcontext()


def _is_unfused(qkv: Tensor) -> bool:
    """On a CPU, the fused kernel for bf16 takes twice as long as plain products, and three times with a gradient."""
    if qkv.is_cpu:
        return qkv.dtype == torch.bfloat16
    return qkv.is_cuda and qkv.requires_grad and qkv.shape[1] > REPEATABLE_KEYS


def _plain_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """torch's own unfused attention would leave half precision, and take several times as long."""
    scores = _plus((query * query.shape[-1] ** -0.5) @ key.contiguous().mT, mask)
    if scores.is_cpu and cpu_has_bf16() and not scores.requires_grad:  # oneDNN's softmax takes half as long
        return scores.to_mkldnn().softmax(dim=-1).to_dense() @ value
    return scores.softmax(dim=-1) @ value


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
        number: int,
        heads: int,
        norms: tuple[nn.Module, nn.Module],
        linears: Sequence[tuple[Tensor, Tensor]],
        activation: nn.Module,
        parts: Parts,
    ) -> None:
        """`linears` are the weight and bias of the two layers of attention, and then of the MLP's two."""
        self.number, self.heads, self.hooks = number, heads, parts.hooks
        self.attention_norm, self.mlp_norm = norms
        self.weights = [*norms[0].parameters(), *norms[1].parameters(), *itertools.chain(*linears)]
        is_tanh = type(activation).__name__ == "GELUTanh" or getattr(activation, "approximate", "") == "tanh"
        gelu = "gelu_tanh" if is_tanh else "gelu"
        # QuickGELU(x) = SiLU(1.702 x) / 1.702: with the constant in the weights, three kernels become one.
        self.activation, self.slope = ("silu", QUICK_GELU_SLOPE) if type(activation) is QuickGELU else (gelu, 1.0)
        qkv, merge, expand, contract = linears
        self.qkv, self.merge = parts.linear(*qkv), parts.linear(*merge)
        self.expand = parts.linear(*expand, scale=self.slope, bias_scale=self.slope)
        self.contract = parts.linear(*contract, scale=1 / self.slope)
        self.hidden_width, self.width = expand[0].shape
        self.attention_dtype = parts.attention_dtype

    @classmethod
    def of_open_clip(cls, number: int, source: ResidualAttentionBlock, parts: Parts) -> "Block":
        attention, mlp = source.attn, source.mlp
        linears = [(attention.in_proj_weight, attention.in_proj_bias)]
        linears += [(layer.weight, layer.bias) for layer in (attention.out_proj, mlp.c_fc, mlp.c_proj)]
        return cls(number, attention.num_heads, (source.ln_1, source.ln_2), linears, mlp.gelu, parts)

    @classmethod
    def of_timm(cls, number: int, source: Any, parts: Parts) -> "Block":
        attention, mlp = source.attn, source.mlp
        linears = [(layer.weight, layer.bias) for layer in (attention.qkv, attention.proj, mlp.fc1, mlp.fc2)]
        return cls(number, attention.num_heads, (source.norm1, source.norm2), linears, mlp.act, parts)

    def project(self, x: Tensor) -> Tensor:
        """[..., width] -> queries, keys and values, [..., 3 * width]."""
        normed = self.attention_norm(x)
        return _plus(self.qkv(normed), self._term("qkv", normed))

    def attend(self, qkv: Tensor, mask: Tensor | None = None, queries: int | None = None) -> Tensor:
        """[batch, length, 3 * width] -> [batch, the first `queries` tokens, width]."""
        qkv = qkv.to(self.attention_dtype)
        query, key, value = (x.transpose(1, 2) for x in qkv.unflatten(-1, (3, self.heads, -1)).unbind(2))
        query = query[:, :, :queries]
        if _is_unfused(qkv):
            mixed = _plain_attention(query, key, value, mask)
        else:
            with _repeatable_attention(qkv.device):
                mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        return mixed.transpose(1, 2).flatten(2)

    def finish(self, x: Tensor, mixed: Tensor) -> Tensor:
        """The two residual updates, which treat each token alone."""
        branch = self.hooks.branch(self.number, x, self.attention_norm(x)) if self.hooks.branches else None
        x = _plus(x + self.merge(mixed), self._term("merge", mixed))
        normed = self.mlp_norm(x)
        if (term := self._term("expand", normed)) is None:
            hidden = self.expand(normed, self.activation)
        else:
            hidden = ACTIVATIONS[self.activation].function(_plus(self.expand(normed), self.slope * term))
        x = _plus(x + self.contract(hidden), self._term("contract", hidden))
        return _plus(x, branch)

    @torch.no_grad()
    def is_hooked(self) -> bool:
        """Whether a tuning adds a branch or a term here, which it shows on a token of zeros."""
        x, hidden = (self.weights[0].new_zeros(1, width) for width in (self.width, self.hidden_width))
        terms = [self._term("qkv", x), self._term("merge", x), self._term("expand", x), self._term("contract", hidden)]
        return any(term is not None for term in (*terms, self.hooks.branch(self.number, x, x)))

    def _term(self, layer: Layer, x: Tensor) -> Tensor | None:
        """A tuning works in float32, and on the values that the layer has in open_clip."""
        if not self.hooks.terms:
            return None
        return self.hooks.term(self.number, layer, x.float() / self.slope if layer == "contract" else x.float())


def _plus(x: Tensor, term: Tensor | None) -> Tensor:
    return x if term is None else x + term.to(x.dtype)


def first_changed(blocks: Sequence[Block], parts: Parts) -> int | None:
    """The first block at which the tunings make a difference, if they make any there."""
    with torch.no_grad():
        tokens = parts.hooks.tokens(len(blocks))
    changed = (block for block in blocks if block.number in tokens or parts.is_own(*block.weights) or block.is_hooked())
    return next((block.number for block in changed), None)


def has_standard_blocks(transformer: nn.Module) -> bool:
    """Whether `Block` computes the same function as each of this transformer's blocks."""
    blocks = getattr(transformer, "resblocks", None)
    return blocks is not None and all(
        type(block) is ResidualAttentionBlock
        and isinstance(block.ls_1, nn.Identity)
        and type(block.mlp.gelu) in (QuickGELU, nn.GELU)
        for block in blocks
    )
