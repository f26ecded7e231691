"""SigLIP's text tower on frozen layers. Every token sees every other, the padding too, so no prefix is shared."""

from typing import Any

import torch
import torch.nn.functional as F
from open_clip.transformer import TextTransformer
from torch import Tensor, nn

from decoop.backbone.towers.layers import Block, has_standard_blocks
from decoop.backbone.towers.text import CPU_ROWS, GPU_ROWS


def has_siglip_text(model: Any) -> bool:
    text: Any = getattr(model, "text", None)
    return (
        type(text) is TextTransformer
        and (text.attn_mask, text.cls_emb, text.use_pad_mask, text.pool_type) == (None, None, False, "last")
        and isinstance(text.text_projection, nn.Linear)
        and has_standard_blocks(text.transformer)
    )


class SigLipText:
    def __init__(self, text: TextTransformer, dtype: torch.dtype) -> None:
        self.text, self.blocks = text, [Block.of_open_clip(block, dtype) for block in text.transformer.resblocks]

    def __call__(self, tokens: Tensor) -> Tensor:
        """[texts, context length] -> unit features [texts, dim]."""
        batch_size = max(1, (CPU_ROWS if tokens.is_cpu else GPU_ROWS) // tokens.shape[1])
        return torch.cat([self._encode(batch) for batch in tokens.split(batch_size)])

    def _encode(self, tokens: Tensor) -> Tensor:
        text = self.text
        # Only the last token is read. Attention ignores order, so it can stand first, where `queries` takes it.
        x = (text.token_embedding(tokens) + text.positional_embedding).roll(1, dims=1)
        for block in self.blocks:
            kept = 1 if block is self.blocks[-1] else None
            x = block.finish(x[:, :kept], block.attend(block.project(x), queries=kept))
        return F.normalize(text.text_projection(text.ln_final(x[:, 0])), dim=-1)
