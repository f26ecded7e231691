"""`predict` respects a person's answers, says what it has left unlabelled, and finishes its work."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from decoop.cli.main import main
from support import write_photos


@pytest.fixture
def fit(decoop, tiny, photos):
    write_photos(Path("inbox"), range(6), [20, 21])
    return lambda *sources: decoop("fit", photos, *sources, "--backbone", tiny, "-o", "model", "--no-estimate")


def answers(done):
    return {row["path"]: (row["label"], row["probability"]) for row in reversed(json.loads(done.out))}


def test_a_persons_label_comes_before_the_models(fit, decoop):
    Path("fixes.csv").write_text("path,label\ninbox/red_fox/20.png,none of these\ninbox/red_fox/21.png,blue jay\n")
    fit("fixes.csv")
    shutil.move("inbox/red_fox/21.png", "inbox/renamed.png")
    words = ["predict", "model", "inbox", "--sort-into", "sorted", "--format", "json", "--new", "a lynx"]
    for more in (["--keep-all", "-k", 2], ["--min-probability", 1]):
        done = decoop(*words, *more)
        assert (answers(done)["inbox/red_fox/20.png"], answers(done)["inbox/renamed.png"]) == (("", 0), ("blue jay", 1))
        assert "2 of 12 images have the answer that you gave them" in done.err
        assert Path("sorted/blue jay/renamed.png").exists()
        rejected = [path.read_bytes() for path in Path("sorted/_none of these").iterdir()]
        assert Path("inbox/red_fox/20.png").read_bytes() in rejected
    os.renames("sorted/blue jay/renamed.png", "sorted/puma/renamed.png")
    done = decoop(*words)
    assert answers(done)["inbox/renamed.png"] == ("puma", 1) and "their label in the model: inbox/renamed" in done.err


def test_it_counts_what_it_leaves_unlabelled(fit, decoop):
    fit()
    done = decoop("predict", "model", "inbox", "--format", "json")
    left = sum(not label for label, _ in answers(done).values())
    assert f"Left {left} of 12 images without a label: {left} seem to be of none" in done.err
    assert "--keep-all" in done.err
    assert not decoop("predict", "model", "inbox", "--keep-all").err
    done = decoop("predict", "model", "inbox", "--keep-all", "--min-probability", 1, "--new", "a lynx")
    assert "are below --min-probability" in done.err and "--keep-all" not in done.err


def test_a_closed_pipe_stops_neither_the_sort_nor_the_page(fit, monkeypatch):
    fit()
    Path("inbox/0.png").write_text("damaged")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w", 1) as out, os.fdopen(os.dup(writer), "w", 1) as err, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out), patch.setattr(sys, "stderr", err)
        main(["predict", "model", "inbox", "--sort-into", "sorted", "--html", "review.html"])
    assert len(list(Path("sorted").glob("*/*"))) == 12 and Path("review.html").exists()


@pytest.mark.skipif(os.name != "posix", reason="It is about POSIX permissions.")
def test_private_files_stay_private(fit, decoop):
    Path("cache/embeddings").mkdir(0o755, parents=True)
    for _ in range(2):
        fit(), decoop("predict", "model", "inbox", "--html", "review.html")
        modes = [Path(name).stat().st_mode & 0o777 for name in ("model", "review.html")]
        Path("model").chmod(0o600), Path("review.html").chmod(0o600)
    assert modes == [0o600, 0o600]
    assert {part.stat().st_mode & 0o777 for part in Path("cache").iterdir()} == {0o700}
