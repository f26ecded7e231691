"""Images with more than 8 bits to a sample, as microscopes, scanners and industrial cameras save them.

Pillow clips deep greys, keeps only the high byte of deep colours, and misreads some TIFF layouts. So the samples
are decoded whole, and scaled here.
"""

import math
import re
from typing import BinaryIO

import numpy as np
from PIL import Image

from decoop.errors import DecoopError
from decoop.inputs.reading import Reading

SENSOR_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
STRAY_SHARE = 0.001  # of the samples at either end, such as hot pixels, which have no say in the range
OVERSHOOT = 1.25  # of floats beyond white, as resampling and sharpening leave it
DARKEST = 1 / 64  # of white. If a whole image is darker, white is probably somewhere else
SAMPLES_JUDGED = 1_000_000
HEADER_BYTES = 1 << 16
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by the number of channels
GUESSED_WHITE = "guessed_white"  # in an image's `info`, if nothing but its values gave its scale


def from_samples(samples: np.ndarray, reading: Reading, mode: str = "", stated: float | None = None) -> Image.Image:
    """An 8-bit image of samples [height, width] or [height, width, channels]. A file may have `stated` its white."""
    samples = np.atleast_3d(samples)
    mode = mode or MODES[samples.shape[2]]
    colours, *opacity = np.split(samples, [-1], axis=2) if mode[-1] in "Aa" else [samples]
    white, is_guess = (stated, False) if stated else _white_of(colours, reading.white)
    # Opacity has a range of its own.
    parts = [_eight_bit(colours, white), *(_eight_bit(part, stated or _white_of(part)[0]) for part in opacity)]
    image = Image.frombytes(mode, samples.shape[1::-1], np.concatenate(parts, axis=2).tobytes())
    image.info[GUESSED_WHITE] = white if is_guess else None
    return image


def read_deep(header: Image.Image, file: BinaryIO, reading: Reading) -> Image.Image | None:
    """None unless `header`, which Pillow has opened from `file`, has samples that Pillow would clip or cut."""
    is_grey = header.mode[0] in "IF"
    if not is_grey and (header.mode not in ("RGB", "RGBA") or header.format not in ("PNG", "JPEG2000", "PPM")):
        return None
    _, _, offset, layout = header.tile[0]  # type: ignore[attr-defined]
    if is_grey:
        samples = np.asarray(header)
    elif header.format == "PPM":
        if layout != ("RGB", 65535) or leading_bytes(file, 2) != b"P6":
            return None
        file.seek(offset)
        samples = np.frombuffer(file.read(6 * header.width * header.height), ">u2").reshape(header.height, -1, 3)
    elif header.format == "PNG" and ";16" not in layout:
        return None
    else:
        import imagecodecs

        samples = (imagecodecs.png_decode if header.format == "PNG" else imagecodecs.jpeg2k_decode)(leading_bytes(file))
    stated = _stated_white(header, layout, leading_bytes(file, HEADER_BYTES)) if reading.true_colours else None
    image = from_samples(samples, reading, stated=stated)
    image.getexif().update(header.getexif())
    image.info["icc_profile"] = header.info.get("icc_profile")
    return image


def leading_bytes(file: BinaryIO, size: int = -1) -> bytes:
    file.seek(0)
    content = file.read(size)
    file.seek(0)
    return content


def _stated_white(header: Image.Image, layout: object, start: bytes) -> int | None:
    """In the samples as they were decoded. To state 16 bits says nothing, since that is how most sensors are saved."""
    if header.format == "PPM":  # Pillow has stretched the samples of any other maximum
        return 65535 if isinstance(layout, tuple) and 255 < layout[-1] < 65535 else None
    if header.format == "PNG":  # this chunk gives the sensor's bits, and means that they were stretched
        chunk = re.search(rb"\0\0\0[\1-\4]sBIT(.)", start.partition(b"IDAT")[0], re.DOTALL)
        return 65535 if chunk and ord(chunk[1]) < 16 else None
    # JPEG 2000 has the precision after its first two markers and 38 bytes of sizes. Pillow stretches greys.
    size = re.search(rb"\xff\x4f\xff\x51.{38}(.)", start, re.DOTALL) if header.format == "JPEG2000" else None
    if size and 8 < (bits := ord(size[1]) + 1) < 16:
        return 65535 if header.mode[0] == "I" else 2**bits - 1
    return None


def _eight_bit(samples: np.ndarray, white: float) -> np.ndarray:
    scaled = np.nan_to_num(samples.clip(0, white).astype(np.float32), copy=False)
    scaled *= 255 / white
    return scaled.round(out=scaled).astype(np.uint8)


def _white_of(samples: np.ndarray, camera: float | None = None) -> tuple[float, bool]:
    """White, and whether it is a guess: a 12-bit sensor's file says only that it has room for 16.

    The guess is the `camera`'s white, or else the smallest usual range that holds the values.
    """
    if samples.dtype in (np.uint8, np.bool_):
        return 255 if samples.dtype == np.uint8 else 1, False
    step = math.ceil((samples.size / SAMPLES_JUDGED) ** 0.5)
    values = samples[::step, ::step].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    if not values.any():
        return 1, False
    low, middle, high = np.quantile(values, [STRAY_SHARE, 0.5, 1 - STRAY_SHARE], method="nearest")
    high = high if high > 0 else values.max()
    if samples.dtype.kind == "f":
        whites: list[float] = [white for white in (1, *SENSOR_WHITES) if DARKEST * white <= high <= OVERSHOOT * white]
        is_guess = high > OVERSHOOT
    else:
        full = np.iinfo(samples.dtype).max
        whites = [white for white in SENSOR_WHITES if high <= white <= full]
        if high >= DARKEST * full:
            whites.append(full)
        # Values that were stretched from 8 bits to 16 stand apart, however dark the picture is.
        is_guess = not (255 < high <= 65535 <= full and not ((values % 257).any() and (values % 256).any()))
        whites = whites if is_guess else [65535]
    if is_guess and camera and middle <= camera:  # an image that would be mostly clipped is from another camera
        whites = [camera]
    if not whites or low < (1 - OVERSHOOT) * min(whites[0], high):
        raise DecoopError(
            f"its values run from {low:g} to {high:g}, so black and white are not known. Save it at 8 bits, or as "
            "floats from 0 to 1"
        )
    return whites[0], bool(is_guess)
