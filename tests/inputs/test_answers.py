"""An answer belongs to the image's content, and the latest one wins."""

import os
import shutil
from pathlib import Path

import pytest

from decoop.classifier.sorting import sorting_into
from decoop.errors import DecoopError
from decoop.inputs.images import content_key
from decoop.inputs.sources import read_sources
from decoop.inputs.tables import read_label_table
from support import DATA, write_picture

HEADER = "path,label,predicted,content,answered"


@pytest.fixture
def images():
    return [write_picture(Path(f"inbox/{number}.png"), 0, number) for number in range(3)]


def from_page(name, labels, year=2020):
    rows = [
        f"{p},{label},guess,xxh128:{content_key(p).hex()},{year}-01-01T00:00:00.000Z" for p, label in labels.items()
    ]
    Path(name).write_text("\n".join([HEADER, *rows, ""]))
    return Path(name)


def labels(*sources, **more):
    found = read_sources(list(map(Path, sources)), **more).labelled
    return {path.as_posix(): label for path, label in zip(found.paths, found.labels, strict=True)}


def sort(labels):
    with sorting_into(Path("sorted"), copies=True) as sorter:
        for image, label in labels.items():
            sorter.place(image, content_key(image), label)


def test_new_photos_under_old_names_get_no_label(images, caplog, monkeypatch):
    monkeypatch.setattr("decoop.util.console.log.propagate", True)
    table = from_page("page.csv", dict(zip(images, ["cat", "dog", "fox"], strict=True)))
    images[1].rename("inbox/renamed.png")
    write_picture(images[0], 1, 0), write_picture(images[1], 1, 1)
    assert labels(table) == {"inbox/renamed.png": "dog", "inbox/2.png": "fox"}
    assert "1 labelled image(s) have gone, or another image has their name: inbox/0.png" in caplog.text
    with pytest.raises(DecoopError, match="labels other images"):
        read_label_table(table)
    shutil.rmtree("inbox")
    with pytest.raises(DecoopError, match="give the sorted folder too"):
        labels(table)


def test_answers_find_their_images_in_the_sorted_folder(images):
    table = from_page("page.csv", {images[0]: "cat", images[1]: "dog"})
    sort({images[0]: "fox", images[1]: None, images[2]: "puma"})
    shutil.rmtree("inbox")
    expected = {"sorted/fox/0.png": "cat", "sorted/_doubtful/1.png": "dog", "sorted/puma/2.png": "puma"}
    assert labels(table, "sorted") == expected


def test_the_latest_answer_wins_in_any_order_and_may_be_a_withdrawal(images):
    first = from_page("first.csv", dict.fromkeys(images, "typo"))
    second = from_page("second.csv", {images[0]: "cat", images[1]: "", images[2]: ""}, year=2021)
    Path("joined.csv").write_text(second.read_text() + first.read_text())
    Path("own.csv").write_text("path,label\ninbox/2.png,fox\n")
    for tables in ([first, second], [second, first], ["joined.csv"]):
        assert labels("own.csv", *tables) == {"inbox/0.png": "cat", "inbox/2.png": "fox"}


def test_a_move_in_the_sorted_folder_is_an_answer_with_a_time(images):
    earlier = from_page("earlier.csv", {images[0]: "cat"})
    sort({images[0]: "cat", images[1]: "dog"})
    Path("sorted/cat/0.png").rename("sorted/dog/Rex.png")  # which leaves a folder empty
    assert labels(earlier, "sorted") == {"sorted/dog/1.png": "dog", "sorted/dog/Rex.png": "dog"}
    assert read_sources([Path("sorted")]).labelled.empty == []
    assert labels(from_page("later.csv", {images[0]: "fox"}, year=2999), "sorted")["inbox/0.png"] == "fox"


@pytest.mark.parametrize(("saved", "meant"), [("12", "0012"), ("1.5", "1.50"), ("'0012", "0012"), ("'3-4", "3-4")])
def test_a_number_after_a_spreadsheet_is_still_its_class(images, saved, meant):
    table = from_page("page.csv", {images[0]: saved})
    write_picture(Path("photos", meant, "a.png"), 1, 0)
    untouched = from_page("untouched.csv", {images[1]: meant})
    for found in (labels(table, "photos"), labels(table, new=[meant]), labels(table, untouched)):
        assert set(found.values()) == {meant}


def test_numbers_that_are_different_classes(images):
    table = from_page("page.csv", {images[0]: "1.1", images[1]: "1.10"})
    assert list(labels(table, new=["1.10"]).values()) == ["1.1", "1.10"]
    table = from_page("page.csv", {images[0]: "12"})
    assert list(labels(table, new=["0012", "12"]).values()) == ["12"]
    with pytest.raises(DecoopError, match="could be any of 0012, 012"):
        labels(table, new=["0012", "012"])


@pytest.mark.parametrize(
    "header", ["Path,Label,Predicted", "path,label,predicted,notes", "Mine\n\npath,label,predicted"]
)
def test_the_pages_table_is_known_under_an_edited_header(images, header):
    Path("page.csv").write_text(f"{header}\ninbox/0.png,cat,dog\n")
    assert read_sources([Path("page.csv")]).reviewed == [True]


@pytest.mark.parametrize("text", ["path,predicted\ninbox/0.png,dog", "Path;Predicted;Notes\ninbox/0.png;dog;x"])
def test_the_models_guesses_are_not_taken_for_labels(images, text):
    Path("page.csv").write_text(text)
    with pytest.raises(DecoopError, match='there is no column "label"'):
        labels("page.csv")


def test_a_table_that_version_0_1_wrote():
    shutil.copytree(DATA / "answers_0.1/sorted", "sorted")
    originals = {"more/0-20": "Fox%3A red/0-20-1873d4617382", "1-21": "green frog/1-21", "2-20": "blue jay/2-20"}
    Path("inbox/more").mkdir(parents=True)
    for name, place in originals.items():
        shutil.copy(f"sorted/{place}.png", f"inbox/{name}.png")
    Path("old.csv").write_bytes((DATA / "answers_0.1/corrections.csv").read_bytes().replace(b"/tmp/wildlife/", b""))
    assert labels("old.csv") == {"inbox/more/0-20.png": "Fox: red", "inbox/2-20.png": "lynx"}

    Path("inbox/1-21.png").unlink()
    os.utime(write_picture(Path("inbox/2-20.png"), 3, 0), (0, Path("old.csv").stat().st_mtime + 60))
    assert read_sources([Path("old.csv"), Path("sorted")]).junk == [Path("sorted/green frog/1-21.png")]
    found = labels("old.csv", "sorted")
    assert found["sorted/blue jay/2-20.png"] == "lynx" and "inbox/2-20.png" not in found
