"""CLIP's text tower on packed prefix trees, with learned vectors in place of some tokens."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch
import torch.nn.functional as F
from open_clip import CLIP, SimpleTokenizer
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from decoop.backbone.towers.layers import Block, first_changed, has_standard_blocks
from decoop.backbone.towers.packing import Packing, Padded, TokenIds, Tree, pack
from decoop.backbone.towers.parts import Parts
from decoop.backbone.towers.tuning import Tokens
from decoop.errors import DecoopError

# Rows in one pass: few enough to stay in a CPU's cache, or enough to fill a GPU.
CPU_ROWS, GPU_ROWS = 768, 16_384
# Rows whose activations are kept for the backward pass, about 0.4 MB each at ViT-B. The rest are
# recomputed, so memory stops growing with the number of classes.
CPU_KEPT_ROWS, GPU_KEPT_ROWS = 3_000, 32_768


def why_not_packable(model: Any, tokenizer: Any) -> str | None:
    """Why `TextTower` cannot stand in for this model's text tower, if it cannot."""
    if type(model) is not CLIP or type(tokenizer) is not SimpleTokenizer:
        return "it does not have CLIP's own text transformer and tokenizer"
    if model.attn_mask is None or model.text_pool_type != "argmax":
        return "its text tower is not causal, or is not read at the end token"
    if not has_standard_blocks(model.transformer) or not isinstance(model.text_projection, Tensor):
        return "its text tower's layers differ from CLIP's"
    return None


# Encodes the same texts at each call, with a tuning as it is then: [texts, dim], not yet of unit length.
TextEncoder = Callable[[], Tensor]


class TextTower:
    def __init__(self, model: CLIP, tokenizer: SimpleTokenizer, parts: Parts) -> None:
        self._model = model = parts.with_own_weights(model)
        self.tokenizer, self.dtype, self.hooks = tokenizer, parts.dtype, parts.hooks
        self.blocks = [Block.of_open_clip(*each, parts) for each in enumerate(model.transformer.resblocks)]
        self.width: int = model.token_embedding.embedding_dim
        self.device: torch.device = model.positional_embedding.device
        on_cpu = self.device.type == "cpu"
        self.rows_per_pass, self.kept_rows = (CPU_ROWS, CPU_KEPT_ROWS) if on_cpu else (GPU_ROWS, GPU_KEPT_ROWS)
        has_own_inputs = parts.is_own(model.token_embedding.weight, model.positional_embedding)
        self.first_changed = 0 if has_own_inputs else first_changed(self.blocks, parts)
        with torch.no_grad():
            tokens = list(self.hooks.tokens(len(self.blocks)).values())
        # Inserted tokens have their rows from the first block on. No other token sees them before their turn.
        self.inserted = tokens[0].values.shape[-2] if tokens and tokens[0].insert else 0
        self.overwritten = tokens[0].values.shape[-2] if tokens and not self.inserted else 0
        self.has_tokens_by_name = any(own.values.ndim == 3 for own in tokens)

    def tokenize(self, text: str) -> TokenIds:
        return tuple(self.tokenizer.encode(text))

    def embed(self, text: str) -> Tensor:
        """[tokens, width], the word vectors of `text`."""
        return self._model.token_embedding.weight[list(self.tokenize(text))].clone()

    def word_vectors(self) -> Tensor:
        """[vocabulary, width], on the CPU."""
        return self._model.token_embedding.weight.to("cpu", copy=True)

    def pack(self, bodies: Sequence[TokenIds], names: Sequence[str]) -> Packing:
        sequences = self._sequences(bodies, names)
        return pack(sequences, rows_per_tree=self.rows_per_pass, device=self.device, apart=self.has_tokens_by_name)

    def pad(self, bodies: Sequence[TokenIds], names: Sequence[str], slots: int) -> Padded:
        return Padded(self._sequences(bodies, names), slots, self.device)

    def _sequences(self, bodies: Sequence[TokenIds], names: Sequence[str]) -> list[TokenIds]:
        """Adds the start and end tokens. `names` are the classes, to blame for a prompt that does not fit."""
        start, end, limit = (self.tokenizer.sot_token_id, self.tokenizer.eot_token_id, self._model.context_length)
        for body, name in zip(bodies, names, strict=True):
            check_length(name, len(body) + 2, limit)
            if len(body) <= self.overwritten > 0:
                raise DecoopError(f"{self.overwritten} tokens would overwrite the whole prompt of {name!r}.")
        return [(start, *[start] * self.inserted, *body, end) for body in bodies]

    def encoder(self, texts: Sequence[str]) -> TextEncoder:
        """A text that is too long loses its end. The blocks below the first changed one are run just once."""
        room = self._model.context_length - 2  # beside the start and end tokens
        packing = self.pack([self.tokenize(text)[:room] for text in texts], texts)
        slots, below = torch.zeros(1, 1, self.width, device=self.device), self.blocks[: self.first_changed or 0]
        with torch.no_grad():
            states = [self._run(below, tree, self._inputs(tree, slots), {}) for tree in packing.trees if below]
        return lambda: self._encode_all(packing, slots, states, normalize=False)[0]

    def __call__(self, packing: Packing, slots: Tensor) -> Tensor:
        """Unit features [batch, sequences, dim], one set for each row of `slots` [batch, slots, width]."""
        return self._encode_all(packing, slots, [], normalize=True)

    def _encode_all(self, packing: Packing, slots: Tensor, states: Sequence[Tensor], normalize: bool) -> Tensor:
        """`states` are each tree's before the first changed block, if they are known."""
        tokens, is_tuned = self.hooks.tokens(len(self.blocks)), self.first_changed is not None
        if any(own.values.ndim == 3 and len(own.values) != len(packing.order) for own in tokens.values()):
            raise DecoopError(f"The tuning's tokens are not those of the {len(packing.order)} names that are encoded.")
        # A tuning may draw random numbers. To draw them again, torch reads a state, which a recording forbids.
        is_recording = is_tuned and slots.is_cuda and torch.cuda.is_current_stream_capturing()
        may_recompute = torch.is_grad_enabled() and (slots.requires_grad or is_tuned) and not is_recording
        features, rows_so_far = [], 0
        for group in slots.split(max(1, self.rows_per_pass // packing.rows)):
            parts = []
            for tree, state in zip_longest(packing.trees, states):
                rows_so_far += len(group) * len(tree.tokens)
                inputs = tree, group, state, tokens, normalize
                if may_recompute and rows_so_far > self.kept_rows:
                    parts.append(checkpoint(self._encode, *inputs, use_reentrant=False, preserve_rng_state=is_tuned))
                else:
                    parts.append(self._encode(*inputs))
            features.append(torch.cat(parts, dim=1))
        return torch.cat(features).index_select(1, packing.order)

    def _encode(
        self, tree: Tree, slots: Tensor, state: Tensor | None, tokens: dict[int, Tokens], normalize: bool
    ) -> Tensor:
        if state is None:
            x = self._run(self.blocks, tree, self._inputs(tree, slots), tokens)
        else:
            x = self._run(self.blocks[self.first_changed :], tree, state, tokens)
        features = self._model.ln_final(x) @ self._model.text_projection
        return F.normalize(features, dim=-1) if normalize else features

    def _inputs(self, tree: Tree, slots: Tensor) -> Tensor:
        """[batch, rows, width]"""
        model, batch = self._model, len(slots)
        words = model.token_embedding(tree.tokens.clamp(min=0))  # [rows, width]
        slot_of_row = _for_each_copy((~tree.tokens).clamp(min=0), slots.shape[1], batch)
        learned = _repeated_rows(slots.flatten(0, 1), slot_of_row).unflatten(0, (batch, -1))
        positions = (tree.positions - self.inserted).clamp(min=0)
        return torch.where(tree.tokens[:, None] < 0, learned, words) + model.positional_embedding[positions]

    def _run(self, blocks: Sequence[Block], tree: Tree, x: Tensor, tokens: dict[int, Tokens]) -> Tensor:
        """[batch, rows, width] -> the same, or just the end tokens' rows after the last block."""
        batch, rows, _ = x.shape
        bins, ends = _for_each_copy(tree.bins, rows, batch), _for_each_copy(tree.ends, rows, batch)
        homes = _for_each_copy(tree.homes, tree.bins.numel(), batch)
        mask = early_mask = tree.mask.to(self.dtype).repeat(batch, 1, 1, 1)
        if self.inserted:
            is_absent = ((tree.positions > 0) & (tree.positions <= self.inserted))[tree.bins]  # [bins, length]
            early_mask = mask.masked_fill(is_absent.repeat(batch, 1)[:, None, None], -torch.inf)
        is_binned = tree.bins.numel() > rows  # otherwise the bins are the rows as they stand
        x, first = x.flatten(0, 1), min(tokens, default=len(self.blocks))
        for block in blocks:
            if own := tokens.get(block.number):
                keep = 0 if self.inserted and block.number == first else own.keep
                x = _overwritten(x.unflatten(0, (batch, rows)), tree, own.values, keep).flatten(0, 1)
            qkv = _repeated_rows(block.project(x), bins) if is_binned else block.project(x)
            mixed = block.attend(qkv.unflatten(0, (len(mask), -1)), early_mask if block.number < first else mask)
            mixed = mixed.flatten(0, 1)
            if block is self.blocks[-1]:  # only the end tokens are read
                x, mixed = x.index_select(0, ends), mixed.index_select(0, homes[ends])
            elif is_binned:
                mixed = mixed.index_select(0, homes)
            x = block.finish(x, mixed)
        return x.unflatten(0, (batch, -1))


def _overwritten(x: Tensor, tree: Tree, values: Tensor, keep: float) -> Tensor:
    """`x` [batch, rows, width] with `values` in the rows that follow the start token."""
    count = values.shape[-2]
    places = (tree.positions - 1).clamp(0, count - 1) + (count * tree.owners if values.ndim == 3 else 0)
    fresh, is_replaced = _repeated_rows(values.flatten(0, -2), places), (tree.positions > 0) & (tree.positions <= count)
    return torch.where(is_replaced[:, None], fresh + keep * x if keep else fresh, x)


def _for_each_copy(index: Tensor, stride: int, copies: int) -> Tensor:
    return (index.flatten() + stride * torch.arange(copies, device=index.device)[:, None]).flatten()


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
