"""A training step of each method that trains through the towers: its time against the floor, and its memory."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from measuring import IMAGENET, Bench, hardware, process, random_features, show, write_photos

from decoop.api import Backbone, Classes, Shots, TrainingData
from decoop.backbone.devices import choose_device
from decoop.config.registry import method_class
from decoop.methods import promptsrc
from decoop.training.loop import Monitor

SHOTS = 16
LAST_BLOCK = 1 / 6  # of a block's arithmetic: most tokens need only their keys and values there


class Work(NamedTuple):
    """What a method's defaults ask of twelve blocks."""

    frozen_blocks: int = 0  # below the first that it changes
    image_tokens: int = 0  # that it adds
    passes: int = 2  # over the changed blocks: forward, back to the inputs, and perhaps back to the weights
    teacher: bool = False  # whether the images go through those blocks frozen too
    classes: float = 1.0  # the share that a step needs


METHODS = {
    "MaPLe": Work(image_tokens=2),
    "PromptSRC": Work(image_tokens=4, teacher=True),
    "MMA": Work(frozen_blocks=5),  # the branch beside block 5 needs no gradient through that block
    "MMRLpp": Work(frozen_blocks=5, image_tokens=5, teacher=True),
    "CLIPLoRA": Work(),
    "SkipTuning": Work(frozen_blocks=6, passes=3, classes=0.55),
}


class Stopwatch(Monitor):
    """Ends a stage after some steps, and times them all but the first `untimed`."""

    def __init__(self, untimed: int, timed: int) -> None:
        self.untimed, self.timed, self.seconds = untimed, timed, 0.0

    def steps(self, stage: str, steps: range, snapshot: Callable) -> Iterator[int]:
        yield from steps[: self.untimed]
        start, timed = self._now(), steps[self.untimed :][: self.timed]
        yield from timed
        self.seconds = (self._now() - start) / max(1, len(timed))

    def _now(self) -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()


def step_seconds(clip: Backbone, trainer: str, classes: int, photos: Sequence[Path], untimed: int, timed: int) -> float:
    """In the real loop, with its decoding, crops and optimiser."""
    del promptsrc.TEMPLATES[1:]  # their features are made once, before the first step
    method, labels = method_class(trainer), torch.arange(SHOTS * classes, device=clip.device) % classes
    shots = Shots(random_features(len(labels), clip), labels, [photos[n % len(photos)] for n in range(len(labels))])
    watch = Stopwatch(untimed, timed)
    method.fit(
        TrainingData(clip, Classes(IMAGENET[:classes]), shots, recipe=method.recipe, monitor=watch), method.Options()
    )
    return watch.seconds


def floor_flops(clip: Backbone, trainer: str, classes: int) -> float:
    """Of the linear layers alone. Words that prompts begin with in common count once."""
    work, names = METHODS[trainer], IMAGENET[: round(METHODS[trainer].classes * classes)]
    changed, patches = 11 + LAST_BLOCK - work.frozen_blocks, clip.images.vit.tokens
    rows = clip.text.pack([clip.text.tokenize(f"a photo of a {name}.") for name in names], names).rows
    image = patches * (work.frozen_blocks + (changed if work.teacher else 0))
    image += (patches + work.image_tokens) * changed * work.passes
    image *= method_class(trainer).recipe.batch_size
    return 24 * (image * clip.width("image") ** 2 + rows * changed * work.passes * clip.width("text") ** 2)


def main() -> None:
    on_cpu = choose_device().type == "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("time", "memory", "step"), help="step takes two, and is what memory measures")
    parser.add_argument("--only", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--backbone", default="ViT-B/32")
    parser.add_argument("--random-weights", action="store_true", help="of the real size, for a machine with no network")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), args.random_weights, args.backbone, "fp32" if on_cpu else "fp16", None)
        photos = write_photos(bench.scratch / "photos", 64)
        for trainer in args.only:
            if args.part == "time":
                seconds = step_seconds(bench.clip(), trainer, 50, photos, *((1, 3) if on_cpu else (30, 200)))
                floor = floor_flops(bench.clip(), trainer, 50) / bench.matrix_rate
                show(f"{trainer}, a step at 50 classes", f"{seconds:.3g} s; {seconds / floor:.2f}x the floor")
            elif args.part == "memory":
                _, peak, on_card = process(__file__, "step", "--only", trainer, "--backbone", bench.backbone_name())
                show(f"{trainer}, peak memory at 500 classes", f"{peak:.1f} GB{on_card}")
            else:
                step_seconds(bench.clip(), trainer, 500, photos, 2, 0)
                print("" if on_cpu else f", and {torch.cuda.max_memory_reserved() / 1e9:.1f} GB on the card")
        if args.part == "time":
            show(f"Matrix rate ({hardware()})", f"{bench.matrix_rate / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
