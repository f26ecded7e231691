"""Folders, tables and name lists as people really have them give what clean ones give, or a message."""

import unicodedata

import pytest

from decoop.errors import DecoopError
from decoop.inputs.labelled import read_labelled
from decoop.inputs.name_lists import names_from_words, read_names
from decoop.inputs.tables import read_label_table
from support import NAMES, write_photos, write_picture


def test_a_messy_folder(tmp_path):
    root, cafe = tmp_path / "my photos", unicodedata.normalize("NFD", "café")
    wanted = [
        write_picture(root / path, 0, number)
        for number, path in enumerate([f"{cafe}/a b.JPG", f"{cafe}/trip/day 1/no ending", "猫/b.dat"])
    ]
    for junk in (f"{cafe}/._a b.JPG", "__MACOSX/猫/._b.jpg", "猫/.thumbnails/b.png", "猫/@eaDir/b.jpg"):
        write_picture(root / junk, 0, 0)
    for junk in (".DS_Store", "猫/Thumbs.db", "猫/notes.txt", "labels.csv"):
        (root / junk).write_text("junk")
    (root / "linked").symlink_to(write_picture(tmp_path / "elsewhere/c.png", 1, 0).parent)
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
        (["ox/a.png", "\uff4f\uff58/b.png"], "differ only in case or spacing"),
        (["caf\udce9/a.png"], r"'caf\\udce9' is not UTF-8 text"),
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
        '```csv\npath,label\na/1.jpg,cat\nb/2.jpg,"dog, small"\n```\n',
        'path,label,class_name\na/1.jpg,0,cat\nb/2.jpg,1,"dog, small"\n',
        ',file,class,breed\n0,a/1.jpg,n01,cat\n1,b/2.jpg,n02,"dog, small"\n',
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
        (b"path,label,Tier\na.jpg,0,cat\nb.jpg,1,dog\nc.jpg,1,dog\n", "'label' holds codes, and 'Tier' may"),
        (b"path,label,name\na.jpg,0,Tom\nb.jpg,0,Rex\n", "'label' holds codes, and 'name' may"),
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
        '"name"\n"lynx"\n"dog, small"\n',
        '0\nlynx\n"dog, small"\n',
        ',0\n0,lynx\n1,"dog, small"\n',
        '"","x"\n"1","lynx"\n"2","dog, small"\n',
        "id;Class name\n7;lynx\n9;dog, small\n",
        'name,Remarks\n\u200blynx\n"dog, small",later\n',
        '```text\nlynx\n"dog, small"\n```\n',
        '- lynx\n- "dog, small"\n',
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
        ("0\n707\n747\n", "may be a header"),
        ('"x"\n"lynx"\n', "may be a header"),
        ('"lynx\ncub"\n', "line 1: a quote is left open"),
        ("name,notes\ndog, small,later\n", "line 2 does not fit the header"),
        ('["lynx"]', "one name or several"),
        ("\n", "no names"),
    ],
)
def test_an_ambiguous_name_list(tmp_path, text, message):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(DecoopError, match=message):
        read_names(tmp_path / "names.txt")


def test_digits_are_names(tmp_path):
    (tmp_path / "names.txt").write_text("0\n1\n2\n")
    assert read_names(tmp_path / "names.txt") == ["0", "1", "2"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_its_mark(tmp_path, encoding):
    (tmp_path / "labels.txt").write_bytes("\ufeffpath\tlabel\r\na.jpg\tcafé\r\n".encode(encoding))
    (tmp_path / "names.txt").write_bytes("\ufeff猫\r\ncafé\r\n".encode(encoding))
    assert read_label_table(tmp_path / "labels.txt") == ([tmp_path / "a.jpg"], ["café"])
    assert read_names(tmp_path / "names.txt") == ["猫", "café"]


@pytest.mark.parametrize("above", ["", "Bild,Klasse\n", "My photos\n"])
def test_paths_without_an_ending_lose_no_row(tmp_path, above):
    write_picture(tmp_path / "tom", 0, 0)
    (tmp_path / "labels.csv").write_text(f"{above}gone/img,lynx\nfelix,cat\ntom,cat\nb.jpg,dog\n")
    paths, labels = read_label_table(tmp_path / "labels.csv")
    assert ([path.name for path in paths], labels) == (["img", "felix", "tom", "b.jpg"], ["lynx", "cat", "cat", "dog"])


def test_the_words_after_new(tmp_path):
    (tmp_path / "lynx").mkdir()
    (tmp_path / "More.TSV").write_text("puma\n")
    names = ["lynx", "F/A-18", "St. Bernard", "Node.js", 300 * "a"]
    assert names_from_words([*names, "More.TSV", '"dog, small"', '"a.txt"']) == [*names, "puma", "dog, small", "a.txt"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        *((word, "a file or folder") for word in ("names.xlsx", "absent.json", "list", "a.png", "~/names", "absent/")),
        *((word, "a file or folder") for word in ("photos", "photos/red_fox", "photos/typo", r"C:\photos")),
        *((word, "one name or several") for word in ("A,B,C", "A,", "A; B", "A\nB", "猫、犬")),
    ],
)
def test_words_after_new_that_may_not_be_names(photos, tmp_path, word, message):
    (tmp_path / "list").write_text("lynx\n")
    with pytest.raises(DecoopError, match=message):
        names_from_words(["lynx", word])
