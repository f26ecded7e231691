"""What decoop asks of the environment that it is installed into."""

import ast
import ntpath
import re
import sys
import tomllib
from importlib import metadata
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

from decoop.datasets import base
from decoop.errors import DecoopError
from decoop.runs.curves import Curves
from decoop.util import extras
from support import PROJECT

DECLARED = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
IMPORT_NAMES = {
    "open_clip_torch": "open_clip",
    "pillow": "PIL",
    "pyyaml": "yaml",
    "scikit-image": "skimage",
    "scikit-learn": "sklearn",
}


def import_names(requirements):
    names = (re.match(r"[\w-]+", requirement)[0] for requirement in requirements)
    return {IMPORT_NAMES.get(name, name.replace("-", "_")) for name in names}


def test_the_source_imports_every_dependency_and_nothing_undeclared():
    imported = set()
    for path in (path for place in ("src/decoop", "datasets", "trainers") for path in (PROJECT / place).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported |= {module.partition(".")[0] for module in modules}
    groups = DECLARED["optional-dependencies"]
    optional = [name for extra in groups.keys() - {"test", "lint"} for name in groups[extra]]
    # The last two are imported only when their own code calls ours.
    allowed = {*sys.stdlib_module_names, *import_names(optional), "decoop", "dassl", "yacs"}
    assert imported - allowed == import_names(DECLARED["dependencies"]) - {"torchvision"}  # open_clip gives it no floor


def test_an_extra_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda _: ['gdown>=6.3; extra == "download"'])
    extras.require("gdown", "download", "Downloading")
    monkeypatch.setattr(metadata, "version", lambda _: "4.7.1")
    with pytest.raises(DecoopError, match=r'Downloading needs gdown>=6.3.*pip install -e "\.\[download\]"'):
        extras.require("gdown", "download", "Downloading")


def test_a_folder_is_not_taken_for_a_package(monkeypatch, tmp_path):
    for name in ("tensorboard", "gdown"):
        (tmp_path / name).mkdir()
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert Curves(tmp_path).is_on
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(metadata, "requires", lambda _: [])
    assert not Curves(tmp_path).is_on
    with pytest.raises(DecoopError, match="needs gdown, which is in the extra"):
        extras.require("gdown", "download", "Downloading")


def test_a_runs_identity_is_the_same_on_windows(monkeypatch):
    def names_and_identity(root, path):
        dataset, items = SimpleNamespace(root=root, classnames=["a"]), [SimpleNamespace(impath=path, label=0)]
        return base.Dataset.names_of(dataset, items), base.Dataset.identity_of(dataset, items)

    expected = names_and_identity(PROJECT, f"{PROJECT.as_posix()}/dtd/a/1.jpg")
    monkeypatch.setattr(base, "os", ntpath)
    assert names_and_identity(PureWindowsPath(r"C:\data"), r"C:\data\dtd\a\1.jpg") == expected
    assert expected[0] == ["dtd/a/1.jpg"]
