"""Time and memory as classes and images grow. Each case is a process of its own, run from this file."""

import dataclasses
import os
import sys
import time

import torch
from measuring import (
    IMAGENET,
    Bench,
    decoop,
    process,
    random_data,
    random_features,
    seconds,
    show,
    write_copies,
    write_photos,
    write_random_clip,
)
from towers import contexts_for

from decoop.backbone.clip import load_backbone
from decoop.backbone.precision import PRECISIONS
from decoop.inputs.classes import Classes
from decoop.methods.cocoop import CoCoOp
from decoop.methods.decoop import DeCoOp
from decoop.training.loop import Monitor
from decoop.training.scoring import score_all

TINY = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 32, "patch_size": 16, "width": 32, "head_width": 16, "layers": 1},
    "text_cfg": {"width": 32, "heads": 2, "layers": 1},
}


class Stopwatch(Monitor):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def epoch_ended(self, stage: str, epoch: int, epochs: int, values: dict[str, torch.Tensor]) -> None:
        values["loss"].item()
        self.ends.append(time.perf_counter())


def run_case(backbone: str, precision: str, case: str, size: int) -> float:
    """Seconds of the last of a few steps with `size` base classes, or of scoring `size` images."""
    clip, watch = load_backbone(backbone, dtype=PRECISIONS[precision]), Stopwatch()
    if case == "scoring":
        contexts = contexts_for(clip).detach()
        model = DeCoOp(contexts, contexts, contexts.new_full((3,), 0.01))
        score, features = model.scorer(clip, Classes(IMAGENET[:500], IMAGENET[500:])), random_features(size, clip)
        return seconds(lambda: score_all(score, features, clip.device), 1, warm_up=False)
    method, options = (CoCoOp, CoCoOp.Options()) if case == "CoCoOp" else (DeCoOp, DeCoOp.Options(detector_epochs=1))
    data = random_data(clip, IMAGENET[:size], dataclasses.replace(method.recipe, epochs=2))
    method.fit(dataclasses.replace(data, monitor=watch), options)
    return watch.ends[-1] - watch.ends[-2]


def classes(bench: Bench) -> None:
    for work, case, sizes in (
        ("A DeCoOp step", "DeCoOp", (250, 500, 1000)),
        ("A CoCoOp step", "CoCoOp", (250, 1000)),
        ("DeCoOp scoring among 1,000 classes", "scoring", (12_500, 50_000)),
    ):
        runs = [process(__file__, bench.backbone_name(), bench.precision, case, size) for size in sizes]
        unit = "embeddings" if case == "scoring" else "base classes"
        measured = "; ".join(f"{float(output):.2f} s, {peak:.1f} GB" for _, peak, output in runs)
        show(f"{work}, {'; '.join(f'{size:,}' for size in sizes)} {unit}", measured)


def streaming(bench: Bench) -> None:
    home = bench.scratch / "streaming"
    os.environ["DECOOP_CACHE"] = str(home / "cache")
    paths = write_photos(home / "photos", 100, (32, 32), ("cat", "dog"))
    decoop("fit", home / "photos", "--backbone", write_random_clip(home / "tiny", TINY), "-o", home / "model")
    measured = []
    for count in (1000, 100_000):
        folder = write_copies(paths, home / str(count), count)
        elapsed, peak, output = decoop(
            "predict", home / "model", folder, "--format", "csv", "--html", home / "sheet.html"
        )
        assert output.count("\n") == count
        measured.append(f"{elapsed:.1f} s, {peak:.3f} GB")
    show("`predict` with a tiny CLIP, 1,000; 100,000 images", "; ".join(measured))


if __name__ == "__main__":
    print(run_case(*sys.argv[1:4], int(sys.argv[4])))
