"""Rare TIFFs, colour profiles, composites, and one scale for the deep images of one camera."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from decoop.inputs.images import content_key, read_image
from decoop.inputs.own_reading import own_reading
from decoop.inputs.reading import BENCHMARK, OWN, Reading
from support import picture

CLEAN = np.asarray(picture(0, 0))
DARK = CLEAN // 8  # at 12 bits it would fit into 10
PALETTE = picture(0, 0).quantize(32)
# Display P3: the white point and the three primaries as x, y and Y.
P3 = imagecodecs.cms_profile(
    "rgb", whitepoint=[0.3127, 0.329, 1], primaries=[0.68, 0.32, 1, 0.265, 0.69, 1, 0.15, 0.06, 1], gamma=2.2
)


def assert_shows(source, expected, reading=OWN, within=1):
    assert np.abs(np.asarray(read_image(source, reading)).astype(int) - np.atleast_3d(expected)).max() <= within


def tiff(samples, **options):
    tifffile.imwrite(buffer := io.BytesIO(), samples, **options)
    return buffer.getvalue()


def saved(image, form, **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def twelve_bits(levels):
    return (levels * (4095 / 255)).round().astype(np.uint16)


@pytest.mark.parametrize("reading", [OWN, Reading()], ids=["new model", "old model"])
@pytest.mark.parametrize(
    "options",
    [
        {"bigtiff": True, "byteorder": ">"},
        {"photometric": "minisblack", "planarconfig": "contig"},
        {"compression": "jpeg2000", "compressionargs": {"reversible": True}},
    ],
)
def test_valid_8_bit_tiffs_that_pillow_refuses(options, reading):
    assert_shows(tiff(CLEAN, **options), CLEAN, reading, within=0)
    assert_shows(tiff(CLEAN[..., 0], **options | {"planarconfig": None}), CLEAN[..., 0], reading, within=0)


def test_further_layouts_of_such_tiffs():
    big = {"bigtiff": True, "byteorder": ">"}
    assert_shows(tiff(CLEAN.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"), CLEAN)
    assert_shows(tiff(CLEAN[..., 0] > 220, photometric="minisblack", **big), 255 * (CLEAN[..., 0] > 220))
    assert_shows(
        tiff(CLEAN, compression="jpeg", compressionargs={"level": 100}, subsampling=(1, 1), **big), CLEAN, within=5
    )
    table = np.resize(PALETTE.getpalette(), (256, 3)).T.astype(np.uint16) * 257
    assert_shows(tiff(np.asarray(PALETTE), colormap=table, **big), np.asarray(PALETTE.convert("RGB")))


@pytest.mark.parametrize("form", ["PNG", "JPEG", "TIFF", "HEIF", "WEBP", "deep TIFF", "in memory"])
def test_display_p3_becomes_srgb_except_for_old_models_and_benchmarks(form):
    stored, shown = (200, 80, 60), (218, 67, 46)  # by the matrix from P3 to sRGB
    image = Image.new("RGB", (64, 64), stored)
    if form == "deep TIFF":
        source = tiff(np.asarray(image).astype(np.uint16) * 257, photometric="rgb", extratags=[(34675, 7, len(P3), P3)])
    elif form == "in memory":
        source = Image.open(io.BytesIO(saved(image, "PNG", icc_profile=P3)))
        assert content_key(source) != content_key(image)
    else:
        source = saved(image, form, icc_profile=P3, **{} if form == "TIFF" else {"quality": 100})
    assert_shows(source, [[shown]], within=3)
    assert_shows(source, [[stored]], Reading(), within=3)
    assert_shows(source, [[stored]], BENCHMARK, within=3)


def test_a_grey_profile_and_ones_that_cannot_be_used():
    grey, linear = Image.new("L", (8, 8), 55), imagecodecs.cms_profile("gray", gamma=1.0)
    assert_shows(saved(grey, "PNG", icc_profile=linear), 128)
    for profile in (P3, b"no profile"):
        assert_shows(saved(grey, "PNG", icc_profile=profile), 55)


def test_an_imagej_composite_shows_all_its_channels():
    def composite(planes, mode="composite", **more):
        return tiff(planes, imagej=True, metadata={"axes": "ZCYX"[-planes.ndim :], "mode": mode, **more})

    planes = CLEAN.transpose(2, 0, 1)
    assert_shows(composite(planes), CLEAN)
    assert_shows(composite(twelve_bits(np.stack([planes, 0 * planes]))), CLEAN)
    tables = [np.outer(colour, range(256)).astype(np.uint8) for colour in ((0, 1, 0), (1, 0, 1))]
    ranged = np.stack([planes[0].astype(np.uint16) * 2 + 100, planes[1].astype(np.uint16) * 40])
    assert_shows(composite(ranged, LUTs=tables, Ranges=(100, 610, 0, 10200)), CLEAN[..., [1, 0, 1]])
    assert_shows(composite(planes, "grayscale"), planes[0])
    assert_shows(composite(planes), planes[0], Reading())


def png_with_sbit(samples):
    content, chunk = imagecodecs.png_encode(samples << 4), b"sBIT" + bytes([12] * np.atleast_3d(samples).shape[2])
    return content[:33] + struct.pack(">I", len(chunk) - 4) + chunk + zlib.crc32(chunk).to_bytes(4) + content[33:]


STATING = {
    "MaxSampleValue": lambda samples: tiff(samples, extratags=[(281, "H", 1, 4095)]),
    "OME": lambda samples: tiff(samples, ome=True, metadata={"SignificantBits": 12}),
    "PNG": png_with_sbit,
    "PPM": lambda samples: b"P%d 40 30 4095\n%b" % (3 + samples.ndim, samples.astype(">u2").tobytes()),
    "JPEG 2000": lambda samples: imagecodecs.jpeg2k_encode(samples, reversible=True, bitspersample=12),
}


@pytest.mark.parametrize("levels", [DARK, DARK[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize("form", STATING)
def test_a_file_that_states_its_range_keeps_its_darkness(form, levels):
    source = STATING[form](twelve_bits(levels))
    assert_shows(source, levels, own_reading([CLEAN.astype(np.uint16) * 255]))
    assert own_reading([source]) == OWN


@pytest.mark.parametrize("form", [tiff, imagecodecs.png_encode, np.asarray, Image.fromarray])
def test_the_training_images_give_one_scale_to_all(form):
    ramp = np.linspace(0, 1, 1200).reshape(30, 40)
    below, above = ((ramp * top).astype(np.uint16) for top in (4090, 4110))
    reading = own_reading([form(below), form(above), CLEAN, b"damaged"])
    assert reading.white == 16383
    for samples in (below, above, below // 8):
        assert_shows(form(samples), samples / 16383 * 255, reading)
    assert_shows(form(below), ramp * 255, Reading())


def test_images_that_are_not_from_that_camera_keep_their_own_scale():
    reading, red = own_reading([twelve_bits(CLEAN)]), CLEAN[..., 0]
    for samples in (red, red / 255, red.astype(np.uint16) * 257, (red * 256.9).astype(np.uint16)):
        assert_shows(samples, red, reading)
    assert_shows(twelve_bits(DARK).astype(np.float32), DARK, reading)
    assert content_key(red.astype(np.uint16)) != content_key(twelve_bits(red))
