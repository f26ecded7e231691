"""The text towers that cannot be packed: SigLIP's, on our blocks, and any other, on open_clip's own layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from open_clip.transformer import TextTransformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from decoop.backbone.towers.layers import Block, autocast, has_standard_blocks
from decoop.backbone.towers.parts import Parts
from decoop.backbone.towers.text import CPU_ROWS, GPU_ROWS, TextEncoder
from decoop.errors import DecoopError


def has_siglip_text(model: Any) -> bool:
    text: Any = getattr(model, "text", None)
    return (
        type(text) is TextTransformer
        and (text.attn_mask, text.cls_emb, text.use_pad_mask, text.pool_type) == (None, None, False, "last")
        and isinstance(text.text_projection, nn.Linear)
        and has_standard_blocks(text.transformer)
    )


class SigLipText:
    """Every token sees every other, the padding too, so no prefix is shared."""

    def __init__(self, model: Any, tokenizer: Any, parts: Parts) -> None:
        self._text, self.tokenizer = parts.with_own_weights(model.text), tokenizer
        self.blocks = [Block.of_open_clip(*each, parts) for each in enumerate(self._text.transformer.resblocks)]
        if parts.hooks.tokens(len(self.blocks)):
            raise DecoopError("SigLIP's text tower takes no tokens. Use one of OpenAI's backbones, such as ViT-B/16.")

    def encoder(self, texts: Sequence[str]) -> TextEncoder:
        tokens = self.tokenizer(list(texts)).to(self._text.positional_embedding.device)
        return _in_batches(self._encode, tokens)

    def _encode(self, tokens: Tensor) -> Tensor:
        text = self._text
        # Only the last token is read. Attention ignores order, so it can stand first, where `queries` takes it.
        x = (text.token_embedding(tokens) + text.positional_embedding).roll(1, dims=1)
        for block in self.blocks:
            kept = 1 if block is self.blocks[-1] else None
            x = block.finish(x[:, :kept], block.attend(block.project(x), queries=kept))
        return text.text_projection(text.ln_final(x[:, 0]))


class OpenClipText:
    def __init__(self, model: Any, tokenizer: Any, parts: Parts) -> None:
        self._model, self.tokenizer, self.dtype = parts.with_own_weights(model), tokenizer, parts.dtype
        self.blocks: list[Block] = []

    def encoder(self, texts: Sequence[str]) -> TextEncoder:
        return _in_batches(self._encode, self.tokenizer(list(texts)).to(self._model.logit_scale.device))

    def _encode(self, tokens: Tensor) -> Tensor:
        with autocast(tokens.device, self.dtype):
            return self._model.encode_text(tokens).float()


def _in_batches(encode: Callable[[Tensor], Tensor], tokens: Tensor) -> TextEncoder:
    """Only the first batch keeps its activations for a gradient, so memory does not grow with the texts."""
    first, *rest = tokens.split(max(1, (CPU_ROWS if tokens.is_cpu else GPU_ROWS) // tokens.shape[1]))

    def encode_all() -> Tensor:
        is_recording = tokens.is_cuda and torch.cuda.is_current_stream_capturing()
        again = partial(checkpoint, encode, use_reentrant=False)
        return torch.cat([encode(first), *map(again if torch.is_grad_enabled() and not is_recording else encode, rest)])

    return encode_all
