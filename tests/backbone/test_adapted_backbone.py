"""A backbone with other LayerNorm values."""

import copy

import numpy as np
import open_clip
import pytest
import torch

from decoop.backbone.adapted import layer_norms, with_norms
from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.errors import DecoopError
from support import picture, tiny_siglip

IMAGES = [picture(label, 0) for label in range(3)]


@pytest.fixture(params=["clip", "siglip", "on timm's layers"])
def clip(request, tiny_clip):
    return tiny_clip if request.param == "clip" else tiny_siglip(qk_norm=request.param != "siglip")


def shifted(clip, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: value.cpu() + 0.1 * torch.randn(value.shape, generator=generator)
        for name, value in layer_norms(clip).items()
    }


def test_features_and_gradients_are_open_clips_with_those_values(clip):
    norms, pixels = shifted(clip), ImageEncoder(clip, False).pixels(IMAGES)
    adapted, model = with_norms(clip, norms), copy.deepcopy(clip.model)
    model.visual.load_state_dict(norms, strict=False)
    ours = [value.requires_grad_() for value in layer_norms(adapted).values()]
    theirs = [model.visual.get_parameter(name).requires_grad_() for name in norms]
    x = (torch.from_numpy(pixels).to(clip.device) - clip.images.mean) / clip.images.std
    fast, plain = adapted.images.differentiable(pixels), model.encode_image(x.permute(0, 3, 1, 2), normalize=True)
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=0)
    gradients = torch.autograd.grad(fast[:, 0].sum(), ours), torch.autograd.grad(plain[:, 0].sum(), theirs)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_the_original_and_its_cache_are_untouched(clip):
    before = ImageEncoder(clip, False)(IMAGES)
    first, again, other = (ImageEncoder(with_norms(clip, shifted(clip, seed)), False) for seed in (0, 0, 1))
    assert first.clip.adaptation == again.clip.adaptation != other.clip.adaptation
    for encoder in (first, other):
        torch.testing.assert_close(encoder(IMAGES), encoder(IMAGES, cached=False))
        assert not np.allclose(encoder(IMAGES), before, atol=1e-3)
    torch.testing.assert_close(ImageEncoder(clip, False)(IMAGES, cached=False), before)
    assert torch.equal(first.clip.encode_names("{}", ["fox"]), clip.encode_names("{}", ["fox"]))


def test_the_frozen_weights_are_held_once(tiny_clip):
    adapted = with_norms(tiny_clip, shifted(tiny_clip))
    assert adapted.images.vit.blocks[0].expand is tiny_clip.images.vit.blocks[0].expand
    own = {id(value) for value in adapted.model.parameters()} - {id(value) for value in tiny_clip.model.parameters()}
    assert own == {id(value) for value in layer_norms(adapted).values()}


def test_values_of_another_tower_are_refused(tiny_clip):
    with pytest.raises(DecoopError, match="do not fit"):
        with_norms(tiny_clip, layer_norms(tiny_siglip()))


def test_a_resnet_cannot_be_adapted():
    model = open_clip.CLIP(32, {"layers": (1, 1, 1, 1), "width": 8}, {"width": 32, "heads": 2, "layers": 1})
    model.visual.preprocess_cfg = {"size": 224}
    with pytest.raises(DecoopError, match="tiny RN cannot be adapted: it has no LayerNorm"):
        layer_norms(Backbone("tiny RN", model))
