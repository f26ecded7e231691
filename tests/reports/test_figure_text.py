"""Names in any script can be read in a figure."""

import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from decoop.reports.drawing import picture
from decoop.util.console import Console, logging_to


def write_font(path, characters):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Triangles", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.parametrize(("in_font", "shown"), [("猫犬", ["猫", "犬 dog"]), ("猫", ["猫", r"\u72ac dog"])])
def test_an_installed_font_is_found_and_no_character_is_a_box(tmp_path, monkeypatch, capsys, in_font, shown):
    fonts = [str(tmp_path / "gone.ttf"), write_font(tmp_path / "font.ttf", in_font)]
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: fonts)
    with warnings.catch_warnings(), logging_to(Console("stderr")):
        warnings.filterwarnings("error", "Glyph")
        with picture(tmp_path / "a.png") as figure:
            axes = figure.add_subplot(title="猫\x1b")
            axes.barh(["猫", "犬 dog"], [1, 2])
    assert [label.get_text() for label in axes.get_yticklabels()] == shown
    assert axes.get_title() == r"猫\x1b"
    assert ("No installed font has the characters 犬" in capsys.readouterr().err) == ("犬" not in in_font)
