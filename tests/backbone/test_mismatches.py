"""With real weights, the wrong backbone and shuffled names are refused, and codes are not."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from decoop.api import OpenWorldClassifier
from decoop.backbone.embedding import mismatches
from decoop.datasets.embeddings import Embeddings
from decoop.errors import DecoopError
from support import DATA


@pytest.fixture
def shots():
    """Embeddings of EuroSAT by ViT-B/32."""
    with np.load(DATA / "reference_run.npz") as run:
        return run["train_features"], run["classnames"][run["train_labels"]]


def test_embeddings_in_another_backbones_space(shots):
    features, labels = shots
    other = features[:, np.random.RandomState(0).permutation(512)]  # the same angles, around another axis
    classifier = OpenWorldClassifier(backbone="ViT-B/32")
    with pytest.raises(DecoopError, match="not those of ViT-B/32"):
        classifier.fit(other, labels)
    assert classifier.fit(features, labels).score(features, labels) > 0.9
    with pytest.raises(DecoopError, match="not those of ViT-B/32"):
        classifier.predict(other[:1])


def test_one_unusual_embedding_passes_where_many_like_it_do_not(shots, real_clip):
    probes = torch.stack([mismatches._any_caption(real_clip), mismatches._blank_image(real_clip)])
    real = torch.from_numpy(shots[0][:1]).float()
    unusual = normalize(real - (real @ probes.T - 0.08) @ torch.linalg.pinv(probes).T)
    assert 0.08 < (unusual @ probes.T).max() < mismatches.LEAST_RELATED
    mismatches.check_embeddings(real_clip, unusual)
    with pytest.raises(DecoopError, match="not those of ViT-B/32"):
        mismatches.check_embeddings(real_clip, unusual.expand(100, -1))


def test_names_that_belong_to_other_classes(shots, real_clip):
    names = ["tiger", "violin", "pizza", "tractor", "lighthouse"]
    # Stand-ins for photos: each name's own feature, moved to where images lie.
    centre = torch.from_numpy(shots[0]).float().mean(dim=0)
    features = normalize(centre + 0.3 * real_clip.encode_names("a photo of a {}.", names).cpu())
    classifier = OpenWorldClassifier(backbone="ViT-B/32")
    for labels in (names, [f"SKU-{number}" for number in range(5)], range(5)):
        assert classifier.fit(features, labels).classes_.tolist() == sorted(labels)
    with pytest.raises(DecoopError, match="'violin' looks like 'tiger'"):
        classifier.fit(features, [*names[1:], names[0]])


def test_a_file_of_embeddings_that_names_the_wrong_backbone(decoop, shots):
    other, labels = shots[0][:, np.random.RandomState(0).permutation(512)], np.arange(40) % 2
    Embeddings("ViT-B/32", "{}", ["a", "b"], other[:40], labels, other[40:], labels).save(Path("a.npz"))
    decoop("train", "--trainer", "SoftDePt", "--dataset", "a.npz", fails="not those of ViT-B/32")
