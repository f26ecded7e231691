"""What only a GPU runs: recorded steps, half precision at the real size, and models that change devices."""

import numpy as np
import open_clip
import pytest
import torch

from decoop.api import OpenWorldClassifier, OwnWeights
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.inputs.reading import Reading
from decoop.training import gradients
from decoop.training import loop as training
from support import NAMES, PROJECT, backbone_of, predictions_in, result_in

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

EXAMPLES = [f"{PROJECT / 'examples' / name.lower()}.py:{name}" for name in ("ProGrad", "VPT", "TCP")]
TWO_BATCH_SIZES = ["OPTIM.MAX_EPOCH", 3, "DATALOADER.TRAIN_X.BATCH_SIZE", 5, "DATALOADER.TRAIN_X.DROP_LAST", False]


def assert_same_predictions(first, second):
    np.testing.assert_array_equal(predictions_in(first)["probability"], predictions_in(second)["probability"])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("trainer", ["DeCoOp", "CoOp", "CoCoOp", "SHIP", "KgCoOp", "GMoP", *EXAMPLES])
def test_replayed_steps_give_the_model_of_computed_ones(train, tmp_path, monkeypatch, trainer, precision):
    recorded = []
    monkeypatch.setattr(training, "Replayed", lambda *own: recorded.append(gradients.Replayed(*own)) or recorded[-1])
    train(trainer, "replayed", "--precision", precision, *TWO_BATCH_SIZES)
    assert {tuple(stage.graphs) for stage in recorded} == {(5, 2)}  # of 12 shots
    monkeypatch.setattr(training, "Replayed", lambda step, state: step)
    train(trainer, "computed", "--precision", precision, *TWO_BATCH_SIZES)
    assert_same_predictions(tmp_path / "replayed", tmp_path / "computed")


@pytest.mark.parametrize("position", ["end", "front"])
def test_a_seed_gives_one_result_whatever_was_cached(train, tmp_path, monkeypatch, position):
    keys = ["TRAINER.COOP.CLASS_TOKEN_POSITION", position]
    train("CoOp", "cold", *keys)
    monkeypatch.setenv("DECOOP_CACHE", str(tmp_path / "another cache"))
    train("CoOp", "other shots", "--seed", 2, "DATASET.NUM_SHOTS", 1)
    train("CLIP", "on the CPU", "--device", "cpu")
    train("CoOp", "warm", *keys)
    assert_same_predictions(tmp_path / "cold", tmp_path / "warm")
    assert result_in(tmp_path / "warm")["settings"]["PRECISION"] == "float16"


@pytest.mark.parametrize("architecture", ["ViT-B-16-quickgelu", "ViT-B-16-SigLIP2"])
def test_real_sized_features_do_not_depend_on_their_place_in_a_batch(architecture):
    """cuDNN's attention fails this in about one row of a hundred."""
    model = open_clip.create_model(architecture, device="cuda")
    tower, rng = backbone_of(architecture, model, dtype=torch.float16).images, np.random.default_rng(0)
    pixels = rng.integers(256, size=(tower.batch_size, *tower.size, 3), dtype=np.uint8)
    features = tower(pixels)
    for order in (rng.permutation(len(pixels)) for _ in range(4)):
        assert tower(pixels[order]).equal(features[order])


def test_encoding_leaves_torchs_threads_as_they_were(tiny_clip, photos):
    paths, before = sorted(photos.glob("*/*")), torch.get_num_threads()
    torch.set_num_threads(3)
    list(zip(*(ImageEncoder(tiny_clip, Reading()).stream(paths) for _ in range(2)), strict=True))
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert after == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_image_towers_gradient_is_repeatable(dtype):
    clip = backbone_of("random", open_clip.create_model("ViT-L-14", device="cuda"), dtype=dtype)
    tuned = clip.tuned(OwnWeights(clip.copy_norms("image")))
    norms = [parameter.requires_grad_() for parameter in tuned.tuning.weights.values()]
    pixels = torch.randint(256, (4, 224, 224, 3), dtype=torch.uint8)
    first, second = (torch.autograd.grad(tuned.encode_images(pixels).sum(), norms) for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize(("fitted_on", "used_on"), [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("trainer", ["SoftDePt", "DeCoOp", "CoCoOp"])
def test_a_model_fitted_on_one_device_works_on_the_other(tiny, photos, tmp_path, trainer, fitted_on, used_on):
    paths = sorted(photos.glob("*/*"))
    fitted = OpenWorldClassifier(new_classes=NAMES[3:], trainer=trainer, backbone=tiny, device=fitted_on)
    expected = fitted.fit(paths, [path.parent.name for path in paths]).predict_proba(paths)
    fitted.save(tmp_path / "model.safetensors")
    moved = OpenWorldClassifier.load(tmp_path / "model.safetensors", device=used_on)
    np.testing.assert_allclose(moved.predict_proba(paths), expected, atol=0.02)  # half precision against float32
