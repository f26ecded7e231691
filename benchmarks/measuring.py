"""What the benchmarks share: clocks, the machine's matrix rate, and stand-in data."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import open_clip
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from decoop.backbone.clip import Backbone, load_backbone
from decoop.backbone.devices import choose_device
from decoop.backbone.loading import names
from decoop.backbone.precision import PRECISIONS
from decoop.backbone.towers.linear import FrozenLinear
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.recipe import Recipe
from decoop.training.shots import Shots

IMAGENET = tuple(open_clip.IMAGENET_CLASSNAMES)
EUROSAT = (
    "Annual Crop Land",
    "Forest",
    "Herbaceous Vegetation Land",
    "Highway or Road",
    "Industrial Buildings",
    "Pasture Land",
    "Permanent Crop Land",
    "Residential Buildings",
    "River",
    "Sea or Lake",
)


@dataclass(frozen=True)
class Bench:
    scratch: Path
    random_weights: bool
    backbone: str
    precision: str
    root: Path | None

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    @cached_property
    def eurosat_root(self) -> Path:
        return self.root or write_eurosat(self.scratch / "data")

    def backbone_name(self, name: str = "") -> str:
        name = name or self.backbone
        if not self.random_weights:
            return name
        folder = self.scratch / name.replace("/", "")
        return (
            str(folder)
            if folder.exists()
            else write_random_clip(folder, open_clip.get_model_config(names.resolve(name)[0]))
        )

    def clip(self, name: str = "") -> Backbone:
        return load_backbone(self.backbone_name(name), dtype=self.dtype)

    @cached_property
    def matrix_rate(self) -> float:
        """FLOP/s of the better of torch's product and the packed one, on a large matrix."""
        device = choose_device()
        rows, width = (2048, 1536) if device.type == "cpu" else (16_384, 8192)
        x, weight = (torch.randn(count, width, device=device, dtype=self.dtype) for count in (rows, width))
        packed = FrozenLinear(weight, None, self.dtype)
        return 2 * rows * width**2 / min(seconds(lambda: x @ weight, 20), seconds(lambda: packed(x), 20))


def seconds(work: Callable[[], object], repeats: int = 3, warm_up: bool = True) -> float:
    """The median."""
    times = []
    for _ in range(repeats + warm_up):
        start = time.perf_counter()
        work()
        if choose_device().type != "cpu":
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def process(*words: object) -> tuple[float, float, str]:
    """Runs Python with these arguments: its seconds, its peak memory in GB, and its output."""
    # A process that is forked from this one starts with this one's peak, so a small one stands between.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], check=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", launcher, sys.executable, *map(str, words)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    output, _, last = done.stdout.rstrip().rpartition("\n")
    elapsed, peak = map(float, last.split())
    return elapsed, peak * (1 if sys.platform == "darwin" else 1024) / 1e9, output


def decoop(*words: object) -> tuple[float, float, str]:
    return process("-m", "decoop", *words)


def show(work: str, measured: str) -> None:
    print(f"| {work} | {measured} |", flush=True)


def compare(work: str, ours: float, baseline: float, floor: float | None = None) -> None:
    against_floor = f"; {ours / floor:.2f}x the floor" if floor else ""
    show(work, f"{ours:.3g} s against {baseline:.4g} s: **{baseline / ours:.1f}x**{against_floor}")


def write_random_clip(folder: Path, config: dict) -> str:
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    model = open_clip.CLIP(**config, init_logit_scale=np.log(100))
    safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


def write_photos(
    folder: Path, count: int, size: tuple[int, int] = (500, 375), classes: Sequence[str] = ("",)
) -> list[Path]:
    """JPEGs of blurred noise, each different."""
    paths = [folder / classes[number % len(classes)] / f"{number}.jpg" for number in range(count)]

    def write(number: int, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(number).integers(256, size=(size[1] // 4, size[0] // 4, 3), dtype=np.uint8)
        Image.fromarray(noise).resize(size).save(path, quality=90)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count), paths))
    return paths


def write_copies(paths: Sequence[Path], folder: Path, count: int) -> Path:
    """A folder of `count` images that the cache takes for different ones, since each has its number after its end."""
    folder.mkdir()
    contents = [path.read_bytes() for path in paths]
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(contents[number % len(paths)] + b"%d" % number)
    return folder


def write_eurosat(root: Path) -> Path:
    """A data folder with EuroSAT's class names, image size and 8,100 test images, but only 1,000 to draw shots from."""
    images = root / "eurosat" / "2750"
    paths = write_photos(images, 9110, (64, 64), [str(label) for label in range(10)])
    rows = [[path.relative_to(images).as_posix(), n % 10, EUROSAT[n % 10]] for n, path in enumerate(paths)]
    split = {"train": rows[:1000], "val": rows[1000:1010], "test": rows[1010:]}
    (root / "eurosat" / "split_zhou_EuroSAT.json").write_text(json.dumps(split))
    return root


def random_features(count: int, clip: Backbone) -> Tensor:
    return F.normalize(torch.randn(count, clip.dim, generator=torch.Generator().manual_seed(0)), dim=1).to(clip.device)


def random_data(clip: Backbone, names: tuple[str, ...], recipe: Recipe) -> TrainingData:
    """One batch of shots, so that an epoch is a step."""
    labels = torch.arange(recipe.batch_size, device=clip.device) % len(names)
    return TrainingData(clip, Classes(names), Shots(random_features(len(labels), clip), labels), recipe=recipe)


def hardware() -> str:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{os.cpu_count()} CPU cores"
    return f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}"
