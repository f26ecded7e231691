"""bf16 and int8 on a CPU, and which of them is chosen."""

import pytest
import torch
import torch.nn.functional as F

from decoop.api import OpenWorldClassifier
from decoop.backbone import precision
from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.pretrained import load_pretrained
from decoop.backbone.towers import linear
from decoop.backbone.towers.int8 import Int8Product, cpu_has_int8
from decoop.backbone.towers.linear import ACTIVATIONS, FrozenLinear
from decoop.errors import DecoopError
from decoop.inputs.reading import Reading
from support import NAMES, picture

is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
needs_int8 = pytest.mark.skipif(not is_x86, reason="int8 runs on x86 alone")


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def error(found, wanted):
    """Of the worst token."""
    return ((found.float() - wanted).norm(dim=-1) / wanted.norm(dim=-1)).max()


@pytest.mark.parametrize(
    ("device", "wanted", "cpu_default", "fast", "expected"),
    [
        ("cpu", "auto", "bf16", True, torch.bfloat16),
        ("cpu", "auto", "bf16", False, torch.float32),
        ("cpu", "auto", "fp32", True, torch.float32),
        ("cpu", "fp32", "bf16", True, torch.float32),
        ("cpu", "fp16", "bf16", True, torch.float32),
        ("cpu", "bf16", "fp32", True, torch.bfloat16),
        ("cpu", "bf16", "fp32", False, torch.float32),
        ("cpu", "int8", "bf16", True, torch.int8),
        ("cpu", "int8", "bf16", False, torch.float32),
        ("cuda", "auto", "bf16", False, torch.float16),
        ("cuda", "bf16", "bf16", False, torch.bfloat16),
        ("cuda", "int8", "bf16", True, torch.float16),
        ("mps", "auto", "bf16", True, torch.float32),
    ],
)
def test_a_precision_is_used_where_it_is_fast(monkeypatch, device, wanted, cpu_default, fast, expected):
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: fast)
    monkeypatch.setattr(precision, "cpu_has_int8", lambda: fast)
    assert precision.choose_dtype(wanted, torch.device(device), cpu_default) == expected


def test_bf16_is_the_default_only_for_our_own_image_towers(tiny, monkeypatch):
    def load_afresh(name, device, dtype=torch.float32, **options):
        return Backbone(load_pretrained(name, device, dtype, **options))

    monkeypatch.setattr(precision, "load_backbone", load_afresh)
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: True)
    assert precision.backbone_on(tiny, "cpu").dtype == torch.bfloat16
    monkeypatch.setattr("decoop.backbone.towers.image.fast_vit", lambda *_: None)
    assert precision.backbone_on(tiny, "cpu").dtype == torch.float32
    assert precision.backbone_on(tiny, "cpu", "bf16").dtype == torch.bfloat16


def test_by_default_only_the_images_are_rounded(tiny, monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: True)
    exact, default, rounded = (precision.backbone_on(tiny, "cpu", name) for name in ("fp32", "auto", "bf16"))
    wanted, pixels = exact.encode_names("a {}", NAMES), (128 + 40 * normal(2, *exact.images.size, 3)).byte()
    assert default.encode_names("a {}", NAMES).equal(wanted) and not rounded.encode_names("a {}", NAMES).equal(wanted)
    assert default.encode_images(pixels).equal(rounded.encode_images(pixels))
    assert default.images.vit.embed(pixels).equal(exact.images.vit.embed(pixels))


def test_an_unknown_precision_is_refused(tiny):
    with pytest.raises(DecoopError, match="Unknown precision 'float32'"):
        precision.backbone_on(tiny, "cpu", "float32")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_packed_weights_give_torchs_outputs_and_gradients(monkeypatch, dtype, activation):
    if not linear.can_pack(dtype):  # then all but oneDNN's two operators is tested
        monkeypatch.setattr(linear, "can_pack", lambda _: True)
        monkeypatch.setattr(linear, "_packed", lambda weight: weight)
        monkeypatch.setattr(linear, "_onednn_product", lambda *args: ACTIVATIONS[args[3]].function(F.linear(*args[:3])))
    monkeypatch.setattr(linear, "_packing_pays", lambda _: True)
    x, weight, bias = normal(2, 5, 64).requires_grad_(), normal(96, 64, seed=1) / 8, normal(96)
    layer, tolerance = FrozenLinear(weight, bias, dtype, scale=2), 0.02 if dtype == torch.bfloat16 else 1e-5
    found, wanted = layer(x, activation), ACTIVATIONS[activation].function(F.linear(x, 2 * weight, bias))
    assert layer.packs and found.dtype == dtype
    assert error(found, wanted) < tolerance and error(layer(x.detach(), activation), wanted) < tolerance
    assert error(*(torch.autograd.grad(y.float().square().sum(), x)[0] for y in (found, wanted))) < tolerance


@pytest.mark.skipif(not linear.can_pack(torch.float32), reason="this torch lacks oneDNN's product")
@pytest.mark.parametrize("shape", [(1, 48), (3, 5, 48)])
def test_a_trained_layer_gives_torchs_outputs_and_gradients(monkeypatch, shape):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    inputs = [own.requires_grad_() for own in (normal(*shape), normal(20, 48, seed=1) / 7, normal(20, seed=2))]
    found, wanted = linear.trained_product(*inputs), F.linear(*inputs)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in (found, wanted)))
    torch.testing.assert_close(
        *(torch.autograd.grad(f(*inputs).sum(), inputs) for f in (linear.trained_product, F.linear))
    )


@needs_int8
@pytest.mark.parametrize("inputs", [32, 64, 77, 768])
def test_int8_is_close_for_tokens_of_any_scale_and_ignores_their_batch(inputs):
    x = normal(3, 4, inputs) * torch.tensor([1e-3, 1, 30, 1e4])[:, None]
    weight, bias = normal(50, inputs, seed=1) + 0.5, 1e-3 * normal(50)
    product = Int8Product(weight, bias)
    assert cpu_has_int8() and error(product(x), F.linear(x, weight, bias)) < 0.02
    torch.testing.assert_close(product(x[1, 1:2]), product(x)[1, 1:2])


@needs_int8
def test_int8_does_not_overflow_where_large_values_are_neighbours():
    x = normal(8, 128).sign().repeat_interleave(2, dim=1)
    assert error(Int8Product(x, None)(x), x @ x.T) < 0.02


@needs_int8
def test_int8_cancels_the_rounding_error_that_zeros_share():
    x, weight = torch.zeros(1, 1024), normal(16, 1024) + 3
    x[0, :2] = torch.tensor([-0.17, 80])  # zero then lies halfway between two steps
    assert error(Int8Product(weight, None)(x), x @ weight.T) < 0.2


@needs_int8
def test_int8_takes_constant_tokens_and_zero_weights():
    x, weight = torch.tensor([[0.0], [2.0]]).expand(2, 64), normal(2, 64) * torch.tensor([[0], [1]])
    torch.testing.assert_close(Int8Product(weight, None)(x), x @ weight.T, atol=1e-4, rtol=0)


@needs_int8
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_int8_applies_each_activation_and_leaves_its_weight_alone(activation):
    x, weight = normal(3, 64), normal(128, 64, seed=1) / 8
    found = FrozenLinear(weight, None, torch.int8)(x, activation)
    assert error(found, ACTIVATIONS[activation].function(x @ weight.T)) < 0.02


def test_a_gradient_passes_through_an_int8_layer_in_float32():
    x, weight = normal(3, 64).requires_grad_(), normal(32, 64, seed=1)
    found = FrozenLinear(weight, None, torch.int8)(x)
    torch.testing.assert_close(found, x @ weight.T, atol=1e-4, rtol=0)
    torch.testing.assert_close(torch.autograd.grad(found.sum(), x)[0], weight.sum(dim=0).expand(3, -1))


@needs_int8
def test_int8_rounds_the_images_and_leaves_the_text_exact(tiny):
    exact, rounded = (precision.backbone_on(tiny, "cpu", name) for name in ("fp32", "int8"))
    images = [picture(0, 0), picture(1, 1)]
    wanted, found = (ImageEncoder(clip, Reading())(images) for clip in (exact, rounded))  # through one cache folder
    assert 1e-4 < error(found, wanted) < 0.03
    assert rounded.encode_names("a {}", NAMES).equal(exact.encode_names("a {}", NAMES))


@needs_int8
@pytest.mark.parametrize(
    "options", [{}, {"TRAINER.NAME": "CoOp", "OPTIM.MAX_EPOCH": 2}, {"TRAINER.SOFTDEPT.ADAPT": True}]
)
@pytest.mark.parametrize(("fitted_in", "run_in"), [("fp32", "int8"), ("int8", "fp32")])
def test_a_model_works_at_another_precision(tiny, photos, monkeypatch, options, fitted_in, run_in):
    monkeypatch.setattr("decoop.classifier.fitting.with_unnamed", lambda data: data)  # the tiny CLIP reads no name
    paths = sorted(photos.rglob("*.png"))
    classifier = OpenWorldClassifier(backbone=tiny, options=options, device="cpu", precision=fitted_in)
    classifier.fit(paths, [path.parent.name for path in paths]).save("model")
    other = OpenWorldClassifier.load("model", device="cpu", precision=run_in)
    assert 0 < abs(other.transform(paths) - classifier.transform(paths)).max() < 0.02
    assert abs(other.predict_proba(paths) - classifier.predict_proba(paths)).mean() < 0.02
    assert abs(other.listed_score(paths) - classifier.listed_score(paths)).mean() < 0.05


@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.int8, marks=needs_int8)])
def test_attention_in_bf16_is_close_to_the_fused_one_in_float32(tiny, monkeypatch, dtype):
    monkeypatch.setattr("decoop.backbone.towers.parts.cpu_has_bf16", lambda: True)
    blocks = [load_pretrained(tiny, torch.device("cpu"), own).images.blocks[0] for own in (dtype, torch.float32)]
    qkv, mask = normal(2, 7, 3 * blocks[0].width).requires_grad_(), torch.full((7, 7), -torch.inf).triu(1)
    for options in ({}, {"mask": mask}, {"queries": 1}):
        found, wanted = (block.attend(qkv, **options) for block in blocks)
        assert found.dtype == torch.bfloat16 and error(found, wanted) < 0.02
        assert error(*(torch.autograd.grad(y.float().square().sum(), qkv)[0] for y in (found, wanted))) < 0.02
        assert error(blocks[0].attend(qkv.detach(), **options), wanted) < 0.02
