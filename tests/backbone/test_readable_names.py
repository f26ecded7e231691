"""Names that a tokenizer cannot tell apart, or cannot read."""

from types import SimpleNamespace

import open_clip
import pytest

from decoop.backbone.readable_names import told_apart, warn_of_unreadable_names
from decoop.inputs.classes import Classes
from decoop.util.console import Console, logging_to


@pytest.fixture(scope="module")
def siglip():
    """With SigLIP's cleaning, which drops punctuation."""
    tokenize = open_clip.SimpleTokenizer(clean="canonicalize")
    return SimpleNamespace(name="SigLIP", tokenizer=lambda texts: tokenize(texts))


@pytest.fixture
def warnings(capsys):
    def of(clip, classes):
        with logging_to(Console("stderr")):
            warn_of_unreadable_names(clip, classes)
        return capsys.readouterr().err

    return of


def test_punctuation_is_spelled_out_only_where_nothing_else_parts_two_names(siglip, tiny_clip, warnings):
    classes = Classes(("grade_A+", "1-23", "12-3"), ("grade A-", "grade A", "1.5 litre", "15 litre", "St. Bernard"))
    spelled = told_apart(siglip, classes)
    assert spelled.descriptions == {
        "grade a+": ("grade A plus",),
        "grade a-": ("grade A minus",),
        "1.5 litre": ("1 point 5 litre",),
    }
    assert "1.5 litre = 15 litre" in warnings(siglip, classes) and not warnings(siglip, spelled)
    assert not told_apart(tiny_clip, classes).descriptions


def test_described_and_fixed_names_stay(siglip):
    classes = Classes((), ("A+", "A-", "A#")).described({"A#": ["a"]})
    assert told_apart(siglip, classes, fixed=["A+"]).descriptions == {"a-": ("A minus",), "a#": ("a",)}


def test_classes_that_still_share_their_tokens_are_named(siglip, tiny_clip, warnings):
    assert "x-ray = xray" in warnings(siglip, told_apart(siglip, Classes((), ("x-ray", "xray"))))
    codes = {"7": ["a fox"], "8": ["A fox"]}
    assert "7 = 8" in warnings(tiny_clip, Classes((), ("7", "8")).described(codes))
    assert not warnings(tiny_clip, Classes(("7",), ("8",)).described(codes))


def test_scripts_that_openais_backbones_cannot_read(siglip, tiny_clip, warnings):
    classes = Classes(("苹果",), ("слон", "Schildkröte", "β blocker", "737", "椅子")).described({"椅子": ["a chair"]})
    assert "can hardly read 苹果, слон. " in warnings(tiny_clip, classes)
    assert not warnings(siglip, classes)
