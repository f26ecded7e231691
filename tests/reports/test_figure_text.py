"""Names in any script can be read in a figure."""

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib.font_manager import fontManager

from decoop.reports.drawing import picture
from decoop.util.console import Console, logging_to


def write_font(path, family, characters):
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
    builder.setupNameTable({"familyName": family, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.parametrize("in_font", ["猫犬", "猫"])
def test_an_installed_font_fills_in_or_one_warning_names_a_font(tmp_path, monkeypatch, capsys, in_font):
    family = f"Triangles {len(in_font)}"
    monkeypatch.setattr(fontManager, "ttflist", list(fontManager.ttflist))
    fontManager.addfont(write_font(tmp_path / "font.ttf", family, in_font))
    monkeypatch.setattr("decoop.reports.drawing.FALLBACK_FONTS", ("Not installed", family))
    with logging_to(Console("stderr")), picture(tmp_path / "a.png") as figure:
        figure.add_subplot(title="猫").barh(["猫", "犬 dog"], [1, 2])
        figure.draw_without_rendering()  # as when a legend is measured
    warnings = capsys.readouterr().err.splitlines()
    assert ["install Noto Sans CJK" in line for line in warnings] == ([] if "犬" in in_font else [True])
