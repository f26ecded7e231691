"""Labels that are not words: descriptions, and names that say nothing."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from decoop.backbone.vocabulary import encode_vocabulary, general_words
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes, described
from decoop.inputs.descriptions import read_descriptions
from decoop.methods.softdept.episodes import rank_in_class
from decoop.methods.softdept.method import SoftDePt
from decoop.training.data import TrainingData
from decoop.training.prompts import Prompts
from decoop.training.shots import Shots
from decoop.training.unnamed import with_unnamed
from support import DATA, NAMES, edit_split, predictions_in

TEMPLATE = "a photo of a {}."


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.csv", 'label,description\n7,red mug\nB,"a cup, blue"\n7,A mug.\nC,\n'),
        (
            "excel.csv",
            "\ufeffProducts\r\n\r\nPrice;Description;SKU\r\n1;red mug;7\r\n1;A mug.;7\r\n2;a cup, blue;B\r\n3;;C\r\n",
        ),
        ("pasted.csv", '```csv\nlabel,description\n7,red mug\n7,A mug.\nB,"a cup,\nblue"\nC\n```\n'),
        ("joined.tsv", "label\tdescription\n7\tred mug\n7\tA mug.\nlabel\tdescription\nB\ta cup, blue\nC\n"),
        ("cupl.json", json.dumps({"7": ["red mug", "A mug.", ".", "A mug."], "B": "a cup,\nblue", "C": []})),
        ("twice.json", '{"7": "red mug", "B": ["a cup, blue"], "7": "A mug.", "C": ""}'),
    ],
)
def test_descriptions_are_read_as_people_save_them(tmp_path, name, text):
    expected = {"7": ("red mug", "A mug."), "B": ("a cup, blue",), "C": ()}
    assert read_descriptions(written(tmp_path / name, text)) == expected


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "7,red mug\n", "needs a header row"),
        ("a.csv", "label,description\n", "holds no labels"),
        ("a.csv", "label,description\n7,a mug, red\n", "line 2: more cells"),
        ("a.csv", "label,description\n,a mug\n", "line 2: the label is missing"),
        ("a.csv", 'label,description\n7,"a mug\n8,a cup\n', "quote left open"),
        ("a.csv", 'label,description\n7,"a mug\n8,"a cup"\n', "quote left open"),
        ("a.csv", "sku,name,description\n7,Mug,a mug\n", "either of 'sku' and 'name'"),
        ("a.json", '["a mug"]', "should map each label"),
        ("a.json", '{"7": [1]}', "must be text"),
        ("a.json", '{"7": ', "not valid JSON"),
    ],
)
def test_doubtful_descriptions_are_refused(tmp_path, name, text, cause):
    with pytest.raises(DecoopError, match=cause):
        read_descriptions(written(tmp_path / name, text))


def test_a_phrase_stands_in_for_its_label(tiny_clip):
    labels, names = described(["SKU_7", "frog"], {"sku 7": ["red fox"], "frog": []}), ["red fox", "frog"]
    assert_close(tiny_clip.encode_names(TEMPLATE, labels), tiny_clip.encode_names(TEMPLATE, names))
    context = torch.ones(1, 2, tiny_clip.text.width, device=tiny_clip.device)
    assert_close(Prompts(tiny_clip, labels, 2)(context), Prompts(tiny_clip, names, 2)(context))


def test_sentences_that_use_the_label_are_averaged_with_it(tiny_clip):
    sentences = ["A fox is red.", "The Fox has a bushy tail."]
    mean = F.normalize(tiny_clip.encode_names("{}", sentences).mean(dim=0), dim=0)
    fox, ox = tiny_clip.encode_names(TEMPLATE, described(["fox", "ox"], {"fox": sentences, "ox": sentences}))
    assert_close(fox, F.normalize(mean + tiny_clip.encode_names(TEMPLATE, ["fox"])[0], dim=0))
    assert_close(ox, mean)


def test_a_long_description_loses_only_its_end(tiny_clip):
    names = described(["1"], {"1": ["fox " * 200]})
    assert_close(tiny_clip.encode_names(TEMPLATE, names), tiny_clip.encode_names("{}", ["fox " * 75]))


def test_the_vocabulary_is_encoded_once(tiny_clip, monkeypatch):
    first = encode_vocabulary(tiny_clip)
    assert_close(first, tiny_clip.encode_names(TEMPLATE, general_words()).cpu())
    monkeypatch.setattr(type(tiny_clip), "encode_names", None)
    assert torch.equal(encode_vocabulary(tiny_clip), first)


@pytest.fixture
def eurosat(real_clip):
    """Training data, and test features with their labels."""
    run = np.load(DATA / "reference_run.npz")
    train, test = (
        (torch.tensor(run[f"{s}_features"]).float(), torch.tensor(run[f"{s}_labels"]).long()) for s in ("train", "test")
    )
    names = tuple(map(str, run["classnames"]))
    return TrainingData(real_clip, Classes(names[:5], names[5:]), Shots(*train)), *test


def renamed(data, names):
    return replace(data, classes=replace(data.classes, base=(*names, *data.classes.base[len(names) :])))


def log_probs(data, features):
    return SoftDePt.fit(data, SoftDePt.Options()).scorer(data.clip, data.classes)(features).log_probs


@pytest.mark.parametrize("shots", [1, 2, 4, 16])
def test_real_names_are_left_alone(eurosat, shots):
    data = eurosat[0]
    for draw in range(16 // shots):
        rows = rank_in_class(data.shots.labels) // shots == draw
        assert not with_unnamed(replace(data, shots=Shots(data.shots.features[rows], data.shots.labels[rows]))).unnamed


@pytest.mark.parametrize(
    "names",
    [tuple(f"SKU-{1037 + n}" for n in range(5)), tuple("01234"), ("Luna", "Milo", "Bella", "Max", "Nala"), ("SKU-7",)],
)
def test_names_that_say_nothing_are_noticed_and_not_relied_on(eurosat, names):
    data, features, labels = eurosat
    checked = with_unnamed(renamed(data, names))
    assert checked.unnamed == names
    answers = log_probs(checked, features)
    others = tuple(f"item {n}" for n in range(len(names)))
    assert_close(answers, log_probs(replace(renamed(data, others), unnamed=others), features))
    assert (answers.argmax(dim=1) == labels).float().mean() > 0.55


def test_described_codes_are_trusted(eurosat):
    data, features, _ = eurosat
    codes = tuple("01234")
    texts = {code: [name] for code, name in zip(codes, data.classes.base, strict=True)}
    coded = with_unnamed(renamed(data, described(codes, texts)))
    assert_close(log_probs(coded, features), log_probs(data, features), atol=1e-3, rtol=1e-3)


def test_one_code_among_words_counts_only_one_by_one(eurosat):
    assert not with_unnamed(renamed(eurosat[0], ["SKU-7"]), one_by_one=False).unnamed


def test_a_run_reads_descriptions_and_notices_when_they_change(train, root, tmp_path):
    train("SoftDePt", "words")
    edit_split(root, lambda split: [row.__setitem__(2, f"c{row[1]}") for part in split.values() for row in part])
    written(tmp_path / "a.json", json.dumps({f"c{label}": name for label, name in enumerate(NAMES)}))
    train("SoftDePt", "codes", "DATASET.DESCRIPTIONS", "a.json")
    written(tmp_path / "a.json", '{"zebra": "a striped horse"}')
    train("OPT", "again", "--model-dir", "codes")  # the model holds its descriptions
    expected = predictions_in(tmp_path / "words")["probability"]
    for run in ("codes", "again"):
        assert predictions_in(tmp_path / run)["probability"] == pytest.approx(expected, abs=1e-3)
    train("SoftDePt", "codes", "DATASET.DESCRIPTIONS", "a.json", fails="DESCRIPTIONS")
    train("SoftDePt", "other", "DATASET.DESCRIPTIONS", "a.json", fails="The descriptions are of zebra")


def test_only_a_users_own_names_are_doubted(train, decoop, tiny, photos):
    assert "say nothing" not in "".join(train("SoftDePt", "benchmark")[1:])
    own = decoop("train", "--trainer", "SoftDePt", "--dataset", photos, "--backbone", tiny, "--output-dir", "own")
    assert "say nothing" in own.out + own.err  # to the tiny CLIP, no name says anything
