"""Learning from unlabelled images, and from one shot a class. The real ones are satellite images."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from decoop.api import DecoopError, OpenWorldClassifier
from decoop.methods.softdept.method import PRIOR
from decoop.training.data import PLAIN_TEMPLATE
from support import DATA, NAMES, write_photos

RUN = np.load(DATA / "reference_run.npz")
CLASSES = RUN["classnames"].tolist()
IMAGES, LABELS = RUN["test_features"], RUN["classnames"][RUN["test_labels"]]


@pytest.fixture
def classifier(real_clip):
    return OpenWorldClassifier(CLASSES, backbone="ViT-B/32")


def test_names_alone_gain_and_the_saved_model_answers_each_image_alone(classifier):
    before = classifier.fit().score(IMAGES, LABELS)
    classifier.fit(unlabelled=IMAGES).save("model")
    loaded = OpenWorldClassifier.load("model")
    assert loaded.template == "a photo of a {}, a type of satellite image."
    assert loaded.score(IMAGES, LABELS) > before + 0.1
    np.testing.assert_allclose(loaded.predict_proba(IMAGES[:1]), classifier.predict_proba(IMAGES)[:1], atol=1e-4)
    np.testing.assert_allclose(loaded.add_classes(["glacier"]).predict_proba(IMAGES).sum(axis=1), 1, atol=1e-4)


def test_shots_gain_too_and_the_users_template_stays(classifier):
    shots = RUN["train_features"], RUN["classnames"][RUN["train_labels"]]
    before = classifier.set_params(template="an aerial photo of {}.").fit(*shots).score(IMAGES, LABELS)
    assert classifier.fit(*shots, unlabelled=IMAGES).score(IMAGES, LABELS) > before + 0.03
    assert classifier.model_.method.template == "an aerial photo of {}."


def test_a_class_of_another_kind_keeps_the_kind_out_of_the_template(classifier):
    pages = [Image.new("L", (224, 224), 255) for _ in range(2)]
    for size, page in enumerate(pages, 30):
        ImageDraw.Draw(page).text((20, 80), "Thank you", font_size=size)
    pool = np.concatenate([IMAGES[::4], classifier.fit().transform(pages)])
    assert classifier.fit(unlabelled=pool).model_.method.templates != (PLAIN_TEMPLATE,)  # they are junk
    classifier.set_params(new_classes=[*CLASSES, "thank you card"])
    assert classifier.fit(unlabelled=pool).model_.method.templates == (PLAIN_TEMPLATE,)


def test_neither_copies_nor_order_change_the_model(classifier):
    expected = classifier.fit(unlabelled=IMAGES[::2]).predict_proba(IMAGES)
    found = classifier.fit(unlabelled=np.concatenate([IMAGES[::2], IMAGES[::4]])[::-1]).predict_proba(IMAGES)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_one_shot_shows_that_these_names_are_poor(classifier):
    first = np.unique(LABELS, return_index=True)[1]
    name, *_, shots_look, _, _ = classifier.fit(IMAGES[first], LABELS[first]).model_.method.weights.tolist()
    assert name < 0.7 * PRIOR[0] and shots_look > 2 * PRIOR[5]


def test_the_command_learns_only_from_readable_unanswered_images_of_some_class(decoop, tiny, photos, tmp_path):
    inbox = write_photos(tmp_path / "inbox", [0, 1, 2, 5], [20, 21, 22])
    write_photos(inbox / "answered", [0], [0])
    (inbox / "empty.png").touch()
    error = decoop("fit", photos, "--unlabelled", inbox, "--backbone", tiny, "-o", "model").err
    assert "Learned from 9 unlabelled images" in error and "empty.png" in error
    loaded, unseen = OpenWorldClassifier.load("model"), sorted(write_photos(tmp_path / "t", numbers=[30]).glob("*/*"))
    assert len(loaded.model_.provenance.digests) == 18
    assert loaded.predict(unseen).tolist() == sorted(NAMES[:3])
    decoop("fit", photos, "--unlabelled", "nowhere", "-o", "model", fails="not a folder that holds images")


def test_a_transductive_model_takes_none(tiny, photos):
    classifier = OpenWorldClassifier(NAMES, backbone=tiny, options={"TRAINER.SOFTDEPT.TRANSDUCTIVE": True})
    with pytest.raises(DecoopError, match="no unlabelled"):
        classifier.fit(unlabelled=sorted(photos.glob("*/*")))


def test_a_model_with_a_pool_and_a_class_for_the_rest_can_be_exported(tiny, photos, tmp_path):
    """`export` itself holds onnxruntime's answers against torch's."""
    pytest.importorskip("onnxscript")
    paths, inbox = sorted(photos.glob("*/*")), sorted(write_photos(tmp_path / "inbox", numbers=[20, 21]).glob("*/*"))
    classifier = OpenWorldClassifier(["other"], backbone=tiny)
    classifier.fit(paths, [path.parent.name for path in paths], unlabelled=inbox).export("model.onnx")
    assert classifier.model_.pool.images == 6 and (tmp_path / "model.onnx").exists()
