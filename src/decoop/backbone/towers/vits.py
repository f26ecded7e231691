"""Vision transformers rebuilt on frozen layers: open_clip's own, and timm's as SigLIP uses it."""

from typing import Any

import torch
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn

from decoop.backbone.towers.layers import Block, has_standard_blocks
from decoop.backbone.towers.merging import EXACT_DEPTH, FEWEST_PATCHES, merge
from decoop.backbone.towers.parts import Parts
from decoop.backbone.towers.tuning import Tokens, Top


class _PatchEmbedding:
    def __init__(self, convolution: nn.Conv2d, parts: Parts) -> None:
        self.patch_size, self.linear = convolution.kernel_size, parts.linear(convolution.weight, convolution.bias)

    def __call__(self, pixels: Tensor) -> Tensor:
        """[batch, height, width, 3] -> [batch, patches, width of the tower]."""
        height, width = self.patch_size
        patches = pixels.unfold(1, height, height).unfold(2, width, width)  # [batch, y, x, 3, height, width]
        return self.linear(patches.permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(1, 2))


def _through(
    blocks: list[Block], x: Tensor, tokens: dict[int, Tokens], read: int | None, merges: bool
) -> tuple[Tensor, Tensor]:
    """The last states of the added tokens and of the others, of which only the first `read` are finished.

    Attention ignores order, so the added tokens stand in front.
    """
    added, merged = 0, None
    for block in blocks:
        if own := tokens.get(block.number):
            values = own.values.expand(len(x), -1, -1)
            values = values + own.keep * x[:, :added] if own.keep and added else values
            x, added = torch.cat([values, x[:, added:]], dim=1), values.shape[1]
        if merges and block.number == round(EXACT_DEPTH * len(blocks)) and not x.requires_grad:
            merged = merge(x, block.attention_norm(x).to(block.attention_dtype))
            x = merged.tokens
        kept = added + read if read and block is blocks[-1] else None
        x = block.finish(x[:, :kept], block.attend(block.project(x), merged.mask if merged else None, kept))
    return x[:, :added], merged.spread(x) if merged and not read else x[:, added:]


def _merges(parts: Parts, tokens: int) -> bool:
    """Only int8 trades exactness for speed. A method's hooks get the tokens that they were trained on."""
    return parts.precision == torch.int8 and tokens >= FEWEST_PATCHES and not parts.hooks.are_any


class ClipViT:
    def __init__(self, visual: VisionTransformer, parts: Parts) -> None:
        self.visual, self.hooks, self.tokens = visual, parts.hooks, len(visual.positional_embedding)
        self.merges = _merges(parts, self.tokens)
        self.embed = _PatchEmbedding(visual.conv1, parts)
        self.blocks = [Block.of_open_clip(*each, parts) for each in enumerate(visual.transformer.resblocks)]

    def __call__(self, pixels: Tensor) -> Tensor:
        visual, x, tokens = self.visual, self.embed(pixels), self.hooks.tokens(len(self.blocks))
        x = torch.cat([visual.class_embedding.expand(len(x), 1, -1), x], dim=1)
        if 0 in tokens:  # they are inputs as the patches are
            tokens[0] = Tokens(visual.ln_pre(tokens[0].values))
        added, x = _through(self.blocks, visual.ln_pre(x + visual.positional_embedding), tokens, 1, self.merges)
        feature = visual.ln_post(x[:, 0]) @ visual.proj
        if not self.hooks.readers:
            return feature
        added = visual.ln_post(added)
        return self.hooks.readers[-1](Top(feature, added, added.mean(dim=1) @ visual.proj))


class SigLipViT:
    """It has no class token. One learned query attends to the patches at the end."""

    def __init__(self, trunk: Any, parts: Parts) -> None:
        self.trunk, self.hooks, self.tokens = trunk, parts.hooks, trunk.pos_embed.shape[1]
        self.merges = _merges(parts, self.tokens)
        self.embed = _PatchEmbedding(trunk.patch_embed.proj, parts)
        self.blocks = [Block.of_timm(*each, parts) for each in enumerate(trunk.blocks)]

    def __call__(self, pixels: Tensor) -> Tensor:
        x = self.embed(pixels) + self.trunk.pos_embed
        added, x = _through(self.blocks, x, self.hooks.tokens(len(self.blocks)), None, self.merges)
        feature = self._pool(self.trunk.norm(x))
        if not self.hooks.readers:
            return feature
        added = self.trunk.norm(added)
        return self.hooks.readers[-1](Top(feature, added, self._pool(added)))

    def _pool(self, x: Tensor) -> Tensor:
        """With one query, no patch needs a key or a value: the query is projected back, and the mix forward."""
        pool = self.trunk.attn_pool
        to_keys, to_values = pool.kv.weight.view(2, pool.num_heads, pool.head_dim, -1)
        query = pool.scale * pool.q(pool.latent).view(pool.num_heads, -1)
        # The keys' bias adds the same to every score, which the softmax ignores.
        scores = torch.einsum("hd,hdw->hw", query, to_keys) @ x.mT  # [batch, heads, patches]
        mixed = torch.einsum("bhw,hdw->bhd", scores.softmax(dim=-1) @ x, to_values).flatten(1)
        x = pool.proj(mixed + pool.kv.bias.chunk(2)[1])
        return x + pool.mlp(pool.norm(x))


def fast_vit(visual: Any, parts: Parts) -> ClipViT | SigLipViT | None:
    """None for a tower that neither computes the same function as."""
    if _is_clip_vit(visual):
        return ClipViT(visual, parts)
    return SigLipViT(visual.trunk, parts) if _is_siglip_vit(visual) else None


def _is_clip_vit(visual: Any) -> bool:
    return (
        type(visual) is VisionTransformer
        and visual.attn_pool is None
        and visual.pool_type == "tok"
        and has_standard_blocks(visual.transformer)
    )


def _is_siglip_vit(visual: Any) -> bool:
    """timm's ViT has many options, and nearly each adds a parameter. So its parameters must be just SigLIP's."""
    trunk: Any = getattr(visual, "trunk", None)
    if trunk is None:
        return False
    from timm import layers  # slow to import, and other towers do not need it
    from timm.models import vision_transformer

    if (
        type(trunk) is not vision_transformer.VisionTransformer
        or type(trunk.attn_pool) is not layers.AttentionPoolLatent
    ):
        return False
    blocks: Any = trunk.blocks
    in_block = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")
    parts = [
        *("patch_embed.proj", "norm"),
        *(f"blocks.{number}.{part}" for number in range(len(blocks)) for part in in_block),
        *(f"attn_pool.{part}" for part in ("q", "kv", "proj", "norm", "mlp.fc1", "mlp.fc2")),
    ]
    expected = {"pos_embed", "attn_pool.latent", *(f"{part}.{kind}" for part in parts for kind in ("weight", "bias"))}
    return (
        {name.removeprefix("trunk.") for name, _ in visual.named_parameters()} == expected
        and not trunk.dynamic_img_size
        and not trunk.patch_embed.dynamic_img_pad
        and all(
            (type(block), type(block.attn), type(block.mlp)) == (vision_transformer.Block, layers.Attention, layers.Mlp)
            and type(block.mlp.act) in (nn.GELU, layers.GELU, layers.GELUTanh)
            for block in blocks
        )
    )
