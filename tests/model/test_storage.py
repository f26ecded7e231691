"""Kills, full disks, damage and other processes: nothing is lost, and no answer is wrong."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.towers.image import ImageTower
from decoop.errors import DecoopError
from decoop.inputs.reading import Reading
from decoop.model.model import Model
from support import result_in, write_picture


@pytest.fixture
def images(photos):
    return sorted(photos.rglob("*.png"))


@pytest.fixture
def encoded(monkeypatch):
    """How many images have gone through the tower."""
    counts, run = [], ImageEncoder._encoded

    def counted(self, decoded, **options):
        outcomes = run(self, decoded, **options)
        counts.append(len(outcomes))
        return outcomes

    monkeypatch.setattr(ImageEncoder, "_encoded", counted)
    return counts


def pieces(tmp_path):
    return sorted((tmp_path / "cache").rglob("*.safetensors"))


def test_each_picture_is_encoded_once_wherever_it_lies(tiny_clip, images, encoded, tmp_path):
    encode = ImageEncoder(tiny_clip, Reading())
    first = encode(images)
    assert encode([shutil.copy(images[3], tmp_path / "moved.png"), *images])[1:].equal(first)
    assert sum(encoded) == len(images)


def test_other_weights_do_not_share_the_cache(train, other_tiny, encoded):
    train("CLIP", "a")
    train("CLIP", "b", "--backbone", other_tiny)
    assert sum(encoded) == 2 * 24


def test_an_image_replaced_under_the_same_name_and_time(tiny_clip, images):
    encode, stat = ImageEncoder(tiny_clip, Reading()), images[0].stat()
    old = encode(images[:1])
    write_picture(images[0], 2, 77)
    os.utime(images[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    np.testing.assert_allclose(encode(images[:1]), encode(images[:1], cached=False), atol=1e-5)
    assert not encode(images[:1]).equal(old)


@pytest.mark.parametrize(("as_displayed", "decoder"), [(True, "DECODER"), (False, "JPEG_LIBRARY")])
def test_another_decoder_does_not_share_embeddings(tiny_clip, images, encoded, monkeypatch, as_displayed, decoder):
    ImageEncoder(tiny_clip, Reading(as_displayed))(images)
    monkeypatch.setattr(f"decoop.backbone.embedding.encoding.{decoder}", "libjpeg 0")
    ImageEncoder(tiny_clip, Reading(as_displayed))(images)
    assert sum(encoded) == 2 * len(images)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:50], lambda b: b"", lambda b: b[:500] + bytes([b[500] ^ 64]) + b[501:]]
)
def test_a_damaged_cache_piece_is_encoded_again(tiny_clip, images, tmp_path, damage):
    encode = ImageEncoder(tiny_clip, Reading())
    right, (piece,) = encode(images), pieces(tmp_path)
    whole = piece.read_bytes()
    piece.write_bytes(damage(whole))
    assert encode(images).equal(right)
    assert [path.read_bytes() for path in pieces(tmp_path)] == [whole]


def test_interrupted_encoding_keeps_its_work(tiny_clip, images, encoded, monkeypatch):
    monkeypatch.setattr("decoop.backbone.embedding.encoding.IMAGES_PER_ROUND", 4)
    monkeypatch.setattr(tiny_clip.images, "batch_size", 4)
    run = ImageTower.__call__
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            ImageTower, "__call__", lambda self, pixels: sys.exit() if sum(encoded) == 8 else run(self, pixels)
        )
        ImageEncoder(tiny_clip, Reading())(images)
    ImageEncoder(tiny_clip, Reading())(images)
    assert sum(encoded) == len(images)


def test_a_full_disk(decoop, tiny, photos, tmp_path, monkeypatch):
    fit = ["fit", photos, "--backbone", tiny, "-o", "model", "--no-estimate"]
    decoop(*fit)
    before = (tmp_path / "model").read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_picture(photos / "blue jay/new.png", 2, 50)
    monkeypatch.setattr(os, "fsync", full)
    assert "without saving embeddings" in decoop(*fit, fails="No space left on device: 'model'").err
    assert (tmp_path / "model").read_bytes() == before
    assert not list(tmp_path.rglob("*.part"))


KILLED_IN_MID_WRITE = """
import os, signal, sys
from decoop.cli.main import main
def die_on_the_result(descriptor):
    if os.path.exists("run/predictions.npz"):
        os.ftruncate(descriptor, 100)
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = die_on_the_result
main(sys.argv[1:])
"""


def test_a_kill_in_mid_write(train, decoop, root, tiny, tmp_path):
    flags = f"train --trainer CoOp --dataset eurosat --root {root} --backbone {tiny} --output-dir run"
    command = [
        sys.executable,
        "-c",
        KILLED_IN_MID_WRITE,
        *flags.split(),
        "OPTIM.MAX_EPOCH",
        "3",
        "DATASET.NUM_SHOTS",
        "4",
    ]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert list(tmp_path.glob("run/.*.part"))
    decoop("report", "run", fails="Unfinished: CoOp on eurosat")
    assert "Resuming the prompt after step 3" in train("CoOp", "run").out
    train("CoOp", "whole")
    assert result_in(tmp_path / "run")["metrics"] == pytest.approx(result_in(tmp_path / "whole")["metrics"], abs=1e-3)
    assert not list(tmp_path.glob("run/.*.part"))


SHARING_A_CACHE = """
import sys, numpy
from decoop.backbone import clip
from decoop.backbone.embedding import cache, encoding
cache.SECONDS_PER_PIECE, encoding.IMAGES_PER_ROUND = 0, 1
encode = encoding.ImageEncoder(clip.load_backbone(sys.argv[1]), encoding.Reading())
encode.clip.images.batch_size = 1
print(flush=True), input()
numpy.save(sys.argv[2], encode(sys.argv[3:]))
"""


def test_two_processes_share_a_cache(tiny, tiny_clip, images, encoded):
    orders = {"up.npy": images, "down.npy": images[::-1]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [
        subprocess.Popen([sys.executable, "-c", SHARING_A_CACHE, tiny, name, *order], **pipes)
        for name, order in orders.items()
    ]
    for process in processes:  # both start encoding at the same moment
        process.stdout.readline()
    for process in processes:
        os.write(process.stdin.fileno(), b"\n")
    for process in processes:
        process.communicate()
    cached = ImageEncoder(tiny_clip, Reading())(images)
    assert sum(encoded) == 0
    for features in (np.load("up.npy"), np.load("down.npy")[::-1], cached):
        np.testing.assert_allclose(features, ImageEncoder(tiny_clip, Reading())(images, cached=False), atol=1e-5)


def test_model_files_that_are_refused(train, tmp_path):
    train("CoOp", "run")
    path = tmp_path / "run/model.safetensors"
    whole = path.read_bytes()
    for content, message in [
        (whole[:-9], "damaged"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (whole.replace(b"green frog", b"green frag"), "checksum"),
        (whole.replace(b'"decoop_format":"3"', b'"decoop_format":"4"'), "format 4.*Upgrade"),
        (safetensors.torch.save({"weight": torch.zeros(1)}), "not a decoop model"),
        (b"", "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(DecoopError, match=message):
            Model.load(path)


def test_results_that_are_refused(train, decoop, tmp_path):
    train("CLIP", "run")
    path = tmp_path / "run/result.json"
    path.write_text(json.dumps(result_in(tmp_path / "run") | {"decoop_format": 2}))
    decoop("report", "run", fails="has format 2")
    path.write_text("{")
    decoop("report", "run", fails="is damaged")
