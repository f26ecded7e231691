"""SoftDePt on the mean of an image's mirrored and turned views."""

import numpy as np
import pytest
from PIL import Image

from decoop.api import OpenWorldClassifier
from decoop.backbone.embedding.augmentation import TURNS
from decoop.errors import DecoopError
from support import predictions_in, result_in

VIEWS = "TRAINER.SOFTDEPT.VIEWS"
pytestmark = pytest.mark.usefixtures("float32")


@pytest.fixture
def images(tiny_clip):
    """Three classes of four, at the tower's own size, so that no crop depends on which way up they are."""
    rng, shape = np.random.default_rng(0), (*tiny_clip.images.size, 3)
    pixels = rng.integers(200, size=(3, 1, *shape)) + rng.integers(56, size=(3, 4, *shape))
    return [Image.fromarray(own) for own in pixels.reshape(-1, *shape).astype(np.uint8)]


def fitted(tiny, images, views):
    return OpenWorldClassifier(["lynx"], backbone=tiny, options={VIEWS: views}).fit(
        images, np.repeat(["cat", "dog", "owl"], 4)
    )


def test_the_turns_are_all_eight_symmetries_of_a_square(images):
    assert len({(turn(images[0], "", (0, 0)) if turn else images[0]).tobytes() for turn in TURNS}) == 8


@pytest.mark.parametrize(
    ("views", "mirror_matters", "turn_matters"), [(1, True, True), (2, False, True), (8, False, False)]
)
def test_the_answer_ignores_what_the_views_cover(tiny, images, views, mirror_matters, turn_matters):
    classifier = fitted(tiny, images, views)
    upright = np.log(classifier.predict_proba(images))
    for how, matters in ((Image.Transpose.FLIP_LEFT_RIGHT, mirror_matters), (Image.Transpose.ROTATE_90, turn_matters)):
        turned = np.log(classifier.predict_proba([image.transpose(how) for image in images]))
        assert np.allclose(turned, upright, atol=1e-3) != matters


def test_the_shots_are_viewed_as_the_test_images_are(tiny, images):
    mirrored = [image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for image in images]
    np.testing.assert_allclose(
        *(fitted(tiny, own, 2).model_.method.base.means for own in (images, mirrored)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("keys", "title"),
    [
        ((), "SoftDePt (3 views)"),
        (("TRAINER.SOFTDEPT.ADAPT", True), "SoftDePt (3 views, adapted)"),
        (
            ("TRAINER.SOFTDEPT.TUNED", "MMRLpp", "TRAINER.MMRLPP.REP_LAYERS", [2], "OPTIM.MAX_EPOCH", 1),
            "SoftDePt (3 views, MMRL++)",
        ),
    ],
)
def test_a_runs_file_answers_as_the_run_did(train, root, tmp_path, keys, title):
    train("SoftDePt", "run", VIEWS, 3, *keys)
    recorded = predictions_in(tmp_path / "run")
    answers = OpenWorldClassifier.load("run").stream(root / image for image in recorded["images"])
    np.testing.assert_allclose([answer.probabilities.max() for answer in answers], recorded["probability"], atol=1e-3)
    assert result_in(tmp_path / "run")["method"] == title


def test_views_need_images(tiny, tiny_clip):
    classifier = OpenWorldClassifier(["lynx", "owl"], backbone=tiny, options={VIEWS: 2})
    with pytest.raises(DecoopError, match="VIEWS needs images"):
        classifier.fit()
    with pytest.raises(DecoopError, match="embeddings"):
        classifier.fit(np.eye(4, tiny_clip.dim, dtype=np.float32), ["cat", "cat", "dog", "dog"])
