"""The DeCoOp paper's figures, and the list of all figures."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from decoop.evaluation.metrics import Outcomes
from decoop.reports import curves
from decoop.reports.groups import Group
from decoop.reports.plots import PANELS_ACROSS, Groups, NothingToDraw, Subject, by_dataset, finish, panels, wrapped
from decoop.util.tabular import printable

ZERO_SHOT = "CLIP"
SCORE_BINS = np.linspace(0, 1, 26)
LINE, CHARACTER = 0.16, 0.07  # the height and the width of text, in inches


def changes(figure: Figure, subject: Subject) -> None:
    """Figure 2: a gain in H need not be a gain in accuracy."""
    groups, clip = _beside_zero_shot(subject)
    datasets, styles = by_dataset(groups), subject.styles(group.method for group in groups)
    for axes, (dataset, own) in zip(panels(figure, len(datasets), (3.2, 3.2)), datasets.items(), strict=True):
        for group in own:
            gain = [group.mean(metric) - clip[group.dataset].mean(metric) for metric in ("h", "accuracy")]
            axes.plot(*gain, markersize=7, **styles[group.method])[0].set_linestyle("")
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set(title=dataset, xlabel="Change in H from CLIP (points)", ylabel="Change in accuracy (points)")
    finish(figure, groups)


def scores(figure: Figure, subject: Subject) -> None:
    """Figure 3: how far the base score tells base images from new ones. Several datasets get a column each."""
    groups = _largest_table(subject)
    datasets, methods = by_dataset(groups), list(dict.fromkeys(group.method for group in groups))
    across = len(datasets) if len(datasets) > 1 else PANELS_ACROSS
    lines = max(wrapped(method).count("\n") for method in methods) + max(title.count("\n") for title in datasets)
    grid = panels(figure, len(methods) * len(datasets), (2.4, 2.1 + LINE * lines), across)
    for column, (dataset, own) in enumerate(datasets.items()):
        for group in own:
            axes = grid[methods.index(group.method) * len(datasets) + column]
            outcomes = Outcomes.join([run.outcomes() for run in group.runs.values()])
            for name, members in (("base", outcomes.is_base), ("new", ~outcomes.is_base)):
                shares = 100 * np.histogram(outcomes.base_score[members], SCORE_BINS)[0] / members.sum()
                axes.stairs(shares, SCORE_BINS, fill=True, alpha=0.6, label=f"{name} images")
            axes.set_title(f"{wrapped(group.method)}\n{dataset}\nAUROC {group.mean('auroc'):.1f}", size=9)
    for axes in grid:
        axes.set(xticks=[0, 0.5, 1], visible=axes.has_data())
    figure.supxlabel("Base score", size=9)
    figure.supylabel("Share of the group's images (%)", size=9)
    finish(figure, groups)


def new_accuracy(figure: Figure, subject: Subject) -> None:
    """Figure 4: what tuning costs on new classes, among all names."""
    groups, clip = _beside_zero_shot(subject)
    datasets, methods = by_dataset(groups), list(dict.fromkeys(group.method for group in groups))
    styles, grid = subject.styles(methods), panels(figure, len(datasets), (3.0, 1.2 + 1.25 * LINE * len(methods)))
    figure.set_figwidth(figure.get_figwidth() + CHARACTER * max(map(len, methods)))
    for axes, (dataset, own) in zip(grid, datasets.items(), strict=True):
        for group in own:
            if stat := group.stat("new_open"):
                axes.barh(methods.index(group.method), stat.mean, xerr=stat.std, color=styles[group.method]["color"])
        axes.axvline(clip[own[0].dataset].mean("new_open"), color="black", linestyle=":", label="zero-shot CLIP")
        axes.set_yticks(range(len(methods)), map(printable, methods))
        axes.tick_params(labelleft=grid.index(axes) % PANELS_ACROSS == 0)
        axes.set(title=dataset, xlabel="Accuracy on new images (%)", ylim=(len(methods) - 0.4, -0.6))
    finish(figure, groups)


def roc(figure: Figure, subject: Subject) -> None:
    """Figure 6: base against new. Each curve is the mean over seeds."""
    groups, false_rates = _largest_table(subject), np.linspace(0, 1, 401)
    datasets, styles = by_dataset(groups), subject.styles(group.method for group in groups)
    for axes, (dataset, own) in zip(panels(figure, len(datasets), (3.2, 3.4)), datasets.items(), strict=True):
        for group in own:
            outcomes = [run.outcomes() for run in group.runs.values()]
            seeds = [np.interp(false_rates, *roc_curve(each.is_base, each.base_score)[:2]) for each in outcomes]
            axes.plot(false_rates, np.mean(seeds, axis=0), **styles[group.method])[0].set_marker("")
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.set(title=dataset, xlabel="New images taken for base", ylabel="Base images taken for base")
    finish(figure, groups)


FIGURES: dict[str, Callable[[Figure, Subject], None]] = {
    "changes": changes,
    "scores": scores,
    "new-accuracy": new_accuracy,
    "roc": roc,
    "shots": partial(curves.against, condition="shots"),
    "ratio": partial(curves.against, condition="base_ratio"),
    "varied": curves.varied,
}


def _largest_table(subject: Subject) -> Groups:
    """A picture shows one set of conditions: that with the most runs, and of equals the most usual."""
    tables = [own for groups in subject.tables() if (own := [group for group in groups if group.stat("auroc")])]
    if not tables:
        raise NothingToDraw("it needs runs that were tested on base and new classes together")

    def size(groups: Groups) -> tuple[int, bool, int]:
        conditions = groups[0].conditions
        return sum(len(group.runs) for group in groups), conditions.base_ratio < 0, conditions.shots or 0

    return max(tables, key=size)


def _beside_zero_shot(subject: Subject) -> tuple[Groups, dict[str, Group]]:
    """The other groups, and CLIP's by dataset."""
    table = _largest_table(subject)
    clip = {group.dataset: group for group in table if group.label == ZERO_SHOT}
    if not (others := [group for group in table if group.dataset in clip and group.label != ZERO_SHOT]):
        raise NothingToDraw("it needs runs of the trainer CLIP and of another, with the same settings")
    return others, clip
