"""From files to features: decoding in threads and in processes, and features that depend on their image alone."""

import multiprocessing
import os
import signal
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import torch

from decoop.backbone.clip import load_backbone
from decoop.backbone.embedding import decoding
from decoop.backbone.embedding.cores import side_by_side
from decoop.backbone.embedding.decoding import Decoder, Request, decode_batches
from decoop.backbone.embedding.encoding import FEWEST_CACHED, ImageEncoder
from decoop.inputs.reading import Reading
from support import backbone_of, picture

DECODE = Decoder(Reading(), size=(40, 30), geometry=())
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="other systems decode in threads")


@pytest.fixture
def paths(photos):
    return sorted(photos.glob("*/*"))


@pytest.mark.parametrize(
    ("ahead", "few_images", "processes"), [(0, 0, 0), (2, 100, 0), pytest.param(2, 4, 2, marks=needs_fork)]
)
def test_threads_and_processes_give_each_image_or_its_fault_in_order(paths, monkeypatch, ahead, few_images, processes):
    monkeypatch.setattr(decoding, "FEW_IMAGES", few_images)
    sources, others = list(map(Request, [*paths, picture(4, 4)])), set(multiprocessing.active_children())
    expected = [next(DECODE(source)) for source in sources]
    paths[6].write_bytes(b"no image")
    outcomes = []
    for batch, pixels, problems in decode_batches(DECODE, iter(sources), batch_size=4, workers=2, ahead=ahead):
        assert len(set(multiprocessing.active_children()) - others) == processes
        assert batch == sources[len(outcomes) :][:4]
        outcomes += [problems.get(row, pixels[row].copy()) for row in range(len(batch))]
    assert "damaged" in str(outcomes.pop(6))
    np.testing.assert_array_equal(outcomes, expected[:6] + expected[7:])
    assert set(multiprocessing.active_children()) <= others


def test_images_in_memory_are_taken_a_few_batches_at_a_time():
    taken = []
    endless = iter(lambda: taken.append(1) or Request(picture(0, 0)), None)
    next(decode_batches(DECODE, endless, batch_size=4, workers=2, ahead=2))
    assert len(taken) == 12


KILLED_WHILE_DECODING = """
import os, signal, sys
from decoop.backbone.clip import load_backbone
from decoop.backbone.embedding import decoding
from decoop.backbone.embedding.cores import side_by_side
decoding.FEW_IMAGES = 0
decode = decoding.Decoder(decoding.Reading(), (40, 30), ())
for _ in decoding.decode_batches(decode, map(decoding.Request, sys.argv[1:]), batch_size=4, workers=2, ahead=1):
    os.kill(os.getpid(), signal.SIGKILL)
"""


@needs_fork
def test_no_worker_outlives_a_killed_run(paths):
    """The output only ends once every process that holds it has."""
    done = subprocess.run([sys.executable, "-c", KILLED_WHILE_DECODING, *paths], capture_output=True, timeout=60)
    assert done.returncode == -signal.SIGKILL


@pytest.mark.parametrize("vision", [{"patch_size": 32, "width": 256, "layers": 2}, {"width": 8, "layers": (1,) * 4}])
def test_features_depend_neither_on_the_batch_nor_on_what_was_cached(tiny_clip, paths, monkeypatch, vision):
    """The towers are wide enough for the products to choose their kernels by the number of rows."""
    torch.manual_seed(0)
    model = open_clip.CLIP(256, vision, {"width": 32, "heads": 2, "layers": 1}).to(tiny_clip.device)
    model.visual.preprocess_cfg = tiny_clip.preprocessing
    dtype = torch.float16 if tiny_clip.device.type == "cuda" else torch.float32
    encode = ImageEncoder(backbone_of("wide", model, tiny_clip.tokenizer, dtype), Reading())
    together = encode(paths)
    monkeypatch.setenv("DECOOP_CACHE", os.fspath(paths[0].parent / "another cache"))
    for part in (paths[7:8], paths[4:1:-1]):
        encode(part)
    assert encode(paths[::-1]).flip(0).equal(together)


@pytest.mark.parametrize(("cores", "room", "each"), [(4, 8, 1), (4, 6, 2), (4, 5, 4)])
def test_cores_take_batches_side_by_side_and_keep_their_order(tiny, monkeypatch, cores, room, each):
    tower, counts = load_backbone(tiny, torch.device("cpu")).images, set()
    batches = list(np.random.default_rng(0).integers(256, size=(5, 2, *tower.size, 3), dtype=np.uint8))
    wanted, encode, before = list(map(tower, batches)), tower.differentiable, torch.get_num_threads()
    monkeypatch.setattr(tower, "differentiable", lambda pixels: counts.add(torch.get_num_threads()) or encode(pixels))
    torch.set_num_threads(cores)
    try:
        torch.testing.assert_close(side_by_side(tower, batches, room), wanted)
        assert counts == {each} and torch.get_num_threads() == cores
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("count", "is_cached"), [(FEWEST_CACHED - 1, False), (FEWEST_CACHED, True)])
def test_a_stream_of_very_few_images_passes_the_cache(tiny_clip, paths, count, is_cached):
    encode = ImageEncoder(tiny_clip, Reading())
    sources, features = zip(*next(encode.stream_cached(iter(paths[:count]))), strict=True)
    before = encode.effort.images
    assert list(sources) == paths[:count]
    np.testing.assert_allclose(features, encode(paths[:count]), atol=1e-3)
    assert (encode.effort.images == before) == is_cached
