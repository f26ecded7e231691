"""Class names pass through the commands as text, and as the user meant them."""

import sys
from pathlib import Path

import pytest

from support import write_photos


@pytest.fixture
def fit(decoop, tiny, photos):
    flags = ["--backbone", tiny, "-o", "model", "--no-estimate"]
    return lambda *words, **expected: decoop("fit", "photos", *flags, *words, **expected)


def test_fit_prints_the_classes_that_it_understood(fit):
    Path("more.csv").write_text('"name"\n"puma"\n')
    shown = fit("--new", '"dog, small"', "more.csv").err
    assert "with images: 'blue jay' (6), 'green frog' (6), 'red_fox' (6)\n" in shown
    assert "by name alone: 'dog, small', 'puma'\n" in shown


def test_paths_and_lists_after_new_are_not_classes(fit, decoop):
    fit("--new", "names.xlsx", fails="seems to be a file or folder")
    fit("--new", "A,B,C", fails="one name or several")
    fit()
    decoop("predict", "model", "photos/red_fox/0.png", "--new", "Sphynx", "photos/blue jay", fails="go before --new")


def test_evaluate_reads_the_labels_that_predict_escaped(fit, decoop, photos):
    (photos / "red_fox").rename(photos / "-ve control")
    fit()
    table = decoop("predict", "model", "photos", "--format", "csv").out
    assert table.count(",'-ve control,") == 6
    Path("labels.csv").write_text(table)
    assert '"accuracy": 100.0' in decoop("evaluate", "model", "labels.csv", "--format", "json").out


def test_no_escape_reaches_the_terminal(fit, decoop, tiny, photos, monkeypatch):
    name = "\x1b[31m\x07\x9b2J"
    (photos / "red_fox").rename(photos / name)
    runs = [fit("--new", f"{name}2"), fit("--new", f"{name}2", "--junk", name, fails="not a folder")]
    runs.append(
        decoop("train", "--trainer", "SoftDePt", "--dataset", "photos", "--backbone", tiny, "--output-dir", "run")
    )
    runs += [decoop("report", "run", "--table", "classes"), decoop("evaluate", "model", "photos")]
    (photos / name / "cut.png").write_text("damaged")
    runs.append(decoop("check", "photos", status=0, fails="Left out"))
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    runs += [decoop("predict", "model", "photos", "--format", form, status=1) for form in ("table", "csv", "json")]
    assert not set("\x1b\x07\x9b") & set("".join(run.out + run.err for run in runs) + Path("run/log.txt").read_text())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_latin_1_is_refused_in_a_class_name_and_works_elsewhere(decoop, tiny, tmp_path):
    folder = write_photos(tmp_path / "\udce9t\udce9")
    (folder / "red_fox/0.png").rename(folder / "red_fox/caf\udce9.png")
    decoop("fit", folder, "--backbone", tiny, "-o", folder / "mod\udce8le")
    assert "caf\\udce9.png" in decoop("predict", folder / "mod\udce8le", folder).out
    decoop("sweep", "--trainers", "SoftDePt", "--datasets", folder, "--seeds", 1, "--backbone", tiny)
    decoop("plot", "output", "--figure", "roc")
    decoop("embed", "--dataset", folder, "--backbone", tiny, "-o", folder / "a.npz")
    decoop("predict", folder / "mod\udce8le", folder, "--new", "caf\udce9", fails="is not UTF-8 text")
    (folder / "red_fox").rename(folder / "caf\udce9")
    decoop("fit", folder, "--backbone", tiny, "-o", "model", fails="is not UTF-8 text")
