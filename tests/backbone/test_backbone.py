"""The fast towers against open_clip's plain ones."""

import numpy as np
import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from decoop.backbone.clip import load_backbone
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.towers import linear
from decoop.errors import DecoopError
from decoop.inputs.reading import Reading
from decoop.methods.cocoop import CoCoOp
from decoop.training.dense import Dense
from decoop.training.prompts import ChosenPrompts, PairedPrompts, Prompts
from support import NAMES, backbone_of, picture, plain_text_features, write_tiny_clip

AWKWARD = ["Forest", "sea or lake", "sea", "St. Bernard", "F/A-18", "crème brûlée", "猫", "sea", "Apple_Inc."]
WORDS = st.lists(st.sampled_from(["sea", "lake", "red", "fox", "747-400", "é", "."]), min_size=1, max_size=4)


def contexts_for(clip, count, length):
    drawn = torch.randn(count, length, clip.text.width, generator=torch.Generator().manual_seed(length))
    return (0.02 * drawn).to(clip.device).requires_grad_()


def assert_same_with_gradients(fast, plain, inputs):
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=0)
    weights = torch.randn(fast.shape, generator=torch.Generator().manual_seed(0)).to(fast.device)
    gradients = [torch.autograd.grad((output * weights).mean(), inputs) for output in (fast, plain)]
    for ours, theirs in zip(*gradients, strict=True):
        assert theirs.abs().max() > 0
        # Within 1e-4, also relative to the gradient's size where that is small.
        torch.testing.assert_close(ours, theirs, atol=1e-4 * min(1, float(theirs.abs().max())), rtol=0)


@pytest.mark.parametrize("position", ["end", "middle", "front"])
def test_real_coop_features_logits_and_gradients(real_clip, position):
    contexts, names = contexts_for(real_clip, 1, 16), AWKWARD[:6]
    images = real_clip.encode_names("a photo of {}", NAMES)
    fast = Prompts(real_clip, names, 16, position)(contexts)[0]
    plain = plain_text_features(real_clip, contexts[0], names, position)
    assert_same_with_gradients(
        *(torch.cat([x.T, real_clip.logit_scale * images @ x.T]) for x in (fast, plain)), [contexts]
    )


def test_real_cocoop_logits_and_gradients(real_clip):
    rng, device, names = torch.Generator().manual_seed(0), real_clip.device, AWKWARD[:3]
    dense = Dense.uniform(512, 32, rng, device), Dense.uniform(32, 512, rng, device)
    model = CoCoOp(contexts_for(real_clip, 1, 4), *dense)
    parameters = [model.context, *(layer.weight.requires_grad_() for layer in dense)]
    images = real_clip.encode_names("a photo of {}", NAMES[:2])
    plain = [
        real_clip.logit_scale
        * plain_text_features(real_clip, model.context[0] + dense[1](dense[0](image).relu()), names)
        @ image
        for image in images
    ]
    assert_same_with_gradients(model.logits(Prompts(real_clip, names, 4), images), torch.stack(plain), parameters)


@given(
    st.lists(WORDS.map(" ".join), min_size=1, max_size=30),
    st.integers(1, 16),
    st.sampled_from(["end", "middle", "front"]),
)
def test_any_names_match_the_plain_tower(tiny_clip, names, length, position):
    contexts = contexts_for(tiny_clip, 2, length)
    plain = torch.stack([plain_text_features(tiny_clip, context, names, position) for context in contexts])
    assert_same_with_gradients(Prompts(tiny_clip, names, length, position)(contexts), plain, [contexts])


def test_paired_prompts_use_their_own_contexts(tiny_clip):
    contexts, owners = contexts_for(tiny_clip, 3, 4), [2, 0, 0, 1, 2, 1]
    plain = torch.cat(
        [plain_text_features(tiny_clip, contexts[k], [name]) for k, name in zip(owners, NAMES, strict=True)]
    )
    assert_same_with_gradients(PairedPrompts(tiny_clip, NAMES, owners, 4)(contexts), plain, [contexts])


@pytest.mark.parametrize("has_fixed_shapes", [False, True])
def test_chosen_prompts_use_their_own_names_and_contexts(tiny_clip, has_fixed_shapes):
    contexts, choice = contexts_for(tiny_clip, 5, 4), [4, 0, 4, 7, 5]
    prompts = ChosenPrompts(tiny_clip, AWKWARD, 4)
    prompts.has_fixed_shapes = has_fixed_shapes
    plain = torch.cat([plain_text_features(tiny_clip, contexts[k], [AWKWARD[n]]) for k, n in enumerate(choice)])
    assert_same_with_gradients(prompts(contexts, torch.tensor(choice, device=tiny_clip.device)), plain, [contexts])


def test_activations_kept_for_the_gradient_stop_growing_with_the_classes(tiny_clip, monkeypatch):
    monkeypatch.setattr(tiny_clip.text, "rows_per_pass", 60)
    monkeypatch.setattr(tiny_clip.text, "kept_rows", 150)
    kept = []
    for count in (100, 400):
        contexts, names, sizes = contexts_for(tiny_clip, 1, 4), [f"class {n}" for n in range(count)], []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, sizes=sizes: sizes.append(x.numel()) or x, lambda x: x):
            fast = Prompts(tiny_clip, names, 4)(contexts)[0]
        kept.append(sum(sizes))
        assert_same_with_gradients(fast, plain_text_features(tiny_clip, contexts[0], names), [contexts])
    assert kept[1] < 1.2 * kept[0]


def missing(*arguments):
    raise AttributeError("this torch has no such operator")


@pytest.mark.parametrize("operator", [missing, lambda x, weight, *options: x.new_zeros(len(x), 4)])
def test_a_torch_without_the_private_operators_gives_the_same(tiny, monkeypatch, operator):
    usual = load_backbone(tiny, torch.device("cpu"))
    images, contexts = [picture(0, 0), picture(1, 1)], contexts_for(usual, 2, 4)
    features, prompts = (
        ImageEncoder(usual, Reading(as_displayed=False))(images, cached=False),
        Prompts(usual, AWKWARD, 4)(contexts),
    )
    with monkeypatch.context() as patch:
        patch.setattr(linear, "_onednn_product", operator)
        patch.setattr(linear, "can_pack", linear.can_pack.__wrapped__)
        unpacked = backbone_of(tiny, usual.model, usual.tokenizer)
        torch.testing.assert_close(
            ImageEncoder(unpacked, Reading(as_displayed=False))(images, cached=False), features, atol=1e-5, rtol=0
        )
        fast = Prompts(unpacked, AWKWARD, 4)(contexts)
    assert not unpacked.text.blocks[0].qkv.packs
    assert_same_with_gradients(fast, prompts, [contexts])


@pytest.mark.parametrize("towers", ["plain", "ResNet", "timm"])
def test_every_kind_of_tower_honours_half_precision(tiny_clip, towers):
    vision = {
        "plain": {"patch_size": 16, "width": 32, "head_width": 16, "layers": 2},
        "ResNet": {"width": 8, "layers": (1, 1, 1, 1)},
        "timm": {"timm_model_name": "test_vit", "timm_model_pretrained": False},
    }[towers]
    torch.manual_seed(0)
    text = {"width": 32, "heads": 2, "layers": 2, "no_causal_mask": towers != "plain"}
    model = open_clip.CLIP(32, vision | {"image_size": 160}, text).to(tiny_clip.device)
    model.visual.preprocess_cfg = tiny_clip.preprocessing | {"size": (160, 160)}
    half = torch.float16 if tiny_clip.device.type == "cuda" else torch.bfloat16
    clips = [backbone_of(towers, model, tiny_clip.tokenizer, dtype) for dtype in (torch.float32, half)]
    images = [
        ImageEncoder(clip, Reading(as_displayed=False))([picture(0, 0), picture(1, 1)], cached=False) for clip in clips
    ]
    for full, rounded in (images, [clip.encode_names("a {}", NAMES) for clip in clips]):
        assert rounded.dtype == torch.float32
        assert 1e-5 < (full - rounded).abs().max() < 0.02


def test_real_images_and_templates_match_open_clip(real_clip):
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    images = [picture(0, 0, (300, 200)), picture(1, 1, (65, 90))]
    with torch.no_grad():
        plain = model.eval().encode_image(torch.stack([preprocess(image) for image in images]), normalize=True)
        texts = model.encode_text(open_clip.tokenize([f"a {name}." for name in AWKWARD[:7]]), normalize=True)
    np.testing.assert_allclose(ImageEncoder(real_clip, Reading(as_displayed=False))(images), plain, atol=1e-5)
    np.testing.assert_allclose(real_clip.encode_names("a {}.", AWKWARD[:7]).cpu(), texts, atol=1e-5)


def test_another_kind_of_text_tower_serves_all_but_the_prompt_trainers(train, tmp_path):
    bidirectional = write_tiny_clip(tmp_path / "bidirectional", no_causal_mask=True)
    train("SoftDePt", "soft", "--backbone", bidirectional)
    train("DeCoOp", "tuned", "--backbone", bidirectional, fails="not causal")
    with pytest.raises(DecoopError, match="limit is 77"):
        load_backbone(bidirectional).encode_names("{}", ["word " * 80])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-X", "Unknown backbone"),
        ("ViT-B-32", "Name the weights"),
        ("ViT-B/32:absent.pt", "Cannot load the weights"),
    ],
)
def test_a_backbone_that_cannot_be_had(train, name, message):
    train("CLIP", "run", "--backbone", name, fails=message)
