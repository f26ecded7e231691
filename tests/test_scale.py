"""Time and memory grow no faster than the job needs."""

import pytest
import torch
from torch.nn.functional import normalize

from decoop.errors import DecoopError
from decoop.methods import copies, softdept_batch
from decoop.methods.softdept_evidence import Summary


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
