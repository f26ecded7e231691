"""What `fit` and the classifier do with the backbone: its default, adapting it, and sparing its text tower."""

import pickle

import numpy as np
import pytest

from decoop.api import DecoopError, OpenWorldClassifier
from decoop.backbone.clip import load_backbone
from decoop.backbone.embedding.encoding import ImageEncoder, JointEncoder
from decoop.backbone.towers.text import TextTower
from decoop.classifier import fitting
from decoop.inputs.reading import Reading
from decoop.model.model import Model
from decoop.training import adaptation
from support import NAMES, picture

IMAGES = [picture(label, number) for label in range(3) for number in range(5)]
LABELS = [name for name in NAMES[:3] for _ in range(5)]


@pytest.fixture
def tuned_on(monkeypatch):
    """The images of each tuning, which is made short. The tiny CLIP knows no name, and is taken to know all."""
    calls, tune = [], adaptation.tune_norms

    def briefly(data, options):
        calls.append(list(data.shots.images or ()))
        return tune(data, adaptation.Adaptation(steps=4, batch_size=4, lr=0.02))

    monkeypatch.setattr(adaptation, "tune_norms", briefly)
    monkeypatch.setattr(fitting, "with_unnamed", lambda data: data)
    return calls


@pytest.mark.parametrize(
    ("trainer", "default"),
    [("SoftDePt", "SigLIP2-B/16"), ("CLIP", "SigLIP2-B/16"), ("DeCoOp", "ViT-B/16"), ("DePt", "ViT-B/16")],
)
def test_the_default_is_the_best_that_the_trainer_can_use(trainer, default, monkeypatch):
    def refuse(name, *_):
        raise LookupError(name)

    monkeypatch.setattr("decoop.backbone.precision.load_backbone", refuse)
    with pytest.raises(LookupError, match=f"^{default}$"):
        OpenWorldClassifier(trainer=trainer).fit(IMAGES, LABELS)


@pytest.mark.usefixtures("float32")
def test_an_adapted_classifier_keeps_its_tower_when_saved_or_pickled(tiny, tuned_on):
    adapted = OpenWorldClassifier(NAMES[3:], backbone=tiny, adapt=True).fit(IMAGES, LABELS)
    assert len(tuned_on) == 1
    clip, model = load_backbone(tiny), adapted.model_
    features = ImageEncoder(model.adapted(clip), Reading())(IMAGES)
    assert not np.allclose(features, ImageEncoder(clip, Reading())(IMAGES), atol=1e-2)
    expected = model.scorer(clip, model.classes)(features.to(clip.device)).base_score.cpu()
    adapted.save("model.safetensors")
    loaded = OpenWorldClassifier.load("model.safetensors")
    for classifier in (adapted, loaded, pickle.loads(pickle.dumps(adapted))):
        np.testing.assert_allclose(classifier.transform(IMAGES), features, atol=1e-5)
        np.testing.assert_allclose(classifier.base_score(IMAGES), expected, atol=1e-4)
    assert loaded.adapt
    assert not loaded.set_params(adapt=False).fit(IMAGES, LABELS).model_.norms


def test_the_estimate_scores_only_images_that_its_tower_has_not_seen(tiny, tuned_on, monkeypatch):
    scored, embed = [], JointEncoder.__call__

    def noting(encoder, inputs, **options):
        scored.extend(inputs if encoder.parts[0].clip.has_tuned_images else ())
        return embed(encoder, inputs, **options)

    monkeypatch.setattr(JointEncoder, "__call__", noting)
    OpenWorldClassifier(backbone=tiny, adapt=True).estimate_accuracy(IMAGES, LABELS)
    (seen,) = tuned_on
    assert len(scored) == 3
    assert sorted(map(id, seen + scored)) == sorted(map(id, IMAGES))


def test_what_cannot_be_adapted(tiny, tuned_on):
    classifier = OpenWorldClassifier(NAMES[3:], backbone=tiny, adapt=True)
    embeddings = ImageEncoder(load_backbone(tiny), Reading())(IMAGES).numpy()
    with pytest.raises(DecoopError, match="cannot be adapted on embeddings"):
        classifier.fit(embeddings, LABELS)
    with pytest.raises(DecoopError, match="two or more classes"):
        classifier.fit(IMAGES[:5], LABELS[:5])
    with pytest.raises(DecoopError, match="two or more classes"):
        classifier.fit()
    with pytest.raises(DecoopError, match="takes images and not embeddings"):
        classifier.fit(IMAGES, LABELS).predict(embeddings)
    own = classifier.transform(IMAGES)[3:].astype(float)
    assert classifier.predict(own).tolist() == classifier.predict(IMAGES[3:]).tolist()
    with pytest.raises(DecoopError, match="CLIP uses no images"):
        classifier.set_params(trainer="CLIP").fit(IMAGES, LABELS)


def test_the_flag(decoop, tiny, photos, tuned_on, tmp_path):
    decoop("fit", photos, "--backbone", tiny, "--adapt", "--no-estimate", "-o", "model.safetensors")
    assert Model.load(tmp_path / "model.safetensors").norms


@pytest.mark.parametrize("trainer", ["SoftDePt", "PromptEnsemble", "TipAdapter", "GDA"])
def test_predicting_needs_no_text_tower_until_a_name_is_added(tiny, trainer, monkeypatch):
    described = {"bird 7": ["a pink bird"]}
    fitted = OpenWorldClassifier(NAMES[3:5], backbone=tiny, trainer=trainer, descriptions=described)
    fitted.fit(IMAGES, LABELS).save("model.safetensors")
    read, encode = [], TextTower.encoder
    monkeypatch.setattr(TextTower, "encoder", lambda clip, texts: read.extend(texts) or encode(clip, texts))
    loaded = OpenWorldClassifier.load("model.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(IMAGES), fitted.predict_proba(IMAGES))
    assert not read
    loaded.add_classes(["heron"]).save("model.safetensors")
    assert read
    assert all("heron" in text and "grey" not in text for text in read)
    read.clear()
    assert "heron" in OpenWorldClassifier.load("model.safetensors").classes_
    assert not read
