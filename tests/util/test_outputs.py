"""No command deletes or replaces what decoop did not write, or one kind of its files with another."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from matplotlib.figure import Figure

from decoop.datasets.embeddings import Embeddings
from decoop.errors import DecoopError
from decoop.reports.drawing import picture
from decoop.util.outputs import EMBEDDINGS, FIGURE, MODEL
from support import DATA

OLD_MODEL = DATA / "format1/CoOp/model.safetensors"
SMALL = Embeddings("ViT-B/32", "{}", ["a", "b"], np.eye(2)[:1], np.arange(1), np.eye(2), np.arange(2))


def test_each_kind_replaces_only_itself():
    shutil.copy(OLD_MODEL, "model")
    SMALL.save(Path("embeddings"))
    safetensors.numpy.save_file({"weight": np.ones(1)}, "weights", {"format": "pt"})
    np.savez("own.npz", **np.load("embeddings"))
    with tarfile.open("backup", "w") as archive:
        archive.add("model"), archive.add("embeddings")
    Path("empty").touch()
    for kind, own in ((MODEL, "model"), (EMBEDDINGS, "embeddings")):
        for name in {"model", "embeddings", "weights", "own.npz", "backup"} - {own}:
            before = Path(name).read_bytes()
            with pytest.raises(DecoopError, match=f"{name} exists and is not a decoop {kind.name}"):
                kind.write(Path(name), b"new")
            assert Path(name).read_bytes() == before
        kind.check(Path(own))
        kind.check(Path("empty"))


@pytest.mark.parametrize("ending", FIGURE.endings)
def test_a_figure_replaces_only_a_figure_of_ours(ending):
    for title in ("first", "second"):
        with picture(Path(f"ours{ending}")) as figure:
            figure.suptitle(title)
    Figure().savefig(f"theirs{ending}")
    with pytest.raises(DecoopError, match="is not a decoop figure"), picture(Path(f"theirs{ending}")):
        pass


@pytest.mark.parametrize("name", ["checkpoints/best.pt", "result.json", "settings.json", "model.safetensors", ".lock"])
def test_a_run_leaves_the_users_files(train, tmp_path, name):
    (tmp_path / "mine/checkpoints").mkdir(parents=True)
    (tmp_path / "mine" / name).write_text("{}")
    train("CoOp", "mine", fails=f"mine holds {name.split('/')[0]}, which a run would replace")
    assert [(path, path.read_text()) for path in Path("mine").rglob("*") if path.is_file()] == [
        (Path("mine", name), "{}")
    ]


def test_a_run_shares_its_folder_and_deletes_only_its_own_checkpoints(train, tmp_path):
    Path("mine").mkdir()
    for name in ("notes.txt", "log.txt", ".film.part"):
        Path("mine", name).write_text("mine")
    train("CoOp", "mine")
    Path("mine/result.json").unlink()
    Path("mine/checkpoints").mkdir()
    Path("mine/checkpoints/best.safetensors").write_text("mine")
    train("CoOp", "mine")
    assert [path.name for path in Path("mine/checkpoints").iterdir()] == ["best.safetensors"]
    assert all(Path("mine", name).read_text().startswith("mine") for name in ("notes.txt", "log.txt", ".film.part"))


def test_the_commands_keep_each_others_files(decoop, train, tiny, root, photos):
    fit = ["fit", photos, "--backbone", tiny, "--no-estimate", "-o"]
    embed = ["embed", "--dataset", "eurosat", "--root", root, "--backbone", tiny, "-o"]
    for _ in range(2):
        decoop(*fit, "model"), decoop(*embed, "embeddings"), decoop("predict", "model", photos, "--html", "ours.html")
    train("CLIP", "run")
    safetensors.numpy.save_file({"weight": np.ones(1)}, "weights", {"format": "pt"})
    Path("own.html").write_text("<!doctype html>")
    decoop(*fit, "weights", fails="is not a decoop model")
    decoop(*fit, "embeddings", fails="is not a decoop model")
    decoop(*fit, "run/model.safetensors", fails="belongs to the run")
    decoop(*embed, "model", fails="is not a decoop embeddings file")
    decoop(*embed, "run/predictions.npz", fails="is not a decoop embeddings file")
    decoop("predict", "model", photos, "--html", "own.html", fails="is not a decoop review page")
    decoop("evaluate", "model", photos, "--confusion", photos / "red_fox/0.png", fails="is not a decoop figure")


def test_plots_of_different_folders_stay_apart(decoop, train):
    train("CLIP", "a"), train("PromptEnsemble", "b")
    paths = [decoop("plot", *folders, "--figure", "roc").out.strip() for folders in ("a", "b", "ab")]
    assert paths[:2] == ["a/figures/roc.png", "b/figures/roc.png"]
    assert len({Path(path).read_bytes() for path in paths}) == 3


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_the_log(train):
    Path("run").mkdir()
    Path("run/log.txt").symlink_to("/dev/full")
    done = train("CLIP", "run")
    assert (done.out + done.err).count("Going on without writing to run/log.txt: No space left") == 1
    assert Path("run/result.json").exists()
