"""Decoding images to RGB."""

import contextlib
import hashlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
import pillow_heif
import xxhash
from PIL import Image, ImageOps, UnidentifiedImageError, features

from decoop.errors import DecoopError
from decoop.inputs.deep_images import GUESSED_WHITE, MODES, from_samples, read_deep
from decoop.inputs.profiles import in_srgb
from decoop.inputs.reading import OWN, Reading
from decoop.inputs.tiffs import TIFF_SIGNATURES, read_tiff

# A path, a file's content, a PIL image, or pixels [height, width] or [height, width, channels].
ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

pillow_heif.register_heif_opener()
_AVIF = ("AVIF",) if "avif" in features.modules and features.check_module("avif") else ()  # since Pillow 11.3
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", *_AVIF, "HEIF", "JPEG2000")
# The two give slightly different pixels, enough to move EuroSAT's zero-shot accuracy by a point.
JPEG_LIBRARY = "libjpeg-turbo" if features.check_feature("libjpeg_turbo") else f"libjpeg {features.version('jpg')}"
# What gives the pixels of an image that is read as displayed. Finished runs are known by it, so a new rule
# becomes a field of `Reading` instead.
DECODER = f"{JPEG_LIBRARY}, display rules 2"
MAX_PIXELS = 250_000_000
# CLIP scales the short side up to its input size, so a thin strip would become enormous.
MAX_ASPECT_RATIO = 500
# Pillow's own guard stops below a 200-megapixel phone photo.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def looks_like_image(path: Path) -> bool:
    """By content, whatever the extension. No pixel is read."""
    try:
        with path.open("rb") as file:
            if file.read(4) not in TIFF_SIGNATURES:  # Pillow does not know every kind of TIFF
                Image.open(file, formats=FORMATS)
        return True
    except Exception as error:  # one that is too large or cut short is still an image, to be reported
        return not isinstance(error, UnidentifiedImageError)


def read_image(source: ImageSource, reading: Reading = OWN) -> Image.Image:
    """An RGB image, or a `DecoopError` with the reason."""
    return in_srgb(*read_with_profile(source, reading))


def read_with_profile(source: ImageSource, reading: Reading) -> tuple[Image.Image, bytes | None]:
    """An RGB image, and the profile that `in_srgb` has yet to apply. That costs far less once the image is small."""
    with _opened(source, reading) as image:
        image.load()
        profile = image.info.get("icc_profile") if reading.true_colours else None
        if reading.as_displayed:
            image = _on_white(ImageOps.exif_transpose(image))
        return (in_srgb(image, profile), None) if image.mode in ("L", "CMYK") else (in_srgb(image, None), profile)


def guessed_white(source: ImageSource) -> float | None:
    """Of a deep image that states no range. Of most other images only the header is read."""
    with _opened(source, OWN) as image:
        return image.info.get(GUESSED_WHITE)


def content_key(source: ImageSource) -> bytes:
    """Changes when the picture does, and not when it is moved or renamed."""
    with _explained():
        if isinstance(source, Image.Image | np.ndarray):
            image, samples = read_image(source, Reading()), np.asarray(source)
            # Other readings also go by the scale of deep samples, and by the profile.
            deep = samples.tobytes() if samples.itemsize > 1 else b""
            profile = getattr(source, "info", {}).get("icc_profile") or b""
            return xxhash.xxh3_128_digest(repr(image.size).encode() + image.tobytes() + deep + profile)
        if isinstance(source, bytes):
            return xxhash.xxh3_128_digest(source)
        with Path(source).open("rb", buffering=0) as file:
            return hashlib.file_digest(file, cast(type, xxhash.xxh3_128)).digest()


def describe(source: ImageSource, index: int) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"image {index}"


@contextlib.contextmanager
def _opened(source: ImageSource, reading: Reading) -> Iterator[Image.Image]:
    """At 8 bits, if it is read as displayed. Pillow decodes an ordinary file only when its pixels are asked for."""
    with _explained():
        if isinstance(source, Image.Image | np.ndarray):
            image = source if isinstance(source, Image.Image) else _from_array(source, reading)
            _check_size(*image.size)
            if reading.as_displayed and image.mode[0] in "IF":
                image = from_samples(np.asarray(ImageOps.exif_transpose(image)), reading)
            yield image
            return
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            if reading.as_displayed and (tiff := read_tiff(file, reading, _check_size)):
                yield tiff
                return
            image = Image.open(file, formats=FORMATS)
            _check_size(*image.size)
            yield (read_deep(image, file, reading) if reading.as_displayed else None) or image


def _from_array(pixels: np.ndarray, reading: Reading) -> Image.Image:
    if pixels.ndim == 3 and len(pixels) in MODES and pixels.shape[2] not in MODES:  # channels first, as in torch
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] not in MODES:
        raise DecoopError(f"pixels have the shape [height, width] or [height, width, 3], not {list(pixels.shape)}")
    return from_samples(pixels, reading)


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


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
