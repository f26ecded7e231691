"""An image in any format and depth gives the pixels that a viewer shows, or a message."""

import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from decoop.errors import DecoopError
from decoop.inputs.folders import find_images
from decoop.inputs.images import read_image
from decoop.inputs.reading import BENCHMARK
from support import picture, write_picture

CLEAN = picture(0, 0).quantize(32).convert("RGB")
GREY = CLEAN.convert("L")


def pixels(source):
    return np.asarray(read_image(source))


@pytest.mark.parametrize(
    ("name", "form", "image", "expected"),
    [
        ("a.JPG", "PNG", CLEAN, CLEAN),
        ("a.webp", "WEBP", CLEAN, CLEAN),
        ("a.tif", "TIFF", CLEAN, CLEAN),
        ("a.bmp", "BMP", CLEAN, CLEAN),
        ("a.gif", "GIF", picture(0, 0).quantize(32), CLEAN),
        ("grey.png", "PNG", GREY, GREY),
        ("cmyk.tif", "TIFF", CLEAN.convert("CMYK"), CLEAN),
        ("opaque.png", "PNG", CLEAN.convert("RGBA"), CLEAN),
        ("clear.png", "PNG", Image.new("RGBA", (4, 4), (9, 9, 9, 0)), Image.new("RGB", (4, 4), "white")),
        ("deep.png", "PNG", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY),
        ("float.tif", "TIFF", Image.fromarray(np.asarray(GREY, dtype=np.float32) / 255), GREY),
    ],
)
def test_formats_and_modes(tmp_path, name, form, image, expected):
    image.save(tmp_path / name, form, lossless=True)
    np.testing.assert_array_equal(pixels(tmp_path / name), expected.convert("RGB"))


def test_phone_photos_are_turned_upright_but_benchmarks_are_not(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    CLEAN.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.png", exif=exif)
    np.testing.assert_array_equal(pixels(tmp_path / "phone.png"), CLEAN)
    assert read_image(tmp_path / "phone.png", BENCHMARK).size == CLEAN.size[::-1]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("size", "message"),
    [((17_000, 17_000), "limit of 250,000,000"), ((99_999, 99_999), "limit of 250"), ((9000, 2), "thinner")],
)
def test_images_past_the_limits_are_refused_from_their_header(tmp_path, size, message):
    content = bytearray(write_picture(tmp_path / "big.png", 0, 0).read_bytes())
    content[16:24] = b"".join(side.to_bytes(4) for side in size)
    content[29:33] = zlib.crc32(content[12:29]).to_bytes(4)
    (tmp_path / "big.png").write_bytes(content)
    with pytest.raises(DecoopError, match=message):
        pixels(tmp_path / "big.png")


def with_value(samples, value):
    samples = samples.copy()
    samples[0, 0] = value
    return samples


def assert_shows(source, expected):
    """To within one level, but for the first pixel, which some cases spoil."""
    difference = pixels(source).astype(int) - np.asarray(expected.convert("RGB"))
    assert np.abs(difference.reshape(-1, 3)[1:]).max() <= 1


DEPTHS = {
    "8 bits in 16": lambda levels: levels.astype(np.uint16),
    "10 bits": lambda levels: levels.astype(np.uint16) << 2,
    "12 bits": lambda levels: levels.astype(np.uint16) << 4,
    "12 bits and a hot pixel": lambda levels: with_value(levels.astype(np.uint16) << 4, 65535),
    "14 bits": lambda levels: (levels * (16383 / 255)).astype(np.uint16),
    "16 bits": lambda levels: (levels * 256.9).astype(np.uint16),
}
TIFF_DEPTHS = DEPTHS | {
    "signed": lambda levels: levels.astype(np.int16) << 7,
    "32 bits": lambda levels: levels.astype(np.uint32) << 24,
    "12 bits in 32": lambda levels: levels.astype(np.int32) << 4,
    "half floats": lambda levels: (levels / 255).astype(np.float16),
    "doubles": lambda levels: levels / 255,
    "floats to 255": lambda levels: levels.astype(np.float32),
    "overshoot": lambda levels: with_value(levels / np.float32(255), 1.02),
    "infinity": lambda levels: with_value(levels / np.float32(255), np.inf),
    "not a number": lambda levels: with_value(levels / np.float32(255), np.nan),
    "a code for no data": lambda levels: with_value(levels / np.float32(255), -9999),
}
BRIGHT_GREY = CLEAN.getchannel("R")


@pytest.mark.parametrize("image", [BRIGHT_GREY, CLEAN], ids=["grey", "colour"])
@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("form", ["png", "jp2", "ppm"])
def test_a_deep_image_gives_its_8_bit_copy(tmp_path, form, depth, image):
    samples = DEPTHS[depth](np.asarray(image))
    content = {
        "png": lambda: imagecodecs.png_encode(samples),
        "jp2": lambda: imagecodecs.jpeg2k_encode(samples, reversible=True),
        "ppm": lambda: b"P%d 40 30 65535\n%b" % (3 + samples.ndim, samples.astype(">u2").tobytes()),
    }[form]()
    assert_shows(content, image)


@pytest.mark.parametrize("depth", TIFF_DEPTHS)
@pytest.mark.parametrize(
    "layout", [{}, {"byteorder": ">"}, {"compression": "lzw"}, {"tile": (16, 16), "bigtiff": True}]
)
def test_a_deep_tiff_in_any_layout(tmp_path, depth, layout):
    path, deepen = tmp_path / "scan", TIFF_DEPTHS[depth]
    grey, colour = deepen(np.asarray(BRIGHT_GREY)), deepen(np.asarray(CLEAN))
    for samples, options, expected in [
        (grey, {}, BRIGHT_GREY),
        (grey, {"photometric": "miniswhite"}, BRIGHT_GREY.point(lambda level: 255 - level)),
        (colour, {"photometric": "rgb"}, CLEAN),
        (colour.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, CLEAN),
    ]:
        tifffile.imwrite(path, samples, **options, **layout)
        assert_shows(path, expected)
        assert list(find_images(tmp_path)) == [path]


def test_deep_images_keep_their_darkness_opacity_and_orientation(tmp_path):
    dark = CLEAN.point(lambda level: level // 8)
    assert_shows(imagecodecs.png_encode(np.asarray(dark).astype(np.uint16) * 257), dark)
    half_clear = CLEAN.convert("RGBA")
    half_clear.putalpha(128)
    samples = np.asarray(half_clear).astype(np.uint16) * 257
    expected = Image.fromarray(pixels(half_clear))
    assert_shows(imagecodecs.png_encode(samples), expected)
    turned = [(0x0112, "H", 1, 6)]
    tifffile.imwrite("a.tif", np.rot90(samples), photometric="rgb", extrasamples=["unassalpha"], extratags=turned)
    assert_shows("a.tif", expected)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.asarray(GREY) / 127.5 - 1, {}, "black and white are not known"),
        (np.asarray(GREY) / 1e5, {}, "black and white are not known"),
        (np.asarray(GREY) * 1e5, {}, "black and white are not known"),
        (np.asarray(GREY).astype(np.int16) * 8 - 1024, {}, "black and white are not known"),
        (np.ones((9, 9, 13), np.uint16), {"photometric": "minisblack", "planarconfig": "contig"}, "13 band"),
        (np.asarray(CLEAN), {"subfiletype": 1}, "starts with a preview"),
    ],
)
def test_a_tiff_that_could_be_shown_in_several_ways(samples, options, message):
    tifffile.imwrite("a.tif", samples, **options)
    with pytest.raises(DecoopError, match=message):
        pixels("a.tif")


def test_benchmarks_keep_pillows_bare_conversion(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEPTHS["12 bits"](np.asarray(CLEAN))))
    np.testing.assert_array_equal(read_image("a.png", BENCHMARK), Image.open("a.png").convert("RGB"))


def test_heic_is_read_upright_under_any_name(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    CLEAN.transpose(Image.Transpose.ROTATE_90).save("IMG_1", "HEIF", quality=-1, chroma=444, exif=exif.tobytes())
    assert [path.name for path in find_images(tmp_path)] == ["IMG_1"]
    assert np.abs(pixels("IMG_1").astype(int) - CLEAN).max() <= 2


def test_a_pillow_without_avif_reads_the_other_formats(tmp_path):
    program = (
        "import sys, PIL.features; PIL.features.modules.pop('avif', 0); sys.modules['PIL.AvifImagePlugin'] = None\n"
        "from decoop.inputs.images import read_image; print(read_image('a.jp2').size)"
    )
    CLEAN.save("a.jp2")
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(40, 30)\n"
