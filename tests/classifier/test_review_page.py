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
from decoop.classifier.review.page import ReviewPage
from decoop.inputs.images import content_key
from decoop.inputs.sources import read_sources
from support import NAMES, picture, write_photos, write_picture

MARKUP = '=1+1,"<img src=x onerror=alert(1)><!--<script>$&'
LONG = "Norwegian Forest cat with a long winter coat, adult"
LABELS = ["cat", "dog", "fox", "Afghan hound", "Épagneul", "m²", "0012", f"{LONG} female", f"{LONG} male"]
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed.")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def tab(browser):
    """It fails the test on a script error, an alert, or a request for anything but the page itself."""
    context, faults = browser.new_context(offline=True), []
    tab = context.new_page()
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda dialog: (dialog.type == "beforeunload" or faults.append(dialog.message), dialog.accept()))
    tab.on("request", lambda request: request.url.endswith("review.html") or faults.append(request.url))
    yield tab
    context.close()
    assert not faults


@pytest.fixture
def inbox():
    return [write_picture(Path(f"inbox/{number}.png"), 0, number) for number in range(8)]


def page_data():
    return json.loads(re.search(r'id="data">(.*?)</script>', Path("review.html").read_text(encoding="utf-8"))[1])


def write_page(paths, labels=LABELS, given=None):
    """For a model that prefers the first label, and then the second."""
    page, rng = ReviewPage(labels), np.random.default_rng(0)
    for path in paths:
        probabilities = 0.5 ** np.arange(1, len(labels) + 1)
        page.add(path, content_key(path), rng.normal(size=8), probabilities, True, (given or {}).get(path))
    page.save(Path("review.html"))
    return page_data()


def visit(tab):
    tab.goto(Path("review.html").absolute().as_uri())


def press(tab, *keys):
    """A key that starts with a quote is text to type."""
    for key in keys:
        tab.keyboard.type(key[1:]) if key.startswith("'") else tab.keyboard.press(key)


def offered(tab):
    return tab.locator(".choice bdi").all_inner_texts()


def download(tab, name="corrections.csv"):
    with tab.expect_download() as started:
        tab.click("#download")
    started.value.save_as(name)
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return [row["label"] for row in csv.DictReader(file)]


def test_keys_survive_a_reload_and_give_a_table_for_fit(tab, decoop, tiny, photos):
    def review(*sources):
        decoop("fit", photos, *sources, "--backbone", tiny, "-o", "model", "--no-estimate")
        decoop("predict", "model", "inbox", "--html", "review.html", "--keep-all")
        return page_data()

    write_photos(Path("inbox"), numbers=range(20, 23))
    images = review()["images"]
    visit(tab)
    assert tab.is_disabled("#download")
    press(tab, "Enter", "2", "0", "'Snow  owl", "Enter", "/", "'RED FOX", "Enter", "PageDown", "3")
    tab.reload()
    assert tab.inner_text("#progress") == "6 of 9 · 6 labelled 6 not downloaded"
    assert tab.get_attribute("#photo", "src") == images[5]["picture"]
    press(tab, "Enter")
    best = [[label for label, _ in image["choices"]] for image in images]
    expected = [best[0][0], best[1][1], "none of these", "Snow owl", "red_fox", best[6][2], best[5][0]]
    assert sorted(download(tab)) == sorted(expected)
    again = review("corrections.csv")
    assert set(again["labels"]) == {*NAMES[:3], "Snow owl"}
    assert {image["path"] for image in again["images"]} == {image["path"] for image in images[7:]}


def test_answers_outlast_a_refit_and_can_be_taken_back(tab, inbox):
    paths = [Path(image["path"]) for image in write_page(inbox)["images"]]
    visit(tab)
    press(tab, "1", "2")
    assert download(tab, "first.csv") == ["cat", "dog"] and not tab.inner_text("#unsaved")
    press(tab, "Backspace", "ArrowRight", "3", "0")
    assert tab.inner_text("#unsaved") == "3 not downloaded"

    write_page(paths[3:], ["red", "green", "cat"])  # another task on the same images
    visit(tab)
    assert tab.is_disabled("#download")
    write_page(paths[3:], [*LABELS, "lynx"])
    visit(tab)
    assert tab.inner_text("#progress").endswith("1 labelled 3 not downloaded")
    assert sorted(download(tab, "second.csv")) == ["", "fox", "none of these"]
    found = read_sources([Path("second.csv"), Path("first.csv")])
    assert dict(zip(found.labelled.paths, found.labelled.labels, strict=True)) == {paths[0]: "cat", paths[2]: "fox"}
    assert found.junk == [paths[3]]


def test_typing(tab, inbox):
    write_page(inbox)
    visit(tab)
    press(tab, "'afg", "Enter", "'epagneul", "Enter", "'m2", "Enter", "/", "'0012", "Enter")
    press(tab, "'lnyx", "Enter", "Backspace", "'ln")
    assert offered(tab) == ["ln"]
    press(tab, "Escape", "'adult", "Enter")  # among several, the first Enter only goes to the list
    assert offered(tab) == [f"{LONG} female", f"{LONG} male", "adult"]
    press(tab, "ArrowDown", "Enter", "'lynx")
    tab.dispatch_event("#typed", "keydown", {"key": "Enter", "keyCode": 229})
    tab.click("#next")
    assert "“lynx” is typed for image 6" in tab.inner_text("#warning")
    assert download(tab) == ["Afghan hound", "Épagneul", "m2", "'0012", f"{LONG} male"]
    press(tab, "ArrowLeft", "Enter")
    assert download(tab)[-1] == "lynx" and tab.is_hidden("#warning")
    assert "0012" in read_sources([Path("corrections.csv")]).labelled.labels


def test_clicks_answer_once_and_leave_the_keys_working(tab, inbox):
    write_page(inbox)
    visit(tab)
    press(tab, "Tab", "Tab", "Tab", "Enter")  # past the arrow and the search, to the first choice
    tab.wait_for_timeout(400)
    tab.locator(".choice button").nth(1).dblclick()
    assert download(tab) == ["cat", "dog"]
    press(tab, "Enter")
    tab.click("#help")
    press(tab, "2", "Backspace", "3")
    tab.click("#photo")
    assert tab.locator("#zoom img").bounding_box()["width"] > 2 * tab.locator("#photo").bounding_box()["width"]
    press(tab, "1", "Escape")
    assert download(tab) == ["cat", "dog", "cat", "fox"]
    tab.reload()
    press(tab, "Tab", "Tab", "Tab")
    assert tab.evaluate("document.activeElement.id") == "download"


def test_the_photo_its_choices_and_examples_fit_any_screen(tab, inbox):
    for number, path in enumerate(inbox[:3]):
        picture(0, number, (100, 75)).resize((1600, 1200)).save(path, "JPEG")
    write_page(inbox[:3], [f"{LONG} female", f"{LONG} male", "fox", "dog"], given={inbox[2]: "fox"})
    visit(tab)
    press(tab, "2")
    assert tab.evaluate("document.querySelector('#photo').decode().then(() => photo.naturalWidth)") == 1024
    assert tab.locator(".choice small").all_inner_texts()[1:3] == ["example: labelled by you"] * 2
    assert tab.text_content("#unused p") == "dog"
    for width, height in [(1440, 800), (683, 325), (320, 520)]:  # the second is a laptop at 200%
        tab.set_viewport_size({"width": width, "height": height})
        boxes = tab.locator("#photo, #download, .choice button").evaluate_all(
            "(all) => all.map((one) => [one.getBoundingClientRect().toJSON(), one.scrollWidth <= one.clientWidth])"
        )
        assert all(box["right"] <= width and box["bottom"] <= height and is_whole for box, is_whole in boxes)
        assert tab.locator("#photo").bounding_box()["width"] > 0.45 * width


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems forbid these file names.")
def test_names_and_paths_stay_text_and_come_back_whole(tab, tmp_path):
    names = [f"{MARKUP}.png", "back\\slash.png", "two\nlines.png", os.fsdecode(b"caf\xe9.png"), "é 猫 %41.png"]
    paths = [write_picture(tmp_path / "inbox" / name, 0, number) for number, name in enumerate(names)]
    write_page(paths, [MARKUP, "</script><i>"])
    visit(tab)
    assert offered(tab)[:2] == [MARKUP, "</script><i>"] and not tab.locator("i, [onerror]").count()
    press(tab, *["Enter"] * (len(names) + 1))
    assert tab.is_visible("#end") and set(download(tab)) == {f"'{MARKUP}"}
    found = read_sources([Path("corrections.csv")]).labelled
    assert (set(found.paths), set(found.labels)) == (set(paths), {MARKUP})


def test_the_storage_of_version_0_1_and_a_browser_without_any(tab, inbox):
    data = write_page(inbox)
    visit(tab)
    tab.evaluate("(name) => localStorage.setItem(name, 'lynx')", f"decoop {data['task']} {data['images'][1]['key']}")
    tab.reload()
    assert download(tab) == ["lynx"]
    tab.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new Error('blocked'); } })")
    tab.reload()
    press(tab, "0")
    assert "does not keep your answers" in tab.inner_text("#warning")
    assert download(tab) == ["none of these"]


def test_the_page_is_bounded_and_leaves_out_copies_and_answered_images(inbox, monkeypatch):
    data = write_page([*inbox, Path(shutil.copy(inbox[0], "copy.png"))], given={inbox[1]: "dog"})
    assert (data["total"], len(data["images"])) == (9, 7)
    monkeypatch.setattr("decoop.classifier.review.page.CANDIDATES", 5)
    assert len(write_page(inbox)["images"]) == 5
    monkeypatch.setattr("decoop.classifier.review.page.SHOWN", 2)
    assert len(write_page(inbox)["images"]) == 2
    assert write_page(inbox, given=dict.fromkeys(inbox, "cat"))["images"] == []


def test_the_order_visits_doubtful_groups_then_sure_ones_then_junk_and_oddities():
    rng, groups = np.random.default_rng(0), np.repeat(range(5), [30, 20, 30, 40, 1])
    embeddings = (np.eye(16)[groups] + 0.01 * rng.normal(size=(len(groups), 16))).astype(np.float32)
    order = labelling_order(embeddings, np.array([0.5, 0.5, 0.999, 0.3, 0.1])[groups], groups != 3, count=200)
    assert groups[order[:5]].tolist() == [0, 1, 2, 3, 4]
    assert sorted(order) == list(range(len(groups)))
