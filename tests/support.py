"""Small stand-ins for real weights and data, and a plain text tower to hold the fast one against."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import open_clip
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from shallow import SHALLOW

from decoop.backbone.clip import Backbone
from decoop.backbone.pretrained import Pretrained

PROJECT = Path(__file__).parents[1]
DATA = Path(__file__).parent / "data"
NAMES = ["red_fox", "green frog", "blue jay", "yellow warbler", "grey heron", "pink flamingo"]
COLOURS = [(220, 40, 30), (40, 200, 50), (30, 60, 220), (230, 220, 40), (120, 120, 120), (240, 130, 200)]
# Keys that make each trainer quick.
SHORT = {
    "DeCoOp": ["OPTIM.MAX_EPOCH", 3, "TRAINER.DECOOP.DETECTOR_EPOCHS", 3],
    "SHIP": ["OPTIM.MAX_EPOCH", 3, "TRAINER.SHIP.GENERATOR_EPOCHS", 2],
    "CoCoOp": ["OPTIM.MAX_EPOCH", 2],
    "CoOp": ["OPTIM.MAX_EPOCH", 3],
    "KgCoOp": ["OPTIM.MAX_EPOCH", 3],
    "GMoP": ["OPTIM.MAX_EPOCH", 3],
    "DePt": ["OPTIM.MAX_EPOCH", 3],
    **SHALLOW,
}


def write_tiny_clip(folder, seed=0, dim=32, **text_options):
    """A random CLIP in open_clip's folder format. Its weights come from numpy, so every torch gives the same."""
    config = {
        "embed_dim": dim,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 224, "patch_size": 56, "width": 32, "head_width": 16, "layers": 2},
        "text_cfg": {"width": 32, "heads": 2, "layers": 2, **text_options},
    }
    rng, state = np.random.RandomState(seed), open_clip.CLIP(**config).state_dict()
    for key in sorted(state):
        shape = state[key].shape
        noise = torch.tensor(rng.standard_normal(shape), dtype=torch.float32)
        is_gain = "ln_" in key and key.endswith("weight")
        state[key] = is_gain + noise * (1 / shape[1:].numel() ** 0.5 if len(shape) > 1 else 0.1)
    state["logit_scale"] = torch.tensor(100.0).log()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    safetensors.torch.save_file(state, folder / "open_clip_model.safetensors")
    return str(folder)


def backbone_of(*arguments, **options):
    return Backbone(Pretrained(*arguments, **options))


def tiny_siglip(**timm_options):
    vision = {
        "image_size": 32,
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_pool": "map",
        "timm_proj": "none",
    }
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:  # open_clip 3 has no way to pass these on to timm
        patch.setattr(timm, "create_model", partial(timm.create_model, **sizes | timm_options))
        model = open_clip.CustomTextCLIP(32, vision, {"width": 32, "heads": 2, "layers": 1})
    for parameter in model.visual.parameters():  # timm starts the biases at zero, which would hide a missing one
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.visual.preprocess_cfg = {"size": 32, "mean": (0.5,) * 3, "std": (0.5,) * 3, "resize_mode": "squash"}
    return backbone_of("tiny SigLIP", model, open_clip.SimpleTokenizer())


def picture(label, number, size=(40, 30)):
    noise = np.random.RandomState(1000 * label + number).normal(COLOURS[label], 25, (size[1] // 5, size[0] // 5, 3))
    return Image.fromarray(noise.clip(0, 255).astype(np.uint8)).resize(size)


def write_picture(path, label, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(label, number).save(path, "PNG")
    return path


def write_photos(folder, labels=range(3), numbers=range(6)):
    for label in labels:
        for number in numbers:
            write_picture(folder / NAMES[label] / f"{number}.png", label, number)
    return folder


def write_benchmark(home, images, split_file, names=NAMES):
    """Six training, one validation and four test images of each class."""
    split = {"train": [], "val": [], "test": []}
    for label, name in enumerate(names):
        for number, part in enumerate(6 * ["train"] + ["val"] + 4 * ["test"]):
            write_picture(home / images / f"c{label}" / f"{number}.jpg", label, number)
            split[part].append([f"c{label}/{number}.jpg", label, name])
    (home / split_file).write_text(json.dumps(split))


def write_eurosat(root, names=NAMES):
    write_benchmark(root / "eurosat", "2750", "split_zhou_EuroSAT.json", names)
    return root


def edit_split(root, change):
    path = root / "eurosat" / "split_zhou_EuroSAT.json"
    split = json.loads(path.read_text())
    change(split)
    path.write_text(json.dumps(split))


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def predictions_in(folder):
    with np.load(folder / "predictions.npz") as arrays:
        return dict(arrays)


def prompt_vectors(clip, names, length):
    """Token ids [names, 77] and word vectors [names, 77, width] with placeholders where the context goes."""
    tokens = clip.tokenizer([f"{'X ' * length}{name.replace('_', ' ')}." for name in names]).to(clip.device)
    return tokens, clip.model.token_embedding(tokens)


def plain_text_features(clip, context, names, position="end"):
    """open_clip's own tower on all 77 tokens. `context` is [length, width]."""
    model, length = clip.model, len(context)
    tokens, vectors = prompt_vectors(clip, names, length)
    rows = []
    for name, row in zip(names, vectors, strict=True):
        name_end = 1 + length + len(clip.tokenizer.encode(name.replace("_", " ")))
        cut = {"end": length, "middle": length // 2, "front": 0}[position]
        rows.append(torch.cat([row[:1], context[:cut], row[1 + length : name_end], context[cut:], row[name_end:]]))
    x = model.ln_final(model.transformer(torch.stack(rows) + model.positional_embedding, attn_mask=model.attn_mask))
    return F.normalize(x[range(len(names)), tokens.argmax(dim=1)] @ model.text_projection, dim=-1)


def write_coop_checkpoint(run, clip, context, names, epoch=2, log=None, **more):
    """As Dassl writes one: half precision, and a live scheduler inside the warm-up scheduler's state."""
    _, vectors = prompt_vectors(clip, names, context.shape[-2])
    state = {"ctx": context, "token_prefix": vectors[:, :1], "token_suffix": vectors[:, 1 + context.shape[-2] :]}
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    scheduler = {"successor": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)}
    state = {key: value.half().cpu() for key, value in (state | more).items()}
    (run / "prompt_learner").mkdir(parents=True, exist_ok=True)
    torch.save({"state_dict": state, "scheduler": scheduler}, run / "prompt_learner" / f"model.pth.tar-{epoch}")
    if log:
        (run / "log.txt").write_text(f"************\n** Config **\n************\n{log}\nCollecting env info ...\n")
    return run
