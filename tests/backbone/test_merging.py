"""Merging an image's patches, which int8 does in the upper blocks."""

import pytest
import torch

from decoop.backbone.clip import load_backbone
from decoop.backbone.towers import merging, vits
from decoop.backbone.towers.int8 import cpu_has_int8
from decoop.backbone.towers.tuning import Tokens, Tuning

CPU = torch.device("cpu")


def with_twins(width):
    """Two images of ten tokens. Three tokens of each have a twin."""
    groups = torch.tensor([[0, 1, 1, 2, 1, 3, 4, 5, 5, 6], [0, 1, 2, 3, 6, 4, 3, 5, 1, 6]])
    distinct = torch.randn(2, 7, width, generator=torch.Generator().manual_seed(0))
    return distinct[torch.arange(2)[:, None], groups]


def test_merging_twins_loses_nothing(tiny):
    blocks = load_backbone(tiny, CPU).images.blocks
    x = with_twins(blocks[0].width)
    merged = merging.merge(x, x)
    assert merged.tokens.shape[1] == 7 and merged.mask.exp().flatten(1).amax(dim=1).round().tolist() == [3, 2]
    torch.testing.assert_close(merged.spread(merged.tokens), x)
    for read in (1, None):
        torch.testing.assert_close(*(vits._through(blocks, x, {}, read, merges)[1] for merges in (True, False)))


def test_the_first_token_stays_alone():
    x = torch.randn(1, 10, 8, generator=torch.Generator().manual_seed(0))
    merged = merging.merge(x, torch.ones_like(x))
    assert merged.tokens[0, 0].equal(x[0, 0]) and (merged.groups == 0).sum() == 1


@pytest.mark.skipif(not cpu_has_int8(), reason="int8 runs on x86 alone")
def test_only_int8_merges_and_only_many_patches_without_hooks(tiny, monkeypatch):
    class Prompted(Tuning):
        def tokens_before(self, tower, block):
            return Tokens(torch.zeros(1, clip.width(tower))) if tower == "image" else None

    def merges(clip):
        return clip.pretrained.image_tower(clip.pretrained.parts("image", clip.tunings)).vit.merges

    clip = load_backbone(tiny, CPU, torch.int8)
    assert not merges(clip)
    monkeypatch.setattr(vits, "FEWEST_PATCHES", 1)
    assert merges(clip) and not merges(clip.tuned(Prompted()))
    assert not merges(load_backbone(tiny, CPU, torch.bfloat16))
