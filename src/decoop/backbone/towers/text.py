"""CLIP's text tower on packed prefix trees, with learned vectors in place of some tokens."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from open_clip import CLIP, SimpleTokenizer
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from decoop.backbone.towers.layers import Block, has_standard_blocks
from decoop.backbone.towers.packing import Packing, Padded, Tokens, Tree, pack
from decoop.errors import DecoopError

# Rows in one pass: few enough to stay in a CPU's cache, or enough to fill a GPU.
CPU_ROWS, GPU_ROWS = 768, 16_384
# Rows whose activations are kept for the backward pass, about 0.4 MB each at ViT-B. The rest are
# recomputed, so memory stops growing with the number of classes.
CPU_KEPT_ROWS, GPU_KEPT_ROWS = 3_000, 32_768


def obstacle(model: Any, tokenizer: Any) -> str | None:
    """Why `TextTower` cannot stand in for this model's text tower, if it cannot."""
    if type(model) is not CLIP or type(tokenizer) is not SimpleTokenizer:
        return "it does not have CLIP's own text transformer and tokenizer"
    if model.attn_mask is None or model.text_pool_type != "argmax":
        return "its text tower is not causal, or is not read at the end token"
    if not has_standard_blocks(model.transformer) or not isinstance(model.text_projection, Tensor):
        return "its text tower's layers differ from CLIP's"
    return None


class TextTower:
    def __init__(self, model: CLIP, tokenizer: SimpleTokenizer, dtype: torch.dtype) -> None:
        self.model, self.tokenizer, self.dtype = model, tokenizer, dtype
        self.blocks = [Block.of_open_clip(block, dtype) for block in model.transformer.resblocks]
        self.width: int = model.token_embedding.embedding_dim
        self.device: torch.device = model.positional_embedding.device
        on_cpu = self.device.type == "cpu"
        self.rows_per_pass, self.kept_rows = (CPU_ROWS, CPU_KEPT_ROWS) if on_cpu else (GPU_ROWS, GPU_KEPT_ROWS)

    def tokenize(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text))

    def embed(self, text: str) -> Tensor:
        """[tokens, width], the word vectors of `text`."""
        return self.model.token_embedding.weight[list(self.tokenize(text))].clone()

    def pack(self, bodies: Sequence[Tokens], names: Sequence[str]) -> Packing:
        return pack(self._sequences(bodies, names), rows_per_tree=self.rows_per_pass, device=self.device)

    def pad(self, bodies: Sequence[Tokens], names: Sequence[str], slots: int) -> Padded:
        return Padded(self._sequences(bodies, names), slots, self.device)

    def _sequences(self, bodies: Sequence[Tokens], names: Sequence[str]) -> list[Tokens]:
        """Adds the start and end tokens. `names` are the classes, to blame for a prompt that is too long."""
        start, end, limit = (self.tokenizer.sot_token_id, self.tokenizer.eot_token_id, self.model.context_length)
        for body, name in zip(bodies, names, strict=True):
            check_length(name, len(body) + 2, limit)
        return [(start, *body, end) for body in bodies]

    def __call__(self, packing: Packing, slots: Tensor | None = None) -> Tensor:
        """Unit features [batch, sequences, dim], one set for each row of `slots` [batch, slots, width]."""
        if slots is None:
            slots = torch.zeros(1, 1, self.width, device=self.device)
        features, rows_so_far = [], 0
        for group in slots.split(max(1, self.rows_per_pass // packing.rows)):
            parts = []
            for tree in packing.trees:
                rows_so_far += len(group) * len(tree.tokens)
                if group.requires_grad and rows_so_far > self.kept_rows:
                    parts.append(checkpoint(self._encode, tree, group, use_reentrant=False, preserve_rng_state=False))
                else:
                    parts.append(self._encode(tree, group))
            features.append(torch.cat(parts, dim=1))
        return torch.cat(features).index_select(1, packing.order)

    def _encode(self, tree: Tree, slots: Tensor) -> Tensor:
        model, batch, rows = self.model, len(slots), len(tree.tokens)

        def for_each_copy(index: Tensor, stride: int) -> Tensor:
            return (index.flatten() + stride * torch.arange(batch, device=self.device)[:, None]).flatten()

        words = model.token_embedding(tree.tokens.clamp(min=0))  # [rows, width]
        slot_of_row = for_each_copy((~tree.tokens).clamp(min=0), slots.shape[1])
        learned = _repeated_rows(slots.flatten(0, 1), slot_of_row).unflatten(0, (batch, rows))
        x = torch.where(tree.tokens[:, None] < 0, learned, words) + model.positional_embedding[tree.positions]
        x = x.flatten(0, 1)  # [batch * rows, width]
        bins, ends = for_each_copy(tree.bins, rows), for_each_copy(tree.ends, rows)
        homes, mask = for_each_copy(tree.homes, tree.bins.numel()), tree.mask.to(self.dtype).repeat(batch, 1, 1, 1)
        is_binned = tree.bins.numel() > rows  # otherwise the bins are the rows as they stand
        for block in self.blocks:
            qkv = _repeated_rows(block.project(x), bins) if is_binned else block.project(x)
            mixed = block.attend(qkv.unflatten(0, (len(mask), -1)), mask).flatten(0, 1)
            if block is self.blocks[-1]:  # only the end tokens are read
                x, mixed = x.index_select(0, ends), mixed.index_select(0, homes[ends])
            elif is_binned:
                mixed = mixed.index_select(0, homes)
            x = block.finish(x, mixed)
        return F.normalize(model.ln_final(x) @ model.text_projection, dim=-1).unflatten(0, (batch, -1))


def _repeated_rows(x: Tensor, index: Tensor) -> Tensor:
    """On a GPU, `index_select` would sum the gradients of a repeated row in a different order each time."""
    return F.embedding(index, x) if x.is_cuda else x.index_select(0, index)


def check_length(name: str, tokens: int, limit: int) -> None:
    """open_clip's tokenizers cut long text silently, which would make different classes alike."""
    if tokens > limit:
        raise DecoopError(
            f"The prompt for class {name[:200]!r} takes {tokens} tokens, and the backbone's limit is {limit}. "
            "Shorten the name, the template or the context."
        )
