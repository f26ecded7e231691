"""The listed score, fitting from names alone, descriptions in the commands, and the accuracy estimate."""

import csv
import io
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch.testing import assert_close

from decoop.api import DecoopError, OpenWorldClassifier
from decoop.classifier.estimate import Answers, estimate, objection
from decoop.inputs.classes import Classes
from decoop.model.listed import LISTED, fit_detector
from decoop.training.data import TrainingData
from decoop.training.shots import Shots
from support import DATA, NAMES, SHORT, picture, write_photos


class World:
    """Stands in for CLIP. Classes 0 to 19 are of one kind, and each later one of a kind of its own."""

    logit_scale, dim = 100.0, 512

    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)
        text, image, kinds = self.noise(1), self.noise(1), self.noise(128)
        meanings = torch.cat([kinds[:1].expand(20, -1), kinds[1:21]]) + self.noise(40)
        self.texts = F.normalize(text + 0.25 * meanings, dim=1)
        self.kinds = F.normalize(text + 0.4 * kinds, dim=1)
        self.means = image + 0.4 * meanings + 0.5 * self.noise(40)

    def noise(self, rows):
        return torch.randn(rows, self.dim, generator=self.generator) / self.dim**0.5

    def encode_names(self, template, names):
        return self.texts[[int(name) for name in names]]

    def images(self, classes, each=30):
        labels = torch.tensor(list(classes), dtype=torch.long).repeat_interleave(each)
        return F.normalize(self.means[labels] + 0.35 * self.noise(len(labels)), dim=1), labels

    def data(self, base, new=(), shots=8):
        classes = Classes(tuple(map(str, range(base))), tuple(map(str, new)))
        return TrainingData(self, classes, Shots(*self.images(range(base), shots)))

    def share_listed(self, detector, classes):
        return float((detector.scorer()(self.images(classes)[0]) >= LISTED).float().mean())


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr("decoop.model.listed.encode_kinds", lambda clip: clip.kinds)
    return World()


@pytest.mark.parametrize(("base", "shots"), [(8, 8), (8, 1), (1, 8), (1, 1), (0, 0)])
def test_listed_images_pass_and_unrelated_ones_do_not(world, base, shots):
    detector = fit_detector(world.data(base, [10, 11], shots))
    assert world.share_listed(detector, [*range(base), 10, 11]) > 0.9
    assert world.share_listed(detector, range(20, 40)) < 0.35


def test_narrow_shots_of_a_broad_class_do_not_shut_out_the_rest_of_it(world):
    world.texts[0] = world.kinds[0]
    assert world.share_listed(fit_detector(world.data(1)), range(1, 20)) > 0.95


def test_a_name_added_later_counts_as_if_given_at_first_even_if_of_another_kind(world):
    data = world.data(8)
    without = fit_detector(data)
    added = without.with_names(world, ["25"])
    assert world.share_listed(without, [25]) < 0.1 < 0.9 < world.share_listed(added, [25])
    at_first = fit_detector(replace(data, classes=replace(data.classes, new=("25",))))
    images, _ = world.images(range(40), 2)
    assert_close(added.scorer()(images), at_first.scorer()(images))


@pytest.mark.parametrize("new", [[], [10]])
def test_junk_that_passed_raises_the_threshold(world, new):
    data = world.data(8, new)
    lenient, strict = fit_detector(data), fit_detector(data, junk=world.images(range(12, 16), 8)[0])
    assert world.share_listed(strict, range(16, 20)) < world.share_listed(lenient, range(16, 20))
    assert world.share_listed(strict, [*range(8), *new]) > 0.9


def test_real_satellite_images_pass_and_writing_does_not(real_clip):
    run = np.load(DATA / "reference_run.npz")
    names = list(map(str, run["classnames"]))
    classifier = OpenWorldClassifier(names[5:], backbone="ViT-B/32")
    classifier.fit(run["train_features"], [names[label] for label in run["train_labels"]])
    assert (classifier.listed_score(run["test_features"]) >= LISTED).mean() > 0.93
    ImageDraw.Draw(page := Image.new("L", (224, 224), 255)).text((20, 20), "Dear reader, here is your bill.\n" * 12)
    assert classifier.listed_score([page]) < LISTED


@pytest.fixture
def fit(decoop, tiny):
    return lambda *words, **expected: decoop("fit", *words, "--backbone", tiny, "-o", "model", **expected)


@pytest.fixture
def predict(decoop):
    def rows(*words, model="model"):
        return list(csv.DictReader(io.StringIO(decoop("predict", model, *words, "--format", "csv").out)))

    return rows


@pytest.mark.parametrize("trainer", ["SoftDePt", "CoOp", "ZeroshotCLIP"])
def test_predict_leaves_junk_unlabelled(fit, predict, photos, tmp_path, trainer):
    junk = write_photos(tmp_path / "junk", labels=[5], numbers=range(2))
    unseen = write_photos(tmp_path / "unseen", numbers=[20, 21])
    fit(photos, "--trainer", trainer, "--no-estimate", *(["--set", *SHORT[trainer]] if trainer in SHORT else []))
    assert all(row["label"] and float(row["listed_score"]) >= LISTED for row in predict(unseen))
    assert [(row["label"], float(row["listed_score"]) < LISTED) for row in predict(junk, "-k", 3)] == [("", True)] * 2
    assert all(row["label"] in NAMES for row in predict(junk, "--keep-all"))


def test_evaluate_scores_junk(decoop, fit, photos, tmp_path):
    junk = write_photos(tmp_path / "junk", labels=[5])
    fit(photos, "--junk", junk)

    def metrics(*words):
        return json.loads(decoop("evaluate", "model", *words, "--junk", junk, "--format", "json").out)["metrics"]

    assert metrics() == {"junk_caught": 100}
    assert metrics(photos).items() >= {"listed_rejected": 0, "junk_caught": 100, "junk_auroc": 100}.items()
    decoop("evaluate", "model", fails="Give a folder")
    fit(photos, "--junk", photos / NAMES[0], fails="cannot be used")
    fit(photos, "--junk", "nowhere", fails="not a folder that holds images")


def test_the_api_keeps_to_its_classes_and_gives_the_verdict_apart(tiny):
    images, labels = zip(*((picture(label, n), NAMES[label]) for label in range(3) for n in range(6)), strict=True)
    classifier = pickle.loads(pickle.dumps(OpenWorldClassifier(backbone=tiny).fit(images, labels)))
    queries = [picture(0, 9), picture(5, 0)]
    assert set(classifier.predict(queries)) <= set(labels)
    answers = list(classifier.stream(queries))
    assert [answer.is_listed for answer in answers] == [True, False]
    assert [answer.listed_score for answer in answers] == pytest.approx(classifier.listed_score(queries), abs=1e-5)


@pytest.mark.parametrize("is_added_later", [False, True])
def test_a_class_named_other_takes_what_would_be_rejected(fit, predict, photos, tmp_path, is_added_later):
    words = ["--new", "Other"]
    fit(photos, *([] if is_added_later else words))
    rows = predict(write_photos(tmp_path / "unseen", [0, 5], [20]), *words)
    assert {(row["label"], row["listed_score"]) for row in rows} == {(NAMES[0], "1.0"), ("Other", "1.0")}


def test_a_single_class_answers_by_its_listed_score(decoop, fit, predict, tmp_path):
    done = fit(only := write_photos(tmp_path / "only", [0]))
    assert "a single class" in done.err
    rows = predict(write_photos(tmp_path / "unseen", [0, 5], [20]))
    assert {row["label"] for row in rows} == {NAMES[0], ""}
    assert json.loads(decoop("evaluate", "model", only, "--format", "json").out)["metrics"]["labelled_right"] == 100
    fit("--new", "cat")
    fit(only, "--trainer", "CoOp", fails="only one class")


def test_evaluate_leads_with_what_predict_gets_right(decoop, fit, photos, tmp_path):
    fit(photos)
    test = write_photos(tmp_path / "test", range(3), [20, 21])
    picture(5, 0).save(test / NAMES[0] / "stray.png")
    (test / NAMES[0] / "empty.png").touch()
    metrics = json.loads(decoop("evaluate", "model", test, "--format", "json").out)["metrics"]
    assert next(iter(metrics.items())) == ("labelled_right", pytest.approx(600 / 7))
    assert (metrics["listed_rejected"], metrics["left_out"]) == (pytest.approx(100 / 7), 1)


def test_fit_names_a_photo_whose_label_is_contradicted(fit, photos):
    assert "Check the label" not in fit(photos).err
    picture(1, 30).save(photos / NAMES[0] / "stray.png")
    error = fit(photos).err
    assert "Check the label of 1 image" in error
    assert f"stray.png: labelled {NAMES[0]}, but looks like {NAMES[1]}" in error


def test_an_older_model_always_answers(decoop, predict, photos, tiny):
    old = DATA / "format1" / "SoftDePt"
    assert all(row["label"] and not row["listed_score"] for row in predict(photos, "--backbone", tiny, model=old))
    decoop("evaluate", old, "--backbone", tiny, "--junk", photos, fails="no listed score")


def test_names_alone_are_zero_shot_until_they_get_photos(fit, predict, photos, tiny):
    fit("--new", *NAMES[:4], "--trainer", "ZeroshotCLIP")
    zero_shot = predict(photos, "--keep-all")
    assert "4 classes by name" in fit("--new", *NAMES[:4]).err
    assert predict(photos, "--keep-all") == zero_shot
    paths = sorted(photos.glob("*/*"))
    refitted = OpenWorldClassifier.load("model").fit(paths, [path.parent.name for path in paths])
    assert refitted.model_.classes == Classes(tuple(sorted(NAMES[:3])), (NAMES[3],))
    assert refitted.score(paths, [path.parent.name for path in paths]) == 1
    fit("--new", "cat", "dog", "--trainer", "CoOp", fails="CoOp needs images")
    fit(fails="Give a folder")


def test_described_codes_give_the_answers_of_their_names(fit, predict, tmp_path):
    (tmp_path / "classes.csv").write_text("label,description\n7,cat\nSKU-8,dog\n")
    (tmp_path / "more.json").write_text('{"7": "cat", "9": ["hen"]}')
    photos = write_photos(tmp_path / "photos", numbers=[0])
    fit("--new", "cat", "dog", "hen")
    expected = predict(photos, "--keep-all", "-k", 3)
    fit("--classes", "classes.csv")
    for row, other in zip(predict(photos, "--keep-all", "-k", 3, "--classes", "more.json"), expected, strict=True):
        assert {"7": "cat", "SKU-8": "dog", "9": "hen"}[row["label"]] == other["label"]
        for column in ("probability", "listed_score"):
            assert float(row[column]) == pytest.approx(float(other[column]), abs=1e-4)


def test_integer_labels_take_descriptions_from_a_file(tiny, tmp_path):
    (tmp_path / "classes.csv").write_text("label,description\n0,red fox\n1,green frog\n2,blue jay\n")
    images, labels = zip(*((picture(label, n), label) for label in range(2) for n in range(3)), strict=True)
    OpenWorldClassifier(descriptions="classes.csv", backbone=tiny).fit(images, labels).save("model")
    classifier = OpenWorldClassifier.load("model")
    assert classifier.classes_.tolist() == [0, 1, 2]
    assert classifier.descriptions == {0: ("red fox",), 1: ("green frog",), 2: ("blue jay",)}
    with pytest.raises(DecoopError, match="describe them otherwise"):
        classifier.add_classes(descriptions={1: "toad"})


def answers(right, confidence):
    return Answers(np.array(right, dtype=bool), np.full(len(right), confidence))


def test_a_large_class_does_not_hide_a_small_one():
    labels, right = np.array([0] * 96 + [1] * 4), answers([1] * 97 + [0] * 3, 0.97)
    result = estimate(labels, right, right)
    assert (result.accuracy, result.images) == (62.5, 100)
    assert result.margin > 20


def test_mistakes_and_unseen_classes_withhold_the_estimate():
    labels, named = np.array([0, 1] * 10), np.array([False, False])
    fair, high, always_wrong = answers([1, 1, 1, 0] * 5, 0.75), answers([1] * 19 + [0], 0.95), answers([0] * 20, 0.6)
    assert objection(labels, fair, fair, named) is None
    assert "mistakes" in objection(labels, fair, always_wrong, named)
    assert objection(labels, high, always_wrong, named) is None
    assert objection(labels, fair, always_wrong, unnamed=~named) is None
    assert "1 of the 3 classes" in objection(labels, fair, fair, np.zeros(3, dtype=bool))


def test_corrections_from_the_review_page_withhold_the_estimate(fit, photos, tmp_path):
    more = sorted(write_photos(tmp_path / "more", numbers=[7]).glob("*/*"))
    rows = "".join(f"{path},{path.parent.name},{NAMES[0]}\n" for path in more)
    (tmp_path / "corrections.csv").write_text(f"path,label,predicted\n{rows}")
    assert "21 held-out" in fit(photos, "more").out
    done = fit(photos, "corrections.csv")
    assert not done.out and "not a fair sample" in done.err
