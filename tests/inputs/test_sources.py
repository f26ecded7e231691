"""Fitting on several folders and tables."""

import shutil
from collections import Counter
from pathlib import Path

from decoop.inputs.sources import read_sources
from support import NAMES, write_photos, write_picture


def table(name, *rows, header="path,label"):
    Path(name).write_text("\n".join([header, *rows]))
    return Path(name)


def test_a_table_corrects_a_folder_in_either_order_and_by_content(photos):
    shutil.copy(photos / "red_fox/0.png", "copy.png")
    shutil.copy(photos / "red_fox/0.png", photos / "red_fox/twin.png")
    fixes = table(
        "fixes.csv", "copy.png,Blue Jay", "photos/red_fox/1.png,None of these", "photos/red_fox/2.png,red fox"
    )
    for sources in ([photos, fixes], [fixes, photos]):
        found = read_sources(sources)
        assert Counter(found.labelled.labels) == {"blue jay": 7, "green frog": 6, "red_fox": 4}
        assert found.junk == [Path("photos/red_fox/1.png")]


def test_a_later_table_wins_and_settles_what_two_folders_disagree_on(photos, tmp_path):
    first, second = (table(f"{name}.csv", f"photos/red_fox/0.png,{name}") for name in ("lynx", "puma"))
    assert read_sources([first, second]).labelled.labels == ["puma"]
    write_picture(tmp_path / "more/lynx/a.png", 0, 0)
    both = [photos, tmp_path / "more"]
    assert Counter(read_sources(both).labelled.labels) == {"lynx": 1} | dict.fromkeys(NAMES[:3], 6)
    settled = Counter(read_sources([*both, second]).labelled.labels)
    assert (settled["puma"], settled["lynx"], settled["red_fox"]) == (1, 0, 5)


def test_the_pages_table_marks_its_images_and_may_hold_numbers(photos):
    rows = ["photos/red_fox/0.png,1,1", "photos/red_fox/1.png,1,1", "photos/red_fox/2.png,2,none of these"]
    found = read_sources([photos, table("page.csv", *rows, header="path,label,predicted")])
    assert [label for label, marked in zip(found.labelled.labels, found.reviewed, strict=True) if marked] == list("112")


def test_an_image_that_two_folders_share_counts_once(photos):
    assert len(read_sources([photos, photos, Path(shutil.copytree(photos, "again"))]).labelled.paths) == 18


def test_a_table_fills_an_empty_folder(photos):
    (photos / "lynx").mkdir()
    (photos / "puma").mkdir()
    assert read_sources([photos, table("fixes.csv", "photos/red_fox/0.png,Lynx")]).labelled.empty == ["puma"]


def test_a_sorted_inbox_is_a_source(tmp_path):
    sorted_inbox = write_photos(tmp_path / "sorted", range(4))
    (sorted_inbox / "blue jay").rename(sorted_inbox / "_doubtful")
    (sorted_inbox / "red_fox").rename(sorted_inbox / "_none of these")
    found = read_sources([sorted_inbox])
    assert (set(found.labelled.labels), len(found.junk)) == ({"green frog", "yellow warbler"}, 6)
