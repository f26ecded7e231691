"""The images from which own_tasks.py draws its tasks: about 2,400, so that a CPU embeds them in minutes.

The data folder is that of photo_tasks.py, and also holds the repositories `butterflies`, `cifar100` and `resisc`.
"""

import csv
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.vocabulary import general_words
from decoop.backbone.wording import spoken
from decoop.datasets.layouts import read_split_file
from decoop.inputs.reading import OWN

Rows = list[tuple[str, Path | Image.Image]]  # each image after the name of its class
Group = dict[str, np.ndarray]  # for the name of each class, its embeddings [images, dim]

# CIFAR-100's classes, by the broad class that they belong to.
BROAD = {
    "animal": "bear camel chimpanzee crab dolphin elephant fox kangaroo lion lizard rabbit snake squirrel turtle",
    "vehicle": "bicycle bus motorcycle pickup_truck streetcar tank tractor train",
    "furniture": "bed chair couch table wardrobe",
    "person": "baby boy girl man woman",
    "plant": "oak_tree orchid palm_tree pine_tree sunflower tulip",
    "building": "castle house skyscraper",
}


def _some(classes: dict[str, list[Path]], images: int, most_classes: int = 100) -> Rows:
    rng = random.Random(0)
    names = rng.sample(sorted(classes), min(most_classes, len(classes)))
    return [(name, path) for name in names for path in rng.sample(classes[name], min(images, len(classes[name])))]


def _folders(root: Path) -> dict[str, list[Path]]:
    return {folder.name.replace("_", " "): sorted(folder.iterdir()) for folder in root.iterdir()}


def _by_name(rows: Iterator[tuple[str, Path]]) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    for name, path in rows:
        classes.setdefault(name, []).append(path)
    return classes


def _split(folder: Path, title: str, images: str) -> dict[str, list[Path]]:
    splits = read_split_file(folder / f"split_zhou_{title}.json", folder / images)
    return _by_name((splits.classnames[label], folder / images / path) for path, label in splits.test)


def _groceries(data: Path, part: str) -> dict[str, list[Path]]:
    root = data / "grocery" / "dataset"

    def table(name: str) -> list[list[str]]:
        return list(csv.reader((root / name).read_text(encoding="utf-8").splitlines()))

    products = table("classes.csv")[1:]
    names = [row[0].replace("-", " ") for row in products]
    if part == "catalogue":
        return {name: [root / row[4].lstrip("/")] for name, row in zip(names, products, strict=True)}
    return _by_name((names[int(row[1])], root / row[0]) for row in table(f"{part}.txt"))


def _wide_cats(data: Path, *, on_grey: bool) -> Rows:
    """Each cat fills one end of a 4:1 image. The rest is grey, or an aerial view of farmland."""
    rng, fields = random.Random(0), _folders(data / "resisc" / "NWPU-RESISC12" / "train")["farmland"]
    rows: Rows = []
    for name, path in _some(_folders(data / "cats"), 3):
        field = Image.open(rng.choice(fields)).convert("RGB").resize((1024, 256))
        image = Image.new("RGB", field.size, "grey") if on_grey else field
        image.paste(ImageOps.fit(Image.open(path), (256, 256)), (rng.choice((0, 768)), 0))  # type: ignore[arg-type]
        rows.append((name, image))
    return rows


def _pages(_: Path) -> Rows:
    rng = random.Random(0)
    rows: Rows = []
    for _number in range(24):
        page, size = Image.new("L", (600, 800), rng.randint(215, 255)), rng.randint(11, 22)
        lines = [
            " ".join(rng.choices(general_words(), k=rng.choice((0, 110, 130)) // size)) for _ in range(550 // size)
        ]
        ImageDraw.Draw(page).multiline_text((50, 50), "\n".join(lines), 0, ImageFont.load_default(size))
        rows.append(("page", page.rotate(rng.uniform(-3, 3), Image.Resampling.BICUBIC, fillcolor=120)))
    return rows


def _cifar(data: Path) -> Rows:
    folders = _folders(data / "cifar100" / "test")
    return _some({name: folders[name] for name in map(spoken, " ".join(BROAD.values()).split())}, 8)


def _butterflies(data: Path) -> Rows:
    return [(name.lower(), path) for name, path in _some(_folders(data / "butterflies" / "train"), 14, 30)]


GROUPS: dict[str, Callable[[Path], Rows]] = {
    "butterflies": _butterflies,
    "cifar": _cifar,
    "catalogue": lambda data: _some(_groceries(data, "catalogue"), 1, 40),
    "groceries": lambda data: _some(_groceries(data, "test"), 8, 40),
    "cats": lambda data: _some(_folders(data / "cats"), 26),
    "aerial": lambda data: _some(_folders(data / "resisc" / "NWPU-RESISC12" / "test"), 14),
    "pages": _pages,
    "flowers": lambda data: _some(_split(data / "oxford_flowers", "OxfordFlowers", "jpg"), 10, 16),
    "satellite": lambda data: _some(_split(data / "eurosat", "EuroSAT", "2750"), 20),
    "cats on grey": lambda data: _wide_cats(data, on_grey=True),
    "cats on farmland": lambda data: _wide_cats(data, on_grey=False),
    "other groceries": lambda data: _some(_groceries(data, "train"), 3, 40),  # taken on other visits to the shops
}


def embedded(group: str, clip: Backbone, data: Path, work: Path) -> Group:
    """It is kept in the folder `work`."""
    if not (file := work / f"{group}.npz").exists():
        names, images = zip(*GROUPS[group](data), strict=True)
        features = ImageEncoder(clip, OWN)(images).numpy()
        np.savez(file, **{name: features[np.array(names) == name] for name in sorted(set(names))})
    return dict(np.load(file))
