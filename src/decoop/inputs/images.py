"""Decoding images to RGB."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
import xxhash
from PIL import Image, ImageOps, UnidentifiedImageError, features

from decoop.errors import DecoopError

ImageSource = str | os.PathLike[str] | Image.Image

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "JPEG2000")
# The two give slightly different pixels, enough to move EuroSAT's zero-shot accuracy by a point.
JPEG_LIBRARY = "libjpeg-turbo" if features.check_feature("libjpeg_turbo") else f"libjpeg {features.version('jpg')}"
MAX_PIXELS = 250_000_000
# CLIP scales the short side up to its input size, so a thin strip would become enormous.
MAX_ASPECT_RATIO = 500
# Pillow's own guard stops below a 200-megapixel phone photo.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def open_header(path: str | os.PathLike[str]) -> Image.Image:
    """Opens by content, whatever the extension. No pixel is read yet."""
    return Image.open(path, formats=FORMATS)


def looks_like_image(path: Path) -> bool:
    try:
        with open_header(path):
            return True
    except Exception as error:  # one that is too large or cut short is still an image, to be reported
        return not isinstance(error, UnidentifiedImageError)


def read_image(source: ImageSource, *, as_displayed: bool) -> Image.Image:
    """An RGB image, or a `DecoopError` with the reason.

    `as_displayed` gives what a viewer shows: upright, on white, at 8 bits. Benchmarks turn it off, since
    published numbers come from a bare conversion.
    """
    with _explained(), contextlib.ExitStack() as stack:
        image = source if isinstance(source, Image.Image) else stack.enter_context(open_header(source))
        _check_size(*image.size)
        image.load()
        if as_displayed:
            image = _on_white(_eight_bit(ImageOps.exif_transpose(image)))
        return image if image.mode == "RGB" else image.convert("RGB")


def content_key(source: ImageSource) -> bytes:
    """Changes when the picture does, and not when it is moved or renamed."""
    with _explained():
        if isinstance(source, Image.Image):
            image = read_image(source, as_displayed=True)
            return xxhash.xxh3_128_digest(repr(image.size).encode() + image.tobytes())
        with Path(source).open("rb", buffering=0) as file:
            return hashlib.file_digest(file, cast(type, xxhash.xxh3_128)).digest()


def describe(source: ImageSource, index: int) -> str:
    return f"image {index}" if isinstance(source, Image.Image) else os.fspath(source)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise DecoopError(f"damaged, or not one of {', '.join(FORMATS)}") from error
    except Image.DecompressionBombError as error:
        raise DecoopError(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise many types on damaged files
        raise DecoopError(getattr(error, "strerror", None) or str(error)) from error


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise DecoopError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")
    if not 0 < max(width, height) <= MAX_ASPECT_RATIO * min(width, height):
        raise DecoopError(f"{width} x {height} is thinner than the limit of {MAX_ASPECT_RATIO} to 1")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow would clip deep greyscale at 255, which turns it white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit modes state no range: take the smallest usual one that holds the values
        white = next((top for top in (1.0, 255.0, 65535.0) if values.max() <= top), float(values.max()))
    return Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
