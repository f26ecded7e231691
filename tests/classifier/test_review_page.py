"""The review page, in a real browser where Chromium and Playwright are installed."""

import csv
import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from decoop.classifier.review.order import labelling_order
from decoop.inputs.sources import read_sources
from support import NAMES, write_photos, write_picture

MARKUP = '=1+1,"<img src=x onerror=alert(1)><!--<script>$&'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed.")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def review(decoop, tiny, photos, tmp_path):
    """Fits, predicts, and gives the data of the page."""
    write_photos(tmp_path / "inbox", numbers=range(20, 23))

    def run(*words, sources=("photos",)):
        decoop("fit", *sources, "--backbone", tiny, "-o", "model", "--no-estimate")
        decoop("predict", "model", "inbox", "--html", "review.html", *words)
        return json.loads(re.search(r'id="data">(.*?)</script>', Path("review.html").read_text(encoding="utf-8"))[1])

    return run


@pytest.fixture
def tab(browser):
    """It fails the test on a script error, a dialog, or a request for anything but the page itself."""
    context, faults = browser.new_context(offline=True), []
    tab = context.new_page()
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda request: request.url.endswith("review.html") or faults.append(request.url))
    yield tab
    context.close()
    assert not faults


def download(tab):
    with tab.expect_download() as started:
        tab.click("#download")
    started.value.save_as(path := Path("Downloads", started.value.suggested_filename))
    with path.open(encoding="utf-8-sig", newline="") as file:
        return path, list(csv.DictReader(file))


def test_keys_and_clicks_survive_a_reload_and_give_a_table_for_fit(tab, review, tmp_path):
    images = review("--keep-all")["images"]
    tab.goto((tmp_path / "review.html").as_uri())
    assert tab.is_disabled("#download")
    assert tab.evaluate("[...document.images].every((image) => image.naturalWidth === 40)")
    for key in ["Enter", "2", "0", "/", *"Snow  owl", "Enter", "/", *"RED FOX", "Enter", "1", "ArrowLeft", "Backspace"]:
        tab.keyboard.press(key)
    tab.locator("article").nth(7).locator("button").nth(2).click()
    tab.reload()
    assert tab.inner_text("#progress").startswith("6 of 9 labelled")
    tab.keyboard.press("Enter")  # it goes on at the first image without an answer

    table, rows = download(tab)
    best = [[label for label, _ in image["choices"]] for image in images]
    expected = [best[0][0], best[1][1], "none of these", "Snow owl", "red_fox", best[5][0], best[7][2]]
    assert [row["label"] for row in rows] == expected
    assert [row["path"] for row in rows] == [images[index]["path"] for index in (0, 1, 2, 3, 4, 5, 7)]
    again = review(sources=["photos", table])
    assert set(again["labels"]) == {*NAMES[:3], "Snow owl"}
    assert {image["path"] for image in again["images"]} == {images[index]["path"] for index in (6, 8)}


def test_half_a_word_becomes_no_class(tab, review, tmp_path):
    images = review("--keep-all")["images"]
    tab.goto((tmp_path / "review.html").as_uri())
    for key in ["/", *"bl", "Escape", "/", *"gre"]:
        tab.keyboard.press(key)
    tab.locator("article button").nth(1).click()
    for key in ["/", *"lynx", "Enter", "/", *"Blue Jay"]:
        tab.keyboard.press(key)
    assert [row["label"] for row in download(tab)[1]] == [images[0]["choices"][1][0], "lynx", "blue jay"]
    assert tab.locator("strong:visible").count() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems forbid these file names.")
def test_names_and_paths_stay_text_and_come_back_whole(tab, review, photos, tmp_path):
    (photos / "red_fox").rename(photos / MARKUP)
    names = [f"{MARKUP}.png", "back\\slash.png", "two\nlines.png", os.fsdecode(b"caf\xe9.png"), "é 猫 %41.png"]
    shutil.rmtree("inbox")
    paths = [write_picture(tmp_path / "inbox" / name, 0, 40 + number) for number, name in enumerate(names)]
    review("--keep-all", "--new", "</script><b>")
    tab.goto((tmp_path / "review.html").as_uri())
    assert tab.locator("article bdi").first.inner_text() == MARKUP
    assert (tab.locator("img").count(), tab.locator("b").count()) == (len(names), 0)
    for _ in names:
        tab.keyboard.press("Enter")
    table, rows = download(tab)
    assert {cell[0] for row in rows for cell in row.values()}.isdisjoint("=+-@")
    found = read_sources([table]).labelled
    assert (set(found.paths), set(found.labels)) == (set(paths), {MARKUP})


def test_a_browser_without_storage_says_so_and_still_downloads(tab, review, tmp_path):
    review()
    tab.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new Error('blocked'); } })")
    tab.goto((tmp_path / "review.html").as_uri())
    tab.keyboard.press("0")
    assert tab.is_visible("#unsaved")
    assert [row["label"] for row in download(tab)[1]] == ["none of these"]


def test_the_page_is_bounded_and_leaves_out_copies_and_training_images(review, photos, monkeypatch):
    shutil.copy("inbox/red_fox/20.png", "inbox/copy.png")
    shutil.copy(photos / "red_fox/0.png", "inbox/known.png")
    data = review()
    assert (data["total"], len(data["images"])) == (11, 9)
    monkeypatch.setattr("decoop.classifier.review.page.CANDIDATES", 5)
    assert 3 <= len(review()["images"]) <= 5
    monkeypatch.setattr("decoop.classifier.review.page.SHOWN", 2)
    assert len(review()["images"]) == 2
    shutil.rmtree("inbox")
    shutil.copytree(photos, "inbox")
    assert review()["images"] == []


def test_the_order_visits_each_doubtful_group_before_an_oddity_or_a_sure_group():
    rng, groups = np.random.default_rng(0), np.repeat(range(5), [30, 20, 10, 1, 30])
    embeddings = (np.eye(16)[groups] + 0.05 * rng.normal(size=(len(groups), 16))).astype(np.float32)
    order = labelling_order(embeddings, np.array([0.5, 0.5, 0.5, 0.1, 0.999])[groups], count=200)
    assert groups[order[:4]].tolist() == [0, 1, 2, 3]
    assert sorted(order) == list(range(len(groups)))
