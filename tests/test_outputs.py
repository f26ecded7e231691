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
from decoop.evaluation.drawing import picture
from decoop.outputs import EMBEDDINGS, FIGURE, MODEL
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
