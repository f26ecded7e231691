"""Each way of changing a tower, against open_clip's and timm's own layers with the same change made by hand."""

import copy
import random

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.stateless import _reparametrize_module

from decoop.api import DecoopError, OwnWeights, Prompts, Tokens, Tuning, tensors_in
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.inputs.reading import Reading
from decoop.training.adaptation import layer_norms, with_norms
from support import NAMES, backbone_of, picture, prompt_vectors, tiny_siglip

IMAGES = [picture(label, 0) for label in range(3)]
WIDTH, SIZES = 32, {"qkv": (32, 96), "merge": (32, 32), "expand": (32, 128), "contract": (128, 32)}


def drawn(clip, *shape):
    return (
        0.2 * torch.randn(shape, generator=torch.Generator().manual_seed(random.Random(str(shape)).randrange(99)))
    ).to(clip.device)


class Terms(Tuning):
    tower: str
    matrices: dict

    def linear_term(self, tower, block, layer, x):
        return x @ self.matrices[layer] if tower == self.tower and layer in self.matrices else None


class Branch(Tuning):
    tower: str
    matrix: torch.Tensor

    def branch_beside(self, tower, block, x, normed):
        return (x + 2 * normed).tanh() @ self.matrix if (tower, block) == (self.tower, 1) else None


class Deep(Tuning):
    tower: str
    values: dict
    keep: float = 0.0
    insert: bool = False

    def tokens_before(self, tower, block):
        return (
            Tokens(self.values[block], self.keep, self.insert) if tower == self.tower and block in self.values else None
        )


class TwoVectors(Deep):
    def image_features(self, top):
        return torch.stack([top.feature, top.token_feature], dim=1)


@pytest.fixture(params=["clip", "siglip"])
def clip(request, tiny_clip):
    return tiny_clip if request.param == "clip" else tiny_siglip()


def plain_block(block, number, x, tuning, tower, mask=None):
    """From the block's own modules, with a term merged into the weight that it stands beside."""
    is_timm = hasattr(block, "norm1")
    names = ["attn.qkv.weight", "attn.proj.weight", "mlp.fc1.weight", "mlp.fc2.weight"]
    if not is_timm:
        names = ["attn.in_proj_weight", "attn.out_proj.weight", "mlp.c_fc.weight", "mlp.c_proj.weight"]
    terms = getattr(tuning, "matrices", {})
    merged = {
        name: block.get_parameter(name) + terms[layer].T
        for name, layer in zip(names, SIZES, strict=True)
        if layer in terms
    }
    out = torch.func.functional_call(block, merged, x, {} if is_timm else {"attn_mask": mask})
    branch = tuning.branch_beside(tower, number, x, (block.norm1 if is_timm else block.ln_1)(x))
    return out if branch is None else out + branch


def plain_images(clip, tuning, pixels):
    model = copy.deepcopy(clip.model)
    x = ((pixels - clip.images.mean) / clip.images.std).permute(0, 3, 1, 2)
    values, added = getattr(tuning, "values", {}), 0
    with _reparametrize_module(model, tuning.own_weights()):
        trunk, visual = getattr(model.visual, "trunk", None), model.visual
        x = trunk._pos_embed(trunk.patch_embed(x)) if trunk else visual._embeds(x)
        for number, block in enumerate(trunk.blocks if trunk else visual.transformer.resblocks):
            if number in values:
                own = (visual.ln_pre(values[0]) if number == 0 and not trunk else values[number]).expand(len(x), -1, -1)
                x = torch.cat([x[:, :-added], own + tuning.keep * x[:, -added:]] if added else [x, own], dim=1)
                added = own.shape[1]
            x = plain_block(block, number, x, tuning, "image")
        rest, tokens = (trunk.norm if trunk else visual.ln_post)(x).tensor_split([x.shape[1] - added], dim=1)
        features = trunk.attn_pool(rest) if trunk else rest[:, 0] @ visual.proj
        if isinstance(tuning, TwoVectors):
            second = trunk.attn_pool(tokens) if trunk else tokens.mean(dim=1) @ visual.proj
            features = torch.stack([features, second], dim=1)
    return F.normalize(features, dim=-1)


def plain_texts(clip, tuning, tokens, x=None):
    """On all 77 tokens. `x` is their word vectors, where a context stands among them."""
    model, values, added = copy.deepcopy(clip.model), getattr(tuning, "values", {}), 0
    with _reparametrize_module(model, tuning.own_weights()):
        x = (model.token_embedding(tokens) if x is None else x) + model.positional_embedding
        for number, block in enumerate(model.transformer.resblocks):
            if number in values:
                own = values[number].expand(len(x), -1, -1)
                count = 0 if tuning.insert and not added else own.shape[1]
                x = torch.cat(
                    [x[:, :1], own + tuning.keep * x[:, 1 : 1 + count] if count else own, x[:, 1 + count :]], 1
                )
                added = own.shape[1] if tuning.insert else 0
            mask = torch.full((x.shape[1],) * 2, -torch.inf, device=x.device).triu(1)
            x = plain_block(block, number, x, tuning, "text", mask)
        return F.normalize(
            model.ln_final(x)[range(len(x)), tokens.argmax(dim=1) + added] @ model.text_projection, dim=-1
        )


def shifted(weights):
    return {name: value + 0.05 * value.flatten().flip(0).view_as(value) + 0.01 for name, value in weights.items()}


def tunings(clip, tower):
    tokens = {block: drawn(clip, 2 + block, 2, WIDTH)[0] for block in (0, 1)}
    return {
        "terms": Terms(tower, {layer: drawn(clip, *size) for layer, size in SIZES.items()}),
        "branch": Branch(tower, drawn(clip, WIDTH, WIDTH)),
        "tokens": Deep(tower, tokens),
        "kept tokens": Deep(tower, tokens, keep=0.3, insert=True),
        "late tokens": (TwoVectors if tower == "image" else Deep)(tower, {1: tokens[1]}, insert=True),
        "weights": OwnWeights(shifted(clip.copy_weights(tower))),
        "one block": OwnWeights(shifted(clip.copy_weights(tower, [1]))),
    }


def assert_same_with_gradients(ours, plain, parameters):
    torch.testing.assert_close(ours, plain, atol=2e-5, rtol=0)
    direction = torch.linspace(-1, 1, ours.numel(), device=ours.device).view_as(ours)
    gradients = (torch.autograd.grad((own * direction).sum(), parameters) for own in (ours, plain))
    first, second = (torch.cat([part.flatten() for part in own]) for own in gradients)
    assert second.norm() > 0 and (first - second).norm() < 1e-4 * second.norm()


KINDS = ["terms", "branch", "tokens", "kept tokens", "late tokens", "weights", "one block"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_image_tower(clip, kind):
    tuning, pixels = tunings(clip, "image")[kind], torch.from_numpy(ImageEncoder(clip, Reading()).pixels(IMAGES))
    parameters, pixels = [tensor.requires_grad_() for tensor in tensors_in(tuning)], pixels.to(clip.device)
    ours, plain = clip.tuned(tuning).encode_images(pixels), plain_images(clip, tuning, pixels)
    assert_same_with_gradients(ours, plain, parameters)
    tested = ImageEncoder(clip.tuned(tuning, is_trained=True), Reading())(IMAGES)
    torch.testing.assert_close(tested, plain.detach().cpu(), atol=2e-5, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [768, 9])
def test_the_text_tower_whole_and_recomputed_in_parts(tiny_clip, kind, rows):
    tuning = tunings(tiny_clip, "text")[kind]
    parameters, tuned = [tensor.requires_grad_() for tensor in tensors_in(tuning)], tiny_clip.tuned(tuning)
    tuned.text.rows_per_pass = tuned.text.kept_rows = rows
    tokens = tiny_clip.tokenizer([f"a photo of a {name.replace('_', ' ')}." for name in NAMES]).to(tiny_clip.device)
    ours = tuned.name_encoder("a photo of a {}.", NAMES)()
    assert_same_with_gradients(ours, plain_texts(tiny_clip, tuning, tokens), parameters)
    assert tuned.images is tiny_clip.images


def test_tokens_for_each_name_behind_a_context(tiny_clip):
    names, context = [*NAMES, NAMES[0]], drawn(tiny_clip, 1, 2, WIDTH).requires_grad_()
    tuning = Deep("text", {1: drawn(tiny_clip, len(names), 2, WIDTH).requires_grad_()})
    tokens, vectors = prompt_vectors(tiny_clip, names, 2)
    vectors = torch.cat([vectors[:, :1], context.expand(len(names), -1, -1), vectors[:, 3:]], dim=1)
    ours, plain = (
        Prompts(tiny_clip.tuned(tuning), names, 2)(context)[0],
        plain_texts(tiny_clip, tuning, tokens, vectors),
    )
    assert_same_with_gradients(ours, plain, [context, *tensors_in(tuning)])
    with pytest.raises(DecoopError, match="not those of the 2 names"):
        Prompts(tiny_clip.tuned(tuning), names[:2], 2)(context)


def saved_for_backward(function):
    """Activations alone: a frozen weight is saved by reference, and takes no further memory."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x.detach(), lambda x: x):
        function()
    return sum(x.numel() for x in saved if x.requires_grad)


def test_nothing_is_kept_below_the_first_changed_block(clip):
    pixels, tokens = torch.zeros(1, *clip.images.size, 3, dtype=torch.uint8), drawn(clip, 2, WIDTH).requires_grad_()
    early, late = (clip.tuned(Deep("image", {block: tokens})) for block in (0, 1))
    assert saved_for_backward(lambda: late.encode_images(pixels)) < 0.7 * saved_for_backward(
        lambda: early.encode_images(pixels)
    )


def test_the_text_towers_memory_does_not_grow_with_the_names(tiny_clip):
    tuned = tiny_clip.tuned(Terms("text", {"qkv": drawn(tiny_clip, *SIZES["qkv"]).requires_grad_()}))
    tuned.text.rows_per_pass, tuned.text.kept_rows = 300, 1000
    few, many = (tuned.name_encoder("{}", [f"kind {n} of {n}" for n in range(count)]) for count in (250, 1000))
    assert saved_for_backward(many) < 1.3 * saved_for_backward(few)


def test_each_tuning_has_its_own_cache_and_the_backbone_stays(clip):
    before, names = ImageEncoder(clip, Reading())(IMAGES), clip.encode_names("{}", NAMES)
    branch = Branch("image", drawn(clip, WIDTH, WIDTH))

    class OtherCode(Branch):
        def branch_beside(self, tower, block, x, normed):
            return x @ self.matrix if tower == "image" else None

    for tuning in (branch, Branch("image", 2 * branch.matrix), OtherCode("image", branch.matrix)):
        encoder = ImageEncoder(clip.tuned(tuning), Reading())
        torch.testing.assert_close(encoder(IMAGES), encoder(IMAGES, cached=False))
        assert not np.allclose(encoder(IMAGES), before, atol=1e-3)
        assert torch.equal(encoder.clip.encode_names("{}", NAMES), names)
    torch.testing.assert_close(ImageEncoder(clip, Reading())(IMAGES, cached=False), before)


def test_the_frozen_weights_are_held_once(tiny_clip):
    tuned = tiny_clip.tuned(OwnWeights(tiny_clip.copy_weights("image", [1]) | tiny_clip.copy_norms("image")))
    assert tuned.images.blocks[0].expand is tiny_clip.images.blocks[0].expand
    assert tuned.images.blocks[1].expand is not tiny_clip.images.blocks[1].expand


def test_a_tower_on_timms_own_layers_takes_weights_and_refuses_hooks():
    clip = tiny_siglip(qk_norm=True)
    tuning, pixels = OwnWeights(shifted(clip.copy_norms("image"))), torch.arange(3072).view(1, 32, 32, 3).byte()
    parameters = [tensor.requires_grad_() for tensor in tensors_in(tuning)]
    assert_same_with_gradients(clip.tuned(tuning).encode_images(pixels), plain_images(clip, tuning, pixels), parameters)
    with pytest.raises(DecoopError, match="has no blocks that a method can change"):
        clip.tuned(Branch("image", torch.eye(WIDTH))).encode_images(pixels)


def test_weights_of_another_tower_are_refused(tiny_clip):
    with pytest.raises(DecoopError, match="do not fit"):
        with_norms(tiny_clip, layer_norms(tiny_siglip())).encode_images(torch.zeros(1, 224, 224, 3))


def test_a_resnet_cannot_be_adapted():
    model = open_clip.CLIP(32, {"layers": (1, 1, 1, 1), "width": 8}, {"width": 32, "heads": 2, "layers": 1})
    model.visual.preprocess_cfg = {"size": 224}
    with pytest.raises(DecoopError, match="tiny RN cannot be adapted: it has no LayerNorm"):
        layer_norms(backbone_of("tiny RN", model))
