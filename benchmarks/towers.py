"""The two towers against the baseline and the arithmetic floor, with a check that both give the same."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from baseline import PlainPrompts, encode_files
from measuring import IMAGENET, Bench, compare, random_features, seconds, show, write_photos
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.devices import choose_device
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.inputs.reading import Reading
from decoop.methods.cocoop import CoCoOp
from decoop.training.dense import Dense
from decoop.training.prompts import ContextOptions, Prompts

PROMPTS, LENGTH = 3, 16
BASELINE_CHUNK = 50  # names whose activations the baseline can hold at once


def flops_per_token(tower: torch.nn.Module) -> int:
    """Of one forward pass, in the linear layers alone. A backward pass to the input takes as many."""
    return 2 * sum(weight.numel() for weight in tower.parameters() if weight.ndim == 2)


def contexts_for(clip: Backbone, count: int = PROMPTS, length: int = LENGTH) -> Tensor:
    return ContextOptions(n_ctx=length).start(clip, torch.Generator().manual_seed(0), count).requires_grad_()


def fast_step(clip: Backbone, names: Sequence[str]) -> Callable[[], object]:
    prompts, contexts = Prompts(clip, names, LENGTH), contexts_for(clip)
    return lambda: prompts(contexts).sum().backward()


def plain_step(clip: Backbone, names: Sequence[str]) -> Callable[[], object]:
    plain, contexts = PlainPrompts(clip, names, LENGTH), contexts_for(clip)
    return lambda: [plain(context).sum().backward() for context in contexts]


def step_floor(bench: Bench, clip: Backbone, names: Sequence[str]) -> float:
    """The prefix once, and each name's own tokens with its full stop and end token."""
    tokens = 1 + LENGTH + sum(len(clip.text.tokenize(f"{name}.")) + 1 for name in names)
    return 2 * PROMPTS * tokens * flops_per_token(clip.model.transformer) / bench.matrix_rate


def image_floor(bench: Bench, clip: Backbone) -> float:
    visual = clip.model.visual
    return len(visual.positional_embedding) * flops_per_token(visual.transformer) / bench.matrix_rate


def parity(bench: Bench) -> None:
    clip, names = bench.clip(), IMAGENET[:20]
    context, images = contexts_for(clip, 1), random_features(8, clip)
    outputs = Prompts(clip, names, LENGTH)(context)[0], PlainPrompts(clip, names, LENGTH)(context[0])
    fast, plain = (torch.autograd.grad((images @ output.T).square().sum(), context)[0] for output in outputs)
    paths = write_photos(bench.scratch / "parity", 8)
    gaps = {
        "text features": (outputs[0] - outputs[1]).abs().max().item(),
        "relative gradient": ((fast - plain).norm() / plain.norm()).item(),
        "image features": (
            ImageEncoder(clip, Reading(as_displayed=False))(paths, cached=False) - encode_files(clip, paths)
        )
        .abs()
        .max()
        .item(),
    }
    show("Largest difference from the baseline", ", ".join(f"{name} {gap:.0e}" for name, gap in gaps.items()))
    if bench.dtype == torch.float32 and max(gaps.values()) > 1e-4:
        raise SystemExit("The fast towers differ from open_clip's by more than 1e-4.")


def text_step(bench: Bench) -> None:
    clip = bench.clip()
    chunk = seconds(plain_step(clip, IMAGENET[:BASELINE_CHUNK]), 1)
    for count in (5, 50, 500):
        names = IMAGENET[:count]
        ours = seconds(fast_step(clip, names), max(2, 100 // count))
        baseline = seconds(plain_step(clip, names)) if count < BASELINE_CHUNK else chunk * count / BASELINE_CHUNK
        scaled = f" (baseline scaled from {BASELINE_CHUNK})" * (count > BASELINE_CHUNK)
        compare(f"Text step, 3 prompts, {count} ImageNet names{scaled}", ours, baseline, step_floor(bench, clip, names))


def cocoop(bench: Bench) -> None:
    clip, names, rng = bench.clip(), IMAGENET[:100], torch.Generator().manual_seed(0)
    layers = Dense.uniform(clip.dim, 32, rng, clip.device), Dense.uniform(32, clip.text.width, rng, clip.device)
    model, images = CoCoOp(contexts_for(clip, 1, 4), *layers), random_features(8, clip)
    prompts, plain = Prompts(clip, names, 4), PlainPrompts(clip, names, 4)

    def plain_logits() -> Tensor:
        return plain(model.context[0] + model.expand(model.squeeze(images[0]).relu())) @ images[0]

    ours = seconds(lambda: model.logits(prompts, images[:1]).sum().backward(), 5)
    compare("CoCoOp, a training step at 100 classes", ours, seconds(lambda: plain_logits().sum().backward(), 1))
    with torch.no_grad():
        ours = seconds(lambda: model.logits(prompts, images)) / len(images)
        compare("CoCoOp, a scored image at 100 classes", ours, seconds(plain_logits, 1))


def images(bench: Bench) -> None:
    """Each call starts its own worker processes, and that time counts."""
    distinct = write_photos(bench.scratch / "photos", 256 if choose_device().type == "cpu" else 8192)
    for name, count in (("ViT-B/16", 128), ("ViT-B/32", 256)):
        clip = bench.clip(name)
        repeats, paths = (1, distinct[:count]) if clip.device.type == "cpu" else (3, distinct)
        encoders = partial(ImageEncoder(clip, Reading(as_displayed=False)), cached=False), partial(encode_files, clip)
        for encode in encoders:
            encode(paths[:32])
        ours = seconds(partial(encoders[0], paths), repeats, warm_up=False) / len(paths)
        baseline = seconds(partial(encoders[1], paths), 1, warm_up=False) / len(paths)
        compare(
            f"An image from a 500 x 375 JPEG, {name} ({1 / ours:,.0f} a second)",
            ours,
            baseline,
            image_floor(bench, clip),
        )
