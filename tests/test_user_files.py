"""Files as people really have them give what clean ones give, or a message."""

import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

from decoop.errors import DecoopError
from decoop.inputs.images import read_image
from decoop.inputs.labelled import read_labelled
from decoop.inputs.tables import read_label_table, read_names
from support import NAMES, picture, write_photos, write_picture

CLEAN = picture(0, 0).quantize(32).convert("RGB")
GREY = CLEAN.convert("L")


def pixels(source):
    return np.asarray(read_image(source, as_displayed=True))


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
    assert read_image(tmp_path / "phone.png", as_displayed=False).size == CLEAN.size[::-1]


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


def test_a_messy_folder(tmp_path):
    root, cafe = tmp_path / "my photos", unicodedata.normalize("NFD", "café")
    wanted = [
        write_picture(root / path, 0, 0) for path in (f"{cafe}/a b.JPG", f"{cafe}/trip/day 1/no ending", "猫/b.dat")
    ]
    for junk in (f"{cafe}/._a b.JPG", "__MACOSX/猫/._b.jpg", "猫/.thumbnails/b.png", "猫/@eaDir/b.jpg"):
        write_picture(root / junk, 0, 0)
    for junk in (".DS_Store", "猫/Thumbs.db", "猫/notes.txt", "labels.csv"):
        (root / junk).write_text("junk")
    (root / "linked").symlink_to(write_picture(tmp_path / "elsewhere/c.png", 0, 0).parent)
    (root / "猫/loop").symlink_to(root)
    found = read_labelled(root)
    assert found.paths == [*wanted[:2], root / "linked/c.png", wanted[2]]
    assert found.labels == ["café", "café", "linked", "猫"]


def test_the_extra_level_that_unzipping_leaves(tmp_path):
    write_photos(tmp_path / "zip/photos")
    assert set(read_labelled(tmp_path / "zip").labels) == set(NAMES[:3])


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["cat/a.png", "stray.png"], "outside any class folder"),
        (["train/cat/a.png", "test/cat/b.png"], "holds splits"),
        (["red fox/a.png", "Red_Fox/b.png"], "differ only in case or spacing"),
    ],
)
def test_an_ambiguous_folder(tmp_path, paths, message):
    for path in paths:
        write_picture(tmp_path / "own" / path, 0, 0)
    with pytest.raises(DecoopError, match=message):
        read_labelled(tmp_path / "own")


@pytest.mark.parametrize(
    "text",
    [
        'path,label\na/1.jpg,cat\nb/2.jpg,"dog, small"\n',
        "\ufeffPath;Label\r\na\\1.jpg;cat\r\n;\r\n\r\nb\\2.jpg;dog, small\r\n",
        'My photos,,\n,,\nFile name , Class,Notes\n a/1.jpg , cat ,\nb/2.jpg, "dog, small",blurry\n',
        "sep=;\nid;label;path\n1;cat;a/1.jpg\n2;dog,\u00a0small;b/2.jpg\n",
        "cat\ta/1.jpg\rdog, small\tb/2.jpg",
        'Bild,Klasse\na/1.jpg,cat\n./b/2.jpg,"dog, small"\na/1.jpg,cat\n',
        'path,label\na/1.jpg,cat\npath,label\nb/2.jpg,"dog, small"\n',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_label_table(tmp_path / "labels.csv") == (
        [tmp_path / "a/1.jpg", tmp_path / "b/2.jpg"],
        ["cat", "dog, small"],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\na.jpg,cat\nb.jpg,\n", "line 3: the label is missing"),
        (b"path,label\na.jpg,dog, small\n", "line 2: more cells"),
        (b"path,label\na.jpg,cat\na.jpg,dog\n", "labelled both 'cat' and 'dog'"),
        (b'path,label\na.jpg,"cat\nb.jpg,dog\n', "quote"),
        (b"file,class,category\na.jpg,cat,pet\n", "either of 'class' and 'category'"),
        (b"a.jpg,cat,2020\n", "needs a header row"),
        ("path,label\na.jpg,café\n".encode("cp1252"), "not UTF-8"),
        ("path,label\na.jpg,cat\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table(tmp_path, content, message):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(DecoopError, match=message):
        read_label_table(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        'lynx\n"dog, small"\n',
        '\ufeff lynx \r\n\r\n"dog, small"',
        'New animals;;\n;;\nName;;\nlynx;;\n"dog, small";;\n',
        '# later\nlynx\n"dog, small"',
    ],
)
def test_name_lists(tmp_path, text):
    (tmp_path / "names.txt").write_bytes(text.encode())
    assert read_names(tmp_path / "names.txt") == ["lynx", "dog, small"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lynx, puma\n", "line 1.*one name or several"),
        ("bottle\nlabel\ncap\n", "line 2.*could be a header"),
        ("Wild cats\n\nlynx\npuma\n", "may be a title"),
        ("\n", "no names"),
    ],
)
def test_an_ambiguous_name_list(tmp_path, text, message):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(DecoopError, match=message):
        read_names(tmp_path / "names.txt")
