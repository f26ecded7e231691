import os
import sys
from collections import namedtuple

import pytest
import torch
from hypothesis import settings

from decoop.backbone.clip import load_backbone
from decoop.cli.main import main
from decoop.config.registry import users_methods
from decoop.training.method import DEFINED
from support import SHORT, write_eurosat, write_photos, write_tiny_clip

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

Finished = namedtuple("Finished", "status out err")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """pytest-xdist crashes on a captured line that names a file whose name is not UTF-8."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("DECOOP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for module in ("precision", "towers.layers"):  # the same results on every CPU
        monkeypatch.setattr(f"decoop.backbone.{module}.cpu_has_bf16", lambda: False)


@pytest.fixture(autouse=True)
def forget_methods():
    """Makes the process forget the methods that a test has defined, as a new one would not know them."""
    before = set(users_methods())

    def forget():
        for method in set(users_methods()) - before:
            del DEFINED[method.__module__, method.__qualname__]
            if "test_" not in method.__module__:
                sys.modules.pop(method.__module__, None)

    yield forget
    forget()


@pytest.fixture
def float32(monkeypatch):
    """For a test that compares to float32's rounding: on CUDA, half precision would be the default."""
    monkeypatch.setattr("decoop.backbone.precision.choose_dtype", lambda *_: torch.float32)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The tiny CLIP's name."""
    return write_tiny_clip(tmp_path_factory.mktemp("weights") / "tiny")


@pytest.fixture(scope="session")
def other_tiny(tmp_path_factory):
    return write_tiny_clip(tmp_path_factory.mktemp("weights") / "other", seed=1)


@pytest.fixture(scope="session")
def tiny_clip(tiny):
    return load_backbone(tiny)


@pytest.fixture(scope="session")
def real_clip():
    return load_backbone("ViT-B/32")


@pytest.fixture
def root(tmp_path):
    """A data folder with a miniature EuroSAT."""
    return write_eurosat(tmp_path / "data")


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def decoop(capsys):
    """The command line. It has to succeed unless `fails` is a part of its message, or `status` is given."""

    def run(*words, fails=None, status=None):
        capsys.readouterr()
        done = Finished(
            main([os.fspath(w) if isinstance(w, os.PathLike) else str(w) for w in words]), *capsys.readouterr()
        )
        assert done.status == (status if status is not None else 2 if fails else 0), done.err
        assert (fails or "") in done.err
        assert "Traceback" not in done.err
        return done

    return run


@pytest.fixture
def train(decoop, tiny, root):
    """A short run on the miniature EuroSAT."""

    def run(trainer, output, *words, **expected):
        flags = ["--trainer", trainer, "--dataset", "eurosat", "--root", root, "--backbone", tiny]
        short = [] if "--model-dir" in words else [*SHORT.get(trainer, []), "DATASET.NUM_SHOTS", 4]
        short = [word for pair in zip(short[::2], short[1::2], strict=True) if pair[0] not in words for word in pair]
        return decoop("train", *flags, "--output-dir", output, *short, *words, **expected)

    return run


@pytest.fixture(autouse=True)
def looks_decide(request, monkeypatch):
    """The tiny CLIP reads no word, so only the distance from the shots can tell what is listed."""
    if "tiny" in request.fixturenames:
        monkeypatch.setattr("decoop.model.listed.NAME_WEIGHTS", (2.0, 0.1, 0, 0, 0, -30.0))
        monkeypatch.setattr("decoop.model.listed.SHOT_WEIGHTS", (-14.0, -4.0, 0))
