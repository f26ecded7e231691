"""Views of an image: Dassl's random crop and flip, repeatable for each image and view, and fixed turns."""

import math
import random
from dataclasses import dataclass

from PIL import Image, ImageOps


@dataclass(frozen=True)
class View:
    """One random draw for every image. The same `seed` always gives the same draw."""

    seed: str
    crop_scale: tuple[float, float] | None
    flip: bool

    def __call__(self, image: Image.Image, identity: str, size: tuple[int, int]) -> Image.Image:
        # torchvision's transforms draw from one global generator, which decoding threads would race for.
        rng = random.Random(f"{self.seed} {identity}")
        if self.crop_scale:
            image = image.crop(_random_box(image.size, self.crop_scale, rng))
            image = image.resize(size, Image.Resampling.BICUBIC)
        return ImageOps.mirror(image) if self.flip and rng.random() < 0.5 else image


@dataclass(frozen=True)
class Views:
    """Several views of each test image. The first is the image as it is, and the others are the same for every seed."""

    count: int
    crop_scale: tuple[float, float] = (0.08, 1.0)  # of the image's area
    flip: bool = True

    def each(self) -> tuple[View | None, ...]:
        return None, *(View(f"test {number}", self.crop_scale, self.flip) for number in range(1, self.count))


@dataclass(frozen=True)
class Turn:
    """The whole image, mirrored or turned."""

    how: Image.Transpose

    def __call__(self, image: Image.Image, identity: str, size: tuple[int, int]) -> Image.Image:
        return image.transpose(self.how)

    def each(self) -> tuple["Turn"]:
        return (self,)


AnyView = View | Turn | None  # None is the image as it is
# The eight symmetries of a square: two upright, then four on their side, then two upside down.
_TURNS = ("FLIP_LEFT_RIGHT", "TRANSVERSE", "ROTATE_90", "TRANSPOSE", "ROTATE_270", "FLIP_TOP_BOTTOM", "ROTATE_180")
TURNS = (None, *(Turn(Image.Transpose[name]) for name in _TURNS))


def _random_box(size: tuple[int, int], scale: tuple[float, float], rng: random.Random) -> tuple[int, int, int, int]:
    """Distributed as torchvision's RandomResizedCrop: ten tries, then the centre."""
    full_width, full_height = size
    for _ in range(10):
        area = full_width * full_height * rng.uniform(*scale)
        ratio = (4 / 3) ** rng.uniform(-1, 1)
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < width <= full_width and 0 < height <= full_height:
            left, top = rng.randint(0, full_width - width), rng.randint(0, full_height - height)
            break
    else:
        width, height = (min(full_width, round(full_height * 4 / 3)), min(full_height, round(full_width * 4 / 3)))
        left, top = (full_width - width) // 2, (full_height - height) // 2
    return left, top, left + width, top + height
