"""Images with more than 8 bits to a sample, as microscopes, scanners and industrial cameras save them.

Pillow clips deep greys, keeps only the high byte of deep colours, and misreads some TIFF layouts. So the samples
are decoded whole, and scaled here.
"""

import math
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from decoop.errors import DecoopError

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SENSOR_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
STRAY_SHARE = 0.001  # of the samples at either end, such as hot pixels, which have no say in the range
OVERSHOOT = 1.25  # of floats beyond white, as resampling and sharpening leave it
DARKEST = 1 / 64  # of white. If a whole image is darker, white is probably somewhere else
SAMPLES_JUDGED = 1_000_000
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by the number of channels


def from_samples(samples: np.ndarray, mode: str | None = None, white: float | None = None) -> Image.Image:
    """An 8-bit image of samples [height, width] or [height, width, channels]. `white` is for a file that states it."""
    samples = np.atleast_3d(samples)
    mode = mode or MODES[samples.shape[2]]
    # Opacity has a range of its own.
    parts = np.split(samples, [-1], axis=2) if mode[-1] in "Aa" else [samples]
    scaled = np.concatenate([_eight_bit(part, white or _white_of(part)) for part in parts], axis=2)
    return Image.frombytes(mode, scaled.shape[1::-1], scaled.tobytes())


def read_deep_tiff(file: BinaryIO, check_size: Callable[[int, int], None]) -> Image.Image | None:
    """None for any other file, which Pillow reads well."""
    if _start(file, 4) not in TIFF_SIGNATURES:
        return None
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile

    with TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        if page.is_reduced:
            raise DecoopError("a camera's raw file, or another that starts with a preview. Export it as JPEG or PNG")
        if page.bitspersample <= 8 and page.sampleformat == SAMPLEFORMAT.UINT:
            return None
        check_size(page.imagewidth, page.imagelength)
        colours = {
            PHOTOMETRIC.MINISBLACK: "L",
            PHOTOMETRIC.MINISWHITE: "L",
            PHOTOMETRIC.RGB: "RGB",
            PHOTOMETRIC.SEPARATED: "CMYK",
        }.get(PHOTOMETRIC(page.photometric))
        alphas: dict[int, str] = {EXTRASAMPLE.UNASSALPHA: "A", EXTRASAMPLE.ASSOCALPHA: "a"}
        alpha = "".join(alphas.get(kind, "") for kind in page.extrasamples[:1])
        if not colours or page.imagedepth > 1 or page.samplesperpixel != len(colours + alpha):
            raise DecoopError(
                f"a TIFF of {page.samplesperpixel} deep band(s) that are not grey, RGB or CMYK. Export the picture "
                "that you mean at 8 bits"
            )
        samples = np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray()
        orientation = page.tags.valueof(ExifTags.Base.Orientation, 1)
    is_stated = page.bitspersample % 8 or colours == "CMYK"  # pale inks are not a sensor with fewer bits
    image = from_samples(samples, colours + alpha, 2**page.bitspersample - 1 if is_stated else None)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        image = image.point([*range(255, -1, -1), *range(256 * len(alpha))])
    image = image.convert(colours + alpha.upper())
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return image


def read_deep_colour(header: Image.Image, file: BinaryIO) -> Image.Image | None:
    """None unless `header`, which Pillow has opened from `file`, has colours that Pillow would cut to 8 bits."""
    if header.mode not in ("RGB", "RGBA") or header.format not in ("PNG", "JPEG2000", "PPM"):
        return None
    _, _, offset, layout = header.tile[0]  # type: ignore[attr-defined]
    if header.format == "PPM":
        if layout != ("RGB", 65535) or _start(file, 2) != b"P6":
            return None
        file.seek(offset)
        samples = np.frombuffer(file.read(6 * header.width * header.height), ">u2").reshape(header.height, -1, 3)
    elif header.format == "PNG" and ";16" not in layout:
        return None
    else:
        import imagecodecs

        samples = (imagecodecs.png_decode if header.format == "PNG" else imagecodecs.jpeg2k_decode)(_start(file))
    image = from_samples(samples)
    image.getexif().update(header.getexif())
    return image


def _start(file: BinaryIO, size: int = -1) -> bytes:
    file.seek(0)
    content = file.read(size)
    file.seek(0)
    return content


def _eight_bit(samples: np.ndarray, white: float) -> np.ndarray:
    scaled = np.nan_to_num(samples.clip(0, white).astype(np.float32), copy=False)
    scaled *= 255 / white
    return scaled.round(out=scaled).astype(np.uint8)


def _white_of(samples: np.ndarray) -> float:
    """The smallest usual range that holds the values: a 12-bit sensor's file says only that it has room for 16."""
    if samples.dtype in (np.uint8, np.bool_):
        return 255 if samples.dtype == np.uint8 else 1
    step = math.ceil((samples.size / SAMPLES_JUDGED) ** 0.5)
    values = samples[::step, ::step].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    if not values.any():
        return 1
    low, high = np.quantile(values, [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest")
    high = high if high > 0 else values.max()
    if samples.dtype.kind == "f":
        whites = [white for white in (1, *SENSOR_WHITES) if DARKEST * white <= high <= OVERSHOOT * white]
    else:
        full = np.iinfo(samples.dtype).max
        whites = [white for white in SENSOR_WHITES if high <= white <= full] + [full] * int(high >= DARKEST * full)
        # Values that were stretched from 8 bits to 16 stand apart, however dark the picture is.
        if 255 < high <= 65535 <= full and not ((values % 257).any() and (values % 256).any()):
            whites = [65535]
    if not whites or low < (1 - OVERSHOOT) * min(whites[0], high):
        raise DecoopError(
            f"its values run from {low:g} to {high:g}, so black and white are not known. Save it at 8 bits, or as "
            "floats from 0 to 1"
        )
    return whites[0]
