"""Local weights give the right model or an error."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path, PureWindowsPath

import open_clip
import pytest
import safetensors.torch
import torch

from decoop.backbone import clip as clip_module
from decoop.backbone.clip import load_backbone
from decoop.backbone.loading import names, weights
from decoop.backbone.loading.torchscript import read_torchscript
from decoop.errors import DecoopError

HALF = (0.5, 0.5, 0.5)
SNAPSHOT = "hub/models--timm--vit_base_patch32_clip_224.openai/snapshots/0123"


def load(name):
    clip_module._load.cache_clear()
    return load_backbone(str(name), torch.device("cpu"))


@pytest.fixture
def file(tiny, tmp_path, monkeypatch):
    """Weights for ViT-B-32, which is made tiny. open_clip's tags for it stay as they are."""
    config = json.loads(Path(tiny, names.CONFIG_FILE).read_text())["model_cfg"]
    for name in ("ViT-B-32", "ViT-B-32-quickgelu", "ViT-B-16-SigLIP2"):
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, name, config | {"quick_gelu": "quick" in name})
    return Path(shutil.copy(Path(tiny, weights.HUB_FILE), tmp_path / "weights.safetensors"))


def write_openai_file(path, state):
    """Laid out as OpenAI's: a traced model in half precision, with three numbers beside the weights."""

    class Node(torch.nn.Module):
        def forward(self, x):
            return x + 1

    root = Node()
    for key, value in state.items():
        node, (*parents, leaf) = root, key.split(".")
        for parent in parents:
            if not hasattr(node, parent):
                node.add_module(parent, Node())
            node = getattr(node, parent)
        node.register_parameter(leaf, torch.nn.Parameter(value.half()))
    for key, number in {"input_resolution": 224, "context_length": 77, "vocab_size": 49408}.items():
        root.register_buffer(key, torch.tensor(number))
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.jit.trace(root, torch.zeros(1)).save(str(path))
    return path


def test_a_file_that_could_need_either_activation_must_be_given_a_tag(file, tiny):
    with pytest.raises(DecoopError, match="ViT-B-32:TAG:FILE"):
        load(f"ViT-B-32:{file}")
    for name in ("ViT-B/32", "ViT-B-32:openai", "ViT-B-32-quickgelu"):
        assert load(f"{name}:{file}").fingerprint == load(tiny).fingerprint
    plain = load(f"ViT-B-32:laion2b_s34b_b79k:{file}")
    assert isinstance(plain.model.transformer.resblocks[0].mlp.gelu, torch.nn.GELU)
    assert load(plain.name).fingerprint == plain.fingerprint != load(tiny).fingerprint


@pytest.mark.parametrize("name", ["SigLIP2-B/16", "ViT-B-16-SigLIP2", "ViT-B-16-SigLIP2:webli"])
def test_a_file_keeps_its_tags_preprocessing(file, name):
    preprocessing = load(f"{name}:{file}").preprocessing
    assert (preprocessing["mean"], preprocessing["std"], preprocessing["resize_mode"]) == (HALF, HALF, "squash")


def test_paths_into_the_hugging_face_cache(file, tiny, tmp_path):
    snapshot = tmp_path / SNAPSHOT
    blob, link = snapshot.parents[1] / "blobs" / "abcd", snapshot / weights.HUB_FILE
    for folder in (snapshot, blob.parent):
        folder.mkdir(parents=True)
    link.symlink_to(file.rename(blob))
    for name in (link, blob, snapshot, f"ViT-B/32:{link}", f"ViT-B-32:{link}", f"ViT-B-32:{blob}"):
        assert load(name).fingerprint == load(tiny).fingerprint
    with pytest.raises(DecoopError, match="another activation"):
        load(f"ViT-B-32:laion2b_s34b_b79k:{link}")


def test_the_config_beside_a_file_settles_its_activation(file, tiny):
    beside = Path(tiny, weights.HUB_FILE)
    assert load(f"ViT-B-32:{beside}").fingerprint == load(tiny).fingerprint
    with pytest.raises(DecoopError, match=f"as just {tiny}"):
        load(f"SigLIP2-B/16:{beside}")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_openais_own_file(file, tmp_path, monkeypatch):
    state = {key: value.half() for key, value in safetensors.torch.load_file(file).items()}
    safetensors.torch.save_file(state, file)
    own, expected = write_openai_file(tmp_path / ".cache/clip/ViT-B-32.pt", state), load(f"ViT-B/32:{file}")
    torch.testing.assert_close(read_torchscript(own), dict(torch.jit.load(own).state_dict()), rtol=0, atol=0)

    def offline(config):
        raise FileNotFoundError("no network")

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(torch.jit, "load", None)
    monkeypatch.setattr(weights, "cached_hub_file", lambda *_: None)
    monkeypatch.setattr(open_clip, "download_pretrained", offline)
    for name in (own, "ViT-B/32:~/.cache/clip/ViT-B-32.pt", f"ViT-B-32:{own}", "ViT-B/32"):
        assert load(name).fingerprint == expected.fingerprint
    with pytest.raises(DecoopError, match="no network"):
        load("ViT-B-32:laion2b_s34b_b79k")


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_no_code_in_a_weights_file_is_run(file):
    with zipfile.ZipFile("script.pt", "w") as archive:
        archive.writestr("script/data.pkl", pickle.dumps(Touch()))
        archive.writestr("script/constants.pkl", pickle.dumps(()))
    torch.save({"state_dict": Touch()}, "pickled.pt")
    for name in ("script.pt", "pickled.pt"):
        with pytest.raises(DecoopError, match="Cannot load the weights"):
            load(f"ViT-B/32:{name}")
    assert not Path("ran").exists()


def test_a_training_checkpoint_of_open_clip(file, tiny):
    torch.save({"state_dict": {f"module.{k}": v for k, v in safetensors.torch.load_file(file).items()}}, "epoch_3.pt")
    assert load("ViT-B/32:epoch_3.pt").fingerprint == load(tiny).fingerprint
    with pytest.raises(DecoopError, match="does not say which model"):
        load("epoch_3.pt")


def test_weights_for_another_image_size_are_not_interpolated(file):
    state = safetensors.torch.load_file(file) | {"visual.positional_embedding": torch.zeros(37, 32)}
    safetensors.torch.save_file(state, "larger.safetensors")
    with pytest.raises(DecoopError, match=r"another model's.*\(37, 32\), not \(17, 32\)"):
        load("ViT-B/32:larger.safetensors")


def test_the_fingerprint_follows_a_file_that_is_replaced(file, other_tiny):
    before = load(f"ViT-B/32:{file}").fingerprint
    shutil.copy(Path(other_tiny, weights.HUB_FILE), file)
    assert load(f"ViT-B/32:{file}").fingerprint == load(other_tiny).fingerprint != before


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda kept: kept[:9], lambda kept: b"\xff" + kept, lambda kept: kept[1:]]
)
def test_a_damaged_fingerprint_in_the_cache_is_computed_again(file, damage):
    before = load(f"ViT-B/32:{file}").fingerprint
    (memo,) = Path("cache/fingerprints").iterdir()
    memo.write_bytes(damage(memo.read_bytes()))
    assert load(f"ViT-B/32:{file}").fingerprint == before


def test_images_need_no_tokenizer(tiny, monkeypatch):
    monkeypatch.setattr("decoop.backbone.pretrained.load_tokenizer", None)
    clip = load(tiny)
    assert clip.images(torch.zeros(1, 224, 224, 3, dtype=torch.uint8).numpy()).shape == (1, clip.dim)


def test_the_fingerprint_of_real_weights_is_what_saved_models_hold(real_clip):
    assert real_clip.fingerprint == "3fb8a4a2c297fe12"


@pytest.mark.parametrize("name", names.OPENAI_MODELS)
def test_openais_names_are_open_clips_models_with_quick_gelu(name):
    source = names.resolve(name)
    assert open_clip.get_model_config(source.model)["quick_gelu"]
    assert open_clip.is_pretrained_cfg(source.model, "openai")
    assert names.resolve(source.model.removesuffix("-quickgelu") + ":openai") == source


def test_the_336_pixel_model():
    model = names.resolve("ViT-L/14@336px").model
    assert open_clip.get_model_config(model)["vision_cfg"]["image_size"] == 336
    assert names.OPENAI_FILES["ViT-L-14-336"] == "ViT-L-14-336px.pt"


def test_a_drive_letter_is_part_of_the_file(monkeypatch):
    class OnWindows(PureWindowsPath):
        def is_file(self):
            return False

    monkeypatch.setattr(names, "_absolute", OnWindows)
    for name in (r"ViT-B/16:C:\weights\clip.pt", r"ViT-B-16:openai:C:\weights\clip.pt"):
        assert names.portable(name) == "ViT-B/16:C:/weights/clip.pt"
