"""The TIFFs that Pillow refuses or misreads: deep ones, rare layouts and compressions, and ImageJ's composites."""

import re
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from decoop.errors import DecoopError
from decoop.inputs.deep_images import from_samples, leading_bytes
from decoop.inputs.reading import Reading

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# ImageJ's red, green, blue, grey, cyan, magenta and yellow, for channels without a colour table.
CHANNEL_COLOURS = ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0))


def read_tiff(file: BinaryIO, reading: Reading, check_size: Callable[[int, int], None]) -> Image.Image | None:
    """None for any other file, and for a TIFF that Pillow reads well."""
    if leading_bytes(file, 4) not in TIFF_SIGNATURES:
        return None
    from tifffile import PHOTOMETRIC, SAMPLEFORMAT, TiffFile

    with TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        if page.is_reduced:
            raise DecoopError("a camera's raw file, or another that starts with a preview. Export it as JPEG or PNG")
        check_size(page.imagewidth, page.imagelength)
        if reading.true_colours and _is_composite(tiff):
            return _composite(tiff, reading)
        is_deep = page.bitspersample > 8 or page.sampleformat != SAMPLEFORMAT.UINT
        # Of bands that are stored one after the other, Pillow may show just the first.
        has_bands = reading.true_colours and page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 2
        return _picture(tiff, reading) if is_deep or has_bands or not _pillow_opens(file) else None


def _pillow_opens(file: BinaryIO) -> bool:
    if leading_bytes(file, 4) == b"MM\0+":  # Pillow takes a big-endian BigTIFF for a classic one
        return False
    try:
        return bool(Image.open(file, formats=["TIFF"]))
    except UnidentifiedImageError:
        return False


def _picture(tiff: Any, reading: Reading) -> Image.Image:
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

    page = tiff.pages.first
    alphas: dict[int, str] = {EXTRASAMPLE.UNASSALPHA: "A", EXTRASAMPLE.ASSOCALPHA: "a"}
    alpha = "".join(alphas.get(kind, "") for kind in page.extrasamples[-1:])
    bands = page.samplesperpixel - len(alpha)
    colours = {
        PHOTOMETRIC.MINISBLACK: "RGB" if bands == 3 else "L",  # GDAL marks colour pictures so
        PHOTOMETRIC.MINISWHITE: "L",
        PHOTOMETRIC.PALETTE: "P",
        PHOTOMETRIC.RGB: "RGB",
        PHOTOMETRIC.YCBCR: "RGB" if page.compression == COMPRESSION.JPEG else None,  # which that decoder converts
        PHOTOMETRIC.SEPARATED: "CMYK",
    }.get(PHOTOMETRIC(page.photometric))
    if not colours or page.imagedepth > 1 or bands != len(colours):
        raise DecoopError(
            f"a TIFF of {page.samplesperpixel} band(s) that are not grey, RGB or CMYK. Export the picture that you "
            "mean as RGB"
        )
    samples = np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray()
    if colours == "P":
        image = from_samples(page.colormap.T[samples], reading, stated=65535)
    else:
        is_full = page.bitspersample % 8 or colours == "CMYK"  # pale inks are not a sensor with fewer bits
        bits = page.bitspersample if is_full else reading.true_colours and _stated_bits(tiff)
        image = from_samples(samples, reading, colours + alpha, 2**bits - 1 if bits else None)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            image = image.point([*range(255, -1, -1), *range(256 * len(alpha))])
        image = image.convert(colours + alpha.upper())
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
    image.info["icc_profile"] = page.tags.valueof(ExifTags.Base.InterColorProfile)
    return image


def _stated_bits(tiff: Any) -> int | None:
    """Of the sensor. Many programs write the sample's size there, or the image's own maximum, which say nothing."""
    page = tiff.pages.first
    ome = re.search(r'SignificantBits="(\d+)"', tiff.ome_metadata or "")
    bits = int(ome[1]) if ome else np.log2(np.max(page.tags.valueof(ExifTags.Base.MaxSampleValue, 0)) + 1.0)
    return int(bits) if page.dtype.kind == "u" and bits in range(8, page.bitspersample) else None


def _is_composite(tiff: Any) -> bool:
    imagej = tiff.imagej_metadata or {}
    is_grey = tiff.pages.first.samplesperpixel == 1
    return is_grey and imagej.get("channels", 1) > 1 and imagej.get("mode") in ("composite", "color")


def _composite(tiff: Any, reading: Reading) -> Image.Image:
    """As ImageJ shows it: the sum of the channels, each within its display range and in its own colours."""
    imagej, count = tiff.imagej_metadata, tiff.imagej_metadata["channels"]
    if count > len(CHANNEL_COLOURS):
        raise DecoopError(f"an ImageJ composite of {count} channels. Export the picture that you mean as RGB")
    tables = imagej.get("LUTs") or [np.outer(colour, range(256)) for colour in CHANNEL_COLOURS]  # each is [3, 256]
    planes = np.concatenate([tiff.pages[channel].asarray() for channel in range(count)])  # [count * height, width]
    if "Ranges" in imagej:
        low, high = np.reshape(imagej["Ranges"], (-1, 2, 1))[:count].astype(np.float32).swapaxes(0, 1)
        scaled = (planes.reshape(count, -1) - low) / np.where(high > low, high - low, 1)
        levels = from_samples(scaled.reshape(planes.shape), reading, stated=1)
    else:
        levels = from_samples(planes, reading)
    channels = zip(tables, np.split(np.asarray(levels), count), strict=False)
    total = sum(table.T.astype(np.uint16)[channel] for table, channel in channels)
    image = Image.fromarray(np.minimum(total, 255).astype(np.uint8))
    image.info = levels.info
    return image
