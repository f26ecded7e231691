import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from decoop.evaluation.records import find_runs
from decoop.reports.drawing import picture
from decoop.reports.figures import FIGURES
from decoop.reports.plots import Subject
from decoop.reports.rows import RowChoice
from made_up_runs import add_run


def drawn(name, **choices):
    with picture(Path("figure.png")) as figure:
        FIGURES[name](figure, Subject(list(find_runs([Path("runs")])), **choices))
    return figure


def curves_in(axes):
    return {line.get_label(): list(line.get_ydata()) for line in axes.lines}


def ticks_of(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


def test_every_figure_is_drawn(decoop):
    for method, seed in itertools.product(("CLIP", "DeCoOp"), (1, 2)):
        add_run(method, "dtd", seed, 40 + len(method) * seed)
    decoop("plot", "runs", "--figure", "ratio", fails="two or more values of base ratio")
    decoop("plot", "runs", "--rows", "CoOp", fails="no row 'CoOp'")
    for settings in ({"DATASET.NUM_SHOTS": 4}, {"DATASET.BASE_RATIO": 0.2}, {"DATASET.BASE_RATIO": 0.8}):
        add_run("DeCoOp", "dtd $^$", 1, 50, settings)
    for rate in (0.1, 0.2):
        add_run("CoOp", "dtd", 1, 50, {"OPTIM.LR": rate})
    done = decoop("plot", "runs", "-o", "all", "--metric", "h")
    assert (len(done.out.split()), done.err) == (7, "")
    for path in done.out.split():
        assert np.ptp(np.asarray(Image.open(path).convert("RGB"), dtype=int), axis=2).max() > 50  # it has coloured data


def test_a_figure_that_the_runs_do_not_allow_is_left_out_and_names_stay_text(decoop):
    add_run("Mine\x1b", "dtd\x1b", 1, 50)
    assert "Left out shots" in decoop("plot", "runs", "--format", "svg", "--rename", "Mine\x1b", "$Ours\x07").err
    assert r"$Ours\x07" in (svg := Path("runs/figures/roc.svg").read_text())
    assert r"dtd\x1b" in svg


@pytest.mark.parametrize("name", ["scores", "new-accuracy", "changes"])
def test_long_titles_neither_overlap_nor_leave_the_figure(name):
    datasets = [f"{name} (embeddings), a second copy of them" for name in ("oxford_flowers", "oxford_pets", "dtd")]
    for dataset in datasets:
        add_run("CLIP", dataset, 1, 40)
        for start in ("a photo of a", "a centered satellite photo of"):
            add_run("CoOp", dataset, 1, 50, {"TRAINER.COOP.CTX_INIT": start})
    figure = drawn(name)
    figure.draw_without_rendering()
    boxes = [axes.title.get_window_extent() for axes in figure.axes] + [figure.legends[0].get_window_extent()]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_a_marker_stands_for_a_method_and_a_panel_for_a_dataset():
    for dataset, number in itertools.product(("dtd", "eurosat"), range(23)):
        add_run(f"Method {number}" if number else "CLIP", dataset, 1, 40 + number)
    figure = drawn("changes")
    assert [axes.get_title() for axes in figure.axes] == ["DTD", "EuroSAT"]
    first, second = (
        {line.get_label(): (line.get_marker(), line.get_color()) for line in axes.get_legend_handles_labels()[0]}
        for axes in figure.axes
    )
    assert first == second
    assert len(set(first.values())) == len(figure.legends[0].texts) == 22


def test_varied_draws_several_metrics_in_numeric_order():
    for length, accuracy in ((16, 30), (2, 10), (100, 20)):
        add_run("CoOp", "dtd", 1, {"accuracy": accuracy, "h": accuracy + 1, "ece": 3}, {"TRAINER.COOP.N_CTX": length})
    add_run("CLIP", "dtd", 1, 5)
    panels = {axes.get_ylabel(): axes for axes in drawn("varied").axes}
    assert list(panels) == ["Accuracy (%)", "Base (%)", "New (%)", "H (%)"]
    assert ticks_of(panels["H (%)"]) == ["2", "16", "100"]
    assert curves_in(panels["H (%)"]) == {"CLIP": [5, 5], "CoOp": [11, 31, 21]}
    (axes,) = drawn("varied", metrics=["ece"], rows=RowChoice(["CoOp"], [("CoOp", "Ours")])).axes
    assert curves_in(axes) == {"Ours": [3, 3, 3]}


def test_a_varied_condition_is_one_curve():
    for backbone, accuracy in (("ViT-B/32", 50), ("ViT-B/16", 60)):
        add_run("CoOp", "dtd", 1, accuracy, {"MODEL.BACKBONE.NAME": backbone, "WEIGHTS": backbone})
    (axes,) = drawn("varied", metrics=["accuracy"]).axes
    assert (ticks_of(axes), curves_in(axes)) == (["ViT-B/16", "ViT-B/32"], {"CoOp": [60, 50]})


def test_the_axis_of_shots_says_how_many_were_used():
    for shots in (2, 16):
        add_run("CoOp", "dtd", 1, shots, {"DATASET.NUM_SHOTS": shots}, shots={"counts": [min(shots, 4)]})
    add_run("CLIP", "dtd", 1, 5)
    (axes,) = drawn("shots").axes
    assert (ticks_of(axes), curves_in(axes)) == (["2", "16\n(4\nused)"], {"CLIP": [5, 5], "CoOp": [2, 16]})
