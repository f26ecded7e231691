"""Time and memory grow no faster than the job needs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from torch.overrides import TorchFunctionMode

from decoop.api import OpenWorldClassifier
from decoop.backbone.towers.image import ImageTower
from decoop.datasets.embeddings import Embeddings
from decoop.errors import DecoopError
from decoop.methods.softdept import batch as softdept_batch
from decoop.methods.softdept import copies
from decoop.methods.softdept.evidence import Summary


def test_a_large_class_loses_its_copies_without_comparing_all_pairs():
    generator = torch.Generator().manual_seed(0)
    originals = normalize(torch.randn(9000, 64, generator=generator))
    near = normalize(originals[500:1000] + 0.01 * torch.randn(500, 64, generator=generator))
    features = torch.cat([originals, originals[:500], near])
    keep = copies.distinct(features, torch.zeros(10_000, dtype=torch.long))
    assert keep.tolist() == 9000 * [True] + 1000 * [False]
    pairs = sum(len(bucket) ** 2 for bucket in copies._buckets(features))
    assert pairs <= copies.BUCKETINGS * copies.BUCKET_SIZE * len(features)


def test_transduction_in_parts_gives_the_answers_of_the_whole(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    means, labels = torch.randn(5, 16, generator=generator), torch.arange(600) % 5
    images = normalize(means[labels] + 2 * torch.randn(600, 16, generator=generator))
    base = Summary.of(images[:20], labels[:20], means)
    arguments = (images @ means.T).log_softmax(dim=1), images, base.means, base.counts, base
    whole = softdept_batch.refine(*arguments)
    monkeypatch.setattr(softdept_batch, "PAIRS_AT_ONCE", 1)
    torch.testing.assert_close(softdept_batch.refine(*arguments), whole, atol=1e-4, rtol=0)


def test_the_transductive_limit():
    softdept_batch.check_batch(200_000, 1000)
    with pytest.raises(DecoopError, match="at most 20,000 images at once among 10,000 classes"):
        softdept_batch.check_batch(100_000, 10_000)


def test_a_transductive_model_refuses_too_many_images_before_it_encodes_them(tiny, photos, monkeypatch):
    paths = sorted(photos.rglob("*.png"))
    classifier = OpenWorldClassifier(backbone=tiny, options={"TRAINER.SOFTDEPT.TRANSDUCTIVE": True})
    classifier.fit(paths, [path.parent.name for path in paths])
    monkeypatch.setattr(softdept_batch, "MAX_PAIRS", 30)
    monkeypatch.delattr(ImageTower, "__call__")
    for too_many in (lambda: next(classifier.stream(iter(paths))), lambda: classifier.predict(torch.ones(11, 32))):
        with pytest.raises(DecoopError, match="at most 10 images at once"):
            too_many()


def test_labels_need_no_matrix_of_images_by_classes(tiny, decoop):
    rng, names = np.random.default_rng(0), [f"item {label}" for label in range(200)]
    shots, tests = (rng.standard_normal((count, 32), np.float32) for count in (100, 5000))
    Embeddings(tiny, "{}", names, shots, np.arange(100), tests, np.arange(5000) % 200).save(Path("many.npz"))
    shapes = set()

    class RecordShapes(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            shapes.add(tuple(getattr(result, "shape", ())))
            return result

    with RecordShapes():
        decoop(
            "train",
            "--trainer",
            "DePt",
            "--dataset",
            "many.npz",
            "--output-dir",
            "run",
            "TRAINER.DEPT.TUNED",
            "SoftDePt",
        )
        classifier = OpenWorldClassifier.load("run")
        classifier.predict(tests), classifier.base_score(tests), classifier.score(tests, 25 * names)
    assert (128, 200) in shapes and (5000, 200) not in shapes
