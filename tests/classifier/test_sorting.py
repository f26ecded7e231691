"""The sorted folder: what a person does in it stands, and no failure leaves it half done."""

import json
import os
import shutil
import threading
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from decoop.classifier import sorting
from decoop.inputs.folders import is_clutter
from decoop.inputs.images import content_key
from decoop.inputs.names import NONE_OF_THESE, tidy
from decoop.inputs.sorted_folder import RECORD, folder_label, folder_name
from decoop.inputs.sources import read_sources
from support import DATA, write_picture


@pytest.fixture
def images():
    return [write_picture(Path(f"inbox/{number}.png"), 0, number) for number in range(6)]


def sort(images, label, copies=False):
    """The label that the person has given each image by filing it."""
    with sorting.sorting_into(Path("sorted"), copies=copies) as sorter:
        return [sorter.place(image, content_key(image), label) for image in images]


def files():
    """Hidden ones too, apart from the record and its lock."""
    return sorted(path.relative_to("sorted").as_posix() for path in Path("sorted").glob("*/**/*") if path.is_file())


def move(old, new):
    os.renames(f"sorted/{old}", f"sorted/{new}")


@pytest.mark.parametrize("copies", [False, True])
def test_an_image_follows_its_label_until_a_person_touches_it(images, copies):
    sort(images, "cat", copies)
    move("cat/0.png", "fox/Vixen.png")
    move("cat/1.png", "cat/kittens/1.png")
    Image.open("sorted/cat/2.png").rotate(180).save("rotated.png")
    Path("rotated.png").replace("sorted/cat/2.png")
    Path("sorted/cat/3.png").unlink()
    move("cat/4.png", "_none of these/4.png")
    for label in ("cat", "dog", "dog"):
        assert sort(images, label, copies) == ["fox", None, None, None, NONE_OF_THESE, None]
    assert files() == ["_none of these/4.png", "cat/2.png", "cat/kittens/1.png", "dog/5.png", "fox/Vixen.png"]


def test_a_link_that_is_edited_in_place_stays_and_is_named(images):
    sort(images[:1], "cat")
    Image.open("sorted/cat/0.png").rotate(180).save("sorted/cat/0.png")
    with sorting.sorting_into(Path("sorted"), copies=False) as sorter:
        assert sorter.place(images[0], content_key(images[0]), "dog") is None
    assert (files(), sorter.edited) == (["cat/0.png"], [Path("sorted/cat/0.png")])


def test_other_files_are_never_overwritten_and_copies_move_together(images):
    theirs = write_picture(Path("sorted/dog/0.png"), 1, 0).read_bytes()
    both = [images[0], Path(shutil.copy(images[0], "inbox/twin.png"))]
    for label in ("cat", "dog", "dog"):
        sort(both, label)
    assert files() == [f"dog/0-{content_key(images[0]).hex()[:12]}.png", "dog/0.png", "dog/twin.png"]
    assert Path("sorted/dog/0.png").read_bytes() == theirs


def test_an_emptied_folder_starts_afresh(images):
    sort(images, "cat")
    shutil.rmtree("sorted/cat")
    sort(images, "cat")
    assert len(files()) == len(images)


def test_copy_on_a_rerun_replaces_the_links(images):
    sort(images, "cat")
    move("cat/0.png", "fox/0.png")
    sort(images[:3], "cat", copies=True), sort(images[3:], "dog", copies=True)
    assert [image.stat().st_nlink for image in images] == [1] * 6
    assert sorted(Path("sorted", name).read_bytes() for name in files()) == sorted(map(Path.read_bytes, images))


def test_a_disk_without_links_gets_copies(images, monkeypatch):
    def refuse(*_):
        raise OSError(18, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    sort(images[:1], "cat")
    assert Path("sorted/cat/0.png").read_bytes() == images[0].read_bytes()


def test_a_second_sort_waits_for_the_first(images, monkeypatch):
    namesake, copy = write_picture(Path("other/0.png"), 1, 0), shutil.copy2
    second = threading.Thread(target=sort, args=([namesake], "cat", True))

    def start_the_second_midway(image, scratch):
        copy(image, scratch)
        if image == images[0]:
            second.start(), second.join(0.3)

    monkeypatch.setattr(shutil, "copy2", start_the_second_midway)
    sort(images[:1], "cat", copies=True)
    second.join()
    assert {Path("sorted", name).read_bytes() for name in files()} == {images[0].read_bytes(), namesake.read_bytes()}


@pytest.mark.parametrize("earlier", [None, "cat"])
@pytest.mark.parametrize("is_put", [False, True])
def test_the_file_in_flight_at_a_failure_still_follows_its_label(images, monkeypatch, earlier, is_put):
    sort(images[1:2], "cat"), sort(images[:1] if earlier else [], earlier)
    record = sorting.Sorter._record

    def fail(sorter, placement):
        if not placement.is_done:
            record(sorter, placement)
        if placement.is_done == is_put:
            Path(f"sorted/dog/.{'0' * 32}.part").touch()
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(sorting.Sorter, "_record", fail)
        sort(images[:1], "dog", copies=True)
    assert sort(images[:1], "fox", copies=True) == [None]
    assert files() == ["cat/1.png", "fox/0.png"]


def test_stray_lines_in_the_record_are_passed_over(images):
    sort(images[:1], "cat")
    key = content_key(images[0]).hex()
    lines = [7, None, [1, 2, 3], ["a", "b"], {"a": 1}, [key, "0.png", "../inbox"], [key, "0.png", "fox", 1, 2, 3]]
    with Path("sorted", RECORD).open("ab") as file:
        file.write("\n".join(["", *map(json.dumps, lines), '["cut sh']).encode() + b"\n\xff\xfe\0")
    sort(images[:1], "dog")
    assert files() == ["dog/0.png"] and images[0].exists()


def test_the_folder_gives_back_its_labels(images):
    labels = ["Cat: Bombay", "a%2Fb", "_doubtful", "St.", "NUL", "猫" * 100]
    for image, label in zip(images, labels, strict=True):
        sort([image], label)
    assert sorted(read_sources([Path("sorted")]).labelled.labels) == sorted(labels)
    assert folder_label(Path("50%Beef")) == "50%Beef"


def test_a_folder_that_version_0_1_sorted():
    shutil.copytree(DATA / "answers_0.1/sorted", "sorted")
    assert set(read_sources([Path("sorted")]).labelled.labels) == {"Fox: red", "blue jay", "green frog"}
    shutil.copytree("sorted/Fox%3A red", "inbox")
    os.renames("inbox/0-20-1873d4617382.png", "inbox/more/0-20.png")
    move("Fox%3A red/0-21.png", "blue jay/0-21.png")
    assert sort(sorted(Path("inbox").rglob("*.png")), "lynx") == [None, "blue jay", None]
    assert [name for name in files() if "/0-" in name] == [
        "blue jay/0-21.png",
        "lynx/0-20-1873d4617382.png",
        "lynx/0-20.png",
    ]


@given(st.text(min_size=1), st.text(min_size=1))
@example("a/b", "a%2Fb")
@example("..", "_doubtful")
@example("NUL.txt", "Thumbs.db")
@example("猫" * 100, "猫" * 101)
def test_any_label_gets_a_plain_folder_of_its_own(label, other):
    for name in map(folder_name, (label, other)):
        assert PureWindowsPath(name).parts == (name,) and name.split(".")[0] != "NUL"
        assert not is_clutter(name) and name[0] != "_" and name[-1] not in ". " and len(name.encode()) <= 255
    assert (folder_name(label) == folder_name(other)) == (label == other)
    assert folder_name("100% Crème fraîche") == "100% Crème fraîche"
    if short := tidy(label[:20]):
        assert folder_label(Path(folder_name(short))) == short
