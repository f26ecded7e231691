"""SigLIP's image tower on the frozen layers, against timm's own."""

import numpy as np
import open_clip
import pytest
import torch

from decoop.backbone.towers.other_text import has_siglip_text
from decoop.backbone.towers.vits import SigLipViT
from support import backbone_of, tiny_siglip


@pytest.mark.parametrize(
    ("options", "is_fast"),
    [
        ({}, True),
        ({"act_layer": "gelu_tanh"}, True),
        ({"act_layer": "relu"}, False),
        ({"init_values": 0.5}, False),
        ({"qk_norm": True}, False),
        ({"class_token": True}, False),
    ],
)
def test_features_are_timms_and_only_siglips_own_layout_takes_the_fast_path(options, is_fast):
    clip = tiny_siglip(**options)
    pixels = np.random.RandomState(0).randint(256, size=(3, 32, 32, 3), dtype=np.uint8)
    plain = clip.model.encode_image(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1, normalize=True)
    assert isinstance(clip.images.vit, SigLipViT) == is_fast
    torch.testing.assert_close(clip.images(pixels), plain, atol=5e-6, rtol=0)


def test_text_features_are_open_clips():
    text = {"width": 32, "heads": 2, "layers": 2, "no_causal_mask": True, "pool_type": "last", "proj_bias": True}
    vision = {"image_size": 32, "width": 32, "head_width": 16, "layers": 1}
    torch.manual_seed(0)
    model = open_clip.CustomTextCLIP(32, vision, text | {"act_kwargs": {"approximate": "tanh"}})
    for parameter in model.text.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.visual.preprocess_cfg = {"size": 32}
    clip, names = backbone_of("tiny", model, open_clip.SimpleTokenizer()), [f"fox {number}" for number in range(12)]
    assert has_siglip_text(model)
    plain = model.encode_text(open_clip.tokenize(names), normalize=True)
    torch.testing.assert_close(clip.encode_names("{}", names), plain, atol=5e-6, rtol=0)
