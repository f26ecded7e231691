"""The examples that train through the towers, and methods that keep several vectors of an image."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from decoop.api import (
    Batch,
    Classes,
    DecoopError,
    Method,
    OpenWorldClassifier,
    OwnWeights,
    Recipe,
    Shots,
    TrainingData,
    Tuning,
    Views,
    without_detector,
)
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.config.registry import method_class
from decoop.inputs.reading import Reading
from decoop.model.model import Model
from decoop.training.gradients import computed
from support import NAMES, PROJECT, picture, predictions_in, prompt_vectors, result_in

IMAGES, LABELS = [picture(n % 3, n) for n in range(12)], NAMES[:3] * 4
TEMPLATE = "a photo of a {}."


def example(name):
    return f"{PROJECT}/examples/{name.lower()}.py:{name}"


def plain_vpt(clip, model, batch):
    visual = clip.model.visual
    x = visual._embeds(((batch.pixels - clip.images.mean) / clip.images.std).permute(0, 3, 1, 2))
    for number, block in enumerate(visual.transformer.resblocks):
        tokens = visual.ln_pre(model.tokens[0]) if number == 0 else model.tokens[number]
        x = block(torch.cat([x[:, :50], tokens.expand(len(x), -1, -1)], dim=1))
    images = F.normalize(visual.ln_post(x[:, 0]) @ visual.proj, dim=1)
    return F.cross_entropy(clip.logit_scale * images @ plain_written(clip).T, batch.labels)


def plain_tcp(clip, model, batch):
    text, written, (tokens, x) = clip.model, plain_written(clip), prompt_vectors(clip, NAMES[:3], 4)
    hidden = F.linear(written, model.squeeze.weight, model.squeeze.bias)
    by_class = F.linear(hidden * torch.sigmoid(1.702 * hidden), model.expand.weight, model.expand.bias).view(3, 4, -1)
    x = torch.cat([x[:, :1], model.context.expand(3, -1, -1), x[:, 5:]], dim=1) + text.positional_embedding
    for number, block in enumerate(text.transformer.resblocks):
        x = block(torch.cat([x[:, :1], by_class, x[:, 5:]], dim=1) if number == 8 else x, attn_mask=text.attn_mask)
    texts = F.normalize(text.ln_final(x)[range(3), tokens.argmax(dim=1)] @ text.text_projection, dim=1)
    distance = 1 - F.cosine_similarity(texts, written).mean()
    return F.cross_entropy(clip.logit_scale * batch.features @ texts.T, batch.labels) + 8 * distance


def plain_written(clip):
    tokens = clip.tokenizer([TEMPLATE.format(name.replace("_", " ")) for name in NAMES[:3]])
    return clip.model.encode_text(tokens.to(clip.device), normalize=True)


@pytest.mark.parametrize(("name", "plain"), [("VPT", plain_vpt), ("TCP", plain_tcp)])
def test_the_loss_and_the_gradient_are_those_of_plain_open_clip(real_clip, monkeypatch, name, plain):
    stages, method, device = [], method_class(example(name)), real_clip.device
    monkeypatch.setattr(TrainingData, "minimise", lambda _, stage, *given, **options: stages.append(given))
    model = method.fit(TrainingData(real_clip, Classes(tuple(NAMES[:3]))), method.Options())
    pixels = torch.from_numpy(ImageEncoder(real_clip, Reading()).pixels(IMAGES[:2])).to(device)
    batch = Batch(real_clip.encode_images(pixels), torch.tensor([1, 2], device=device), torch.arange(2), (), pixels)
    loss, parameters = stages[0][0], [tensor.requires_grad_() for tensor in stages[0][1]]
    steps = computed(loss, parameters), computed(lambda own: plain(real_clip, model, own), parameters)
    (ours, our_gradients), (theirs, their_gradients) = (step(batch) for step in steps)
    assert float(ours["loss"]) == pytest.approx(float(theirs["loss"]), abs=1e-4)
    for our, their in zip(our_gradients, their_gradients, strict=True):
        assert (our - their).norm() < 1e-4 * their.norm()


@pytest.mark.parametrize("name", ["VPT", "TCP"])
@pytest.mark.usefixtures("float32")
def test_an_example_has_all_that_a_method_has(decoop, root, tiny, tmp_path, name):
    source = (PROJECT / f"examples/{name.lower()}.py").read_text().splitlines()
    assert len(source) < 80
    assert all(
        line.startswith(("from decoop.api ", "from decoop import api")) for line in source if "from decoop" in line
    )
    keys = [word for outer in ("DEPT", "OPT", "SOFTDEPT") for word in (f"TRAINER.{outer}.TUNED", name)]
    flags = ["--datasets", "eurosat", "--shots", 4, "--seeds", 1, "--root", root, "--backbone", tiny]
    decoop(
        "sweep", "--trainers", "SoftDePt", example(name), "DePt", "OPT", *flags, "--set", "OPTIM.MAX_EPOCH", 2, *keys
    )
    runs = {result_in(run)["method"]: run for run in tmp_path.glob("output/*/*/*/seed1")}
    assert runs.keys() == {name, f"DePt ({name})", f"OPT ({name})", f"SoftDePt ({name})"}
    assert "epoch 2/2" not in (runs[f"SoftDePt ({name})"] / "log.txt").read_text()  # it took the finished run's model
    decoop("sweep", "--trainers", "SoftDePt", *flags, "--output", "alone", "--set", "OPTIM.MAX_EPOCH", 2, *keys[4:])
    assert (
        Model.load(next(tmp_path.glob("alone/*/*/*/seed1"))).digest() == Model.load(runs[f"SoftDePt ({name})"]).digest()
    )
    for run in runs.values():
        saved = predictions_in(run)
        probabilities = OpenWorldClassifier.load(run).predict_proba([root / image for image in saved["images"]])
        np.testing.assert_allclose(probabilities.max(axis=1), saved["probability"], atol=1e-4)


@pytest.mark.usefixtures("float32")
def test_dept_routes_by_the_frozen_tower(train, tmp_path):
    train("DePt", "vpt", "TRAINER.DEPT.TUNED", example("VPT"), "OPTIM.LR", 0.1)
    train("DePt", "coop")
    np.testing.assert_array_equal(*(predictions_in(tmp_path / run)["base_score"] for run in ("vpt", "coop")))


@pytest.mark.usefixtures("float32")
def test_a_classifier_with_a_tuned_tower(tiny):
    tuned = OpenWorldClassifier(NAMES[3:], trainer=example("VPT"), backbone=tiny).fit(IMAGES, LABELS)
    frozen, expected = OpenWorldClassifier(NAMES[3:], backbone=tiny).fit(IMAGES, LABELS), tuned.predict_proba(IMAGES)
    np.testing.assert_allclose(tuned.predict_proba(tuned.transform(IMAGES)), expected, atol=1e-5)
    np.testing.assert_allclose(
        [answer.probabilities for answer in tuned.stream(IMAGES, cached=True)], expected, atol=1e-4
    )
    np.testing.assert_allclose(tuned.listed_score(IMAGES), frozen.listed_score(IMAGES), atol=1e-4)
    with pytest.raises(DecoopError, match="takes images and not embeddings"):
        tuned.predict(frozen.transform(IMAGES))
    with pytest.raises(DecoopError, match="needs images and not embeddings"):
        tuned.fit(frozen.transform(IMAGES), LABELS)
    pytest.importorskip("onnxscript")
    with pytest.raises(DecoopError, match="changes the image tower"):
        tuned.export("model.onnx")


class Norms(Method):
    norms: OwnWeights

    recipe = Recipe(epochs=2, batch_size=4, lr=0.1, transforms=("random_resized_crop", "random_flip", "normalize"))

    @classmethod
    def fit(cls, data, options):
        model = cls(OwnWeights(data.clip.copy_norms("image") | data.clip.copy_norms("text")))
        tuned = data.clip.tuned(model.norms)
        texts = tuned.name_encoder(TEMPLATE, data.classes.base)
        parameters = list(model.norms.weights.values())
        data.minimise(
            "norms",
            lambda batch: F.cross_entropy(tuned.encode_images(batch.pixels) @ texts().T, batch.labels),
            parameters,
            pixels=True,
        )
        return model

    def scorer(self, clip, classes):
        texts = clip.encode_names(TEMPLATE, classes.names)
        return lambda features: without_detector(100 * features @ texts.T, len(classes.base))


@pytest.mark.usefixtures("float32")
def test_a_tuning_in_a_field_acts_on_test_images_and_names(train, root, tiny_clip, tmp_path):
    train("Norms", "run")
    saved, weights = predictions_in(tmp_path / "run"), Model.load(tmp_path / "run").method.norms.weights
    tuned = tiny_clip.tuned(OwnWeights({name: value.to(tiny_clip.device) for name, value in weights.items()}))
    for clip in (tuned, tiny_clip):
        features = ImageEncoder(clip, Reading(as_displayed=False))([root / image for image in saved["images"]])
        best = (100 * features @ clip.encode_names(TEMPLATE, NAMES).cpu().T).softmax(dim=1).amax(dim=1)
        assert np.allclose(best, saved["probability"], atol=1e-4) == (clip is tuned)


def test_the_pixels_are_the_views_whose_features_a_frozen_method_gets(tiny_clip):
    shots, seen = (
        Shots(torch.zeros(12, 32, device=tiny_clip.device), torch.arange(12, device=tiny_clip.device) % 3, IMAGES),
        [],
    )
    for pixels in (True, False):
        data, parameter = (
            TrainingData(tiny_clip, Classes(tuple(NAMES[:3])), shots, recipe=Norms.recipe),
            torch.zeros(()),
        )

        def loss(batch, pixels=pixels, parameter=parameter):
            seen.append(tiny_clip.encode_images(batch.pixels) if pixels else batch.features)
            return parameter * 1

        data.minimise("views", loss, [parameter], pixels=pixels)
    torch.testing.assert_close(torch.cat(seen[:6]), torch.cat(seen[6:]), atol=1e-5, rtol=0)


def test_a_tuning_that_the_loss_does_not_go_through_is_named(tiny_clip):
    data = TrainingData(
        tiny_clip, Classes(("a", "b")), Shots(torch.ones(2, 32), torch.arange(2)), recipe=Recipe(1, 2, 0.1)
    )
    with pytest.raises(DecoopError, match=r"does not depend on parameter 0, of the shape \(3,\)"):
        data.minimise("idle", lambda batch: batch.features.sum(), [torch.zeros(3)])


class Voting(Method):
    weights: Tensor  # [views]

    uses_shots = False
    test_views = Views(3, (0.3, 0.6))

    @classmethod
    def fit(cls, data, options):
        return cls(torch.tensor([1.0, 0, 0] if data.seed == 1 else [0, 0.5, 0.5]))

    def scorer(self, clip, classes):
        texts = clip.logit_scale * clip.encode_names(TEMPLATE, classes.names).T
        return lambda views: without_detector(self.weights @ (views @ texts), len(classes.base))


@pytest.mark.usefixtures("float32")
def test_the_first_of_several_views_is_the_image_itself(train, root, monkeypatch, tmp_path):
    monkeypatch.setattr("decoop.runs.testing.VIEWS_AT_ONCE", 1)
    monkeypatch.setattr("decoop.runs.testing.IMAGES_AT_ONCE", 5)
    train("CLIP", "plain")
    train("Voting", "first")
    train("Voting", "others", "--seed", 2)
    plain, first, others = (predictions_in(tmp_path / run) for run in ("plain", "first", "others"))
    np.testing.assert_allclose(first["probability"], plain["probability"], atol=1e-4)
    assert not np.allclose(others["probability"], plain["probability"], atol=1e-2)
    answers = OpenWorldClassifier.load("others").stream(root / image for image in others["images"])
    np.testing.assert_allclose([answer.probabilities.max() for answer in answers], others["probability"], atol=1e-4)


class Term(Tuning):
    matrix: Tensor
    tower: str = "image"

    def linear_term(self, tower, block, layer, x):
        return x @ self.matrix if (tower, layer) == (self.tower, "merge") else None


class Careless(Method):
    """`keep` says what becomes of the tuning."""

    kept: list[Term]

    recipe = Recipe(epochs=1, batch_size=12, lr=0.1)
    tower, pixels, term = "image", True, Term

    @classmethod
    def fit(cls, data, options):
        term = cls.term(torch.zeros(32, 32, device=data.clip.device), cls.tower)
        tuned = data.clip.tuned(term)
        texts = tuned.name_encoder(TEMPLATE, data.classes.base)

        def loss(batch):
            return F.cross_entropy(
                (tuned.encode_images(batch.pixels) if cls.pixels else batch.features) @ texts().T, batch.labels
            )

        data.minimise("term", loss, [term.matrix], pixels=cls.pixels)
        return cls.keep(term)

    @classmethod
    def keep(cls, term):
        return cls([term])

    scorer = Norms.scorer


def test_a_tuning_in_a_list_acts_at_test_time(train, tmp_path):
    train("Careless", "run", "OPTIM.LR", 5)
    train("CLIP", "frozen")
    assert not np.allclose(*(predictions_in(tmp_path / run)["probability"] for run in ("run", "frozen")), atol=1e-2)


def forgetting(cls, term):
    model = cls([term])
    model.tower = "text"
    return model


@pytest.mark.parametrize(
    ("mistake", "hooks", "message"),
    [
        ({"keep": classmethod(lambda cls, term: cls([]))}, {}, "would be tested without"),
        ({"keep": classmethod(lambda cls, term: cls([term.matrix]))}, {}, "would be tested without"),
        ({"keep": classmethod(lambda cls, term: cls([])), "tower": "text"}, {}, "would be tested without"),
        ({"keep": classmethod(forgetting)}, {}, "sets tower, which is not a field"),
        ({"pixels": False}, {}, "`batch.features` does not go through it"),
        ({}, {"own_weights": lambda self: {"visual.proj": self.matrix + 1}}, "computes visual.proj anew"),
        ({}, {"branch_beside": lambda self, tower, block, x, normed: x.mean(dim=-2, keepdim=True)}, "depends on other"),
        ({}, {"branch_beside": lambda self, tower, block, x, normed: F.dropout(x)}, "or on chance"),
    ],
)
def test_a_method_that_would_be_tested_otherwise_than_it_was_trained_is_stopped(train, mistake, hooks, message):
    type("Mistaken", (Careless,), mistake | {"term": type("Term", (Term,), hooks)})
    train("Mistaken", "run", fails=message)


@pytest.mark.parametrize(("parent", "name"), [(Term, "token_before"), (Term, "image_feature"), (Norms, "test_view")])
def test_a_misspelled_hook_is_refused(parent, name):
    with pytest.raises(DecoopError, match="is never called"):
        type("Misspelled", (parent,), {name: lambda self: None})


def test_softdept_does_not_go_around_a_method_that_gives_it_nothing(train):
    train("SoftDePt", "run", "TRAINER.SOFTDEPT.TUNED", "Voting", fails="gives none of its own")
