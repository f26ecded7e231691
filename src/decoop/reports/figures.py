"""The paper's figures, and accuracy curves, from groups of finished runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from decoop.errors import DecoopError
from decoop.evaluation.metrics import Outcomes
from decoop.reports.drawing import panels
from decoop.reports.groups import CONDITION_KEYS, Conditions, Group, natural_order, row_label, value_label
from decoop.training.registry import BUILT_IN

ZERO_SHOT = "CLIP"
COLOURS = [*(f"C{number}" for number in range(10)), "black", "navy", "gold", "darkgreen"]
RIVALS = ["KgCoOp", "GMoP", "TipAdapter", "GDA"]  # they take the later colours
MARKERS = "osD^vP*X<>h"
# Settings that give a table for each value, where others give a row. Shots and base ratios have their own figures.
VARIED_CONDITIONS = {CONDITION_KEYS[name]: name for name in ("backbone", "base_fraction", "base_seed")}
Groups = Sequence[Group]


class NothingToDraw(DecoopError):
    """The runs that a figure needs are not there."""


def changes(figure: Figure, groups: Groups) -> None:
    """Figure 2: a gain in H need not be a gain in accuracy."""
    pairs = _beside_zero_shot(groups)
    datasets = _datasets([group for group, _ in pairs])
    (axes,) = panels(figure, 1, (6.4, 3.8))
    for group, clip in pairs:
        gain = [_mean(group, metric) - _mean(clip, metric) for metric in ("h", "accuracy")]
        marker = MARKERS[datasets.index(group.dataset) % len(MARKERS)]
        axes.plot(*gain, marker, color=_colour(group, groups), markersize=8)
    for group in {group.method: group for group, _ in pairs}.values():
        axes.plot([], [], "o", color=_colour(group, groups), label=group.method)
    for number, dataset in enumerate(datasets if len(datasets) > 1 else ()):
        axes.plot([], [], MARKERS[number % len(MARKERS)], color="grey", label=dataset)
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set(xlabel="Change in H from CLIP (points)", ylabel="Change in accuracy from CLIP (points)")
    _finish(figure, [pairs[0][0]] if len(datasets) == 1 else [group for group, _ in pairs], name_dataset=True)


def scores(figure: Figure, groups: Groups) -> None:
    """Figure 3: how far the base score tells base images from new ones."""
    groups = _largest_table(groups)
    for axes, group in zip(panels(figure, len(groups), (2.7, 2.1)), groups, strict=True):
        outcomes = Outcomes.join([run.outcomes() for run in group.runs.values()])
        for name, members, colour in (("base", outcomes.is_base, "C0"), ("new", ~outcomes.is_base, "C1")):
            share = np.full(members.sum(), 100 / members.sum())
            axes.hist(
                outcomes.base_score[members],
                bins=25,
                range=(0, 1),
                weights=share,
                color=colour,
                alpha=0.6,
                label=f"{name} images",
            )
        axes.set(
            title=f"{group.method}\n{group.dataset}, AUROC {_mean(group, 'auroc'):.1f}",
            xlabel="Base score",
            ylabel="% of group",
        )
    _finish(figure, groups)


def new_accuracy(figure: Figure, groups: Groups) -> None:
    """Figure 4: what tuning costs on new classes, among all names."""
    pairs = _beside_zero_shot(groups)
    datasets = _datasets([group for group, _ in pairs])
    for axes, dataset in zip(panels(figure, len(datasets)), datasets, strict=True):
        own = [(group, clip) for group, clip in pairs if group.dataset == dataset]
        for group, _ in own:
            stat = group.stat("new_open")
            assert stat
            axes.barh(group.method, stat.mean, xerr=stat.std, color=_colour(group, groups))
        axes.axvline(_mean(own[0][1], "new_open"), color="black", linestyle="--", label="zero-shot CLIP")
        axes.set(title=dataset, xlabel="Accuracy on new images (%)")
        axes.invert_yaxis()
    _finish(figure, [group for group, _ in pairs])


def roc(figure: Figure, groups: Groups) -> None:
    """Figure 6: base against new. Each curve is the mean over seeds."""
    groups, false_rates = _largest_table(groups), np.linspace(0, 1, 401)
    for axes, dataset in zip(panels(figure, len(_datasets(groups)), (3.6, 3.8)), _datasets(groups), strict=True):
        for group in (group for group in groups if group.dataset == dataset):
            outcomes = [run.outcomes() for run in group.runs.values()]
            curves = [np.interp(false_rates, *roc_curve(each.is_base, each.base_score)[:2]) for each in outcomes]
            axes.plot(false_rates, np.mean(curves, axis=0), color=_colour(group, groups), label=group.method)
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.set(title=dataset, xlabel="New images taken for base", ylabel="Base images taken for base")
    _finish(figure, groups)


def accuracy_against(figure: Figure, groups: Groups, *, condition: str, label: str) -> None:
    """The longest series of tables that differ in that condition alone."""
    series: dict[Conditions, list[Group]] = defaultdict(list)
    for group in groups:
        value = getattr(group.conditions, condition)
        if value is not None and value >= 0:
            series[group.conditions._replace(**{condition: -1})].append(group)  # type: ignore[arg-type]

    def values(members: Groups) -> list[float]:
        return sorted({getattr(group.conditions, condition) for group in members})

    chosen = max(series.values(), key=lambda members: (len(values(members)), len(members)), default=[])
    if len(values(chosen)) < 2:
        raise NothingToDraw(f"it needs runs with two or more values of {condition.replace('_', ' ')}")
    for axes, dataset in zip(panels(figure, len(_datasets(chosen)), (3.6, 3.4)), _datasets(chosen), strict=True):
        for method in dict.fromkeys(group.method for group in chosen):
            own = [group for group in chosen if (group.method, group.dataset) == (method, dataset)]
            if own:
                _curve(
                    axes,
                    {getattr(group.conditions, condition): group for group in own},
                    method,
                    _colour(own[0], groups),
                )
        if condition == "shots":
            axes.set_xscale("log", base=2)
        axes.set_xticks(values(chosen), [f"{value:g}" for value in values(chosen)])
        axes.set(title=dataset, xlabel=label, ylabel="Accuracy (%)")
    _finish(figure, chosen)


def varied(figure: Figure, groups: Groups) -> None:
    """A panel for each dataset and each setting that was varied, with the values evenly spaced."""
    series = {key: members for key in _varied_keys(groups) if len(_values(members := _series(groups, key), key)) > 1}
    if not series:
        raise NothingToDraw("it needs runs of one method with two or more values of a setting")
    places = [(key, dataset) for key, members in series.items() for dataset in _datasets(members)]
    colours: dict[str, str] = {}
    for axes, (key, dataset) in zip(panels(figure, len(places), (4.2, 3.4)), places, strict=True):
        values, lines = _values(series[key], key), defaultdict(list)
        for group in series[key]:
            if group.dataset == dataset:
                lines[row_label(group.name, {k: v for k, v in group.variant.items() if k != key})].append(group)
        for label, own in lines.items():
            colour = colours.setdefault(label, f"C{len(colours)}")
            if _values(own, key):
                _curve(axes, {values.index(_value(group, key)): group for group in own}, label, colour)
            else:  # a method that this setting was not varied for
                axes.axhline(_mean(own[0], "accuracy"), color=colour, linestyle="--", label=label)
        axes.set_xticks(range(len(values)), map(value_label, values))
        axes.set(title=dataset, xlabel=key, ylabel="Accuracy (%)")
    _finish(figure, [group for members in series.values() for group in members])


FIGURES: dict[str, Callable[[Figure, Groups], None]] = {
    "changes": changes,
    "scores": scores,
    "new-accuracy": new_accuracy,
    "roc": roc,
    "shots": partial(accuracy_against, condition="shots", label="Shots per base class"),
    "ratio": partial(accuracy_against, condition="base_ratio", label="Share of base images in the test set"),
    "varied": varied,
}


def _curve(axes: Axes, points: dict[float, Group], label: str, colour: str) -> None:
    x = sorted(points)
    mean, std = np.array([stat[:2] for place in x if (stat := points[place].stat("accuracy"))]).T
    axes.plot(x, mean, "o-", color=colour, markersize=4, label=label)
    axes.fill_between(x, mean - std, mean + std, color=colour, alpha=0.12, linewidth=0)


def _varied_keys(groups: Groups) -> list[str]:
    return [*dict.fromkeys(key for group in groups for key in group.variant), *VARIED_CONDITIONS]


def _value(group: Group, key: str) -> Any:
    return getattr(group.conditions, VARIED_CONDITIONS[key]) if key in VARIED_CONDITIONS else group.variant.get(key)


def _values(groups: Groups, key: str) -> list[Any]:
    distinct = {str(value): value for group in groups if (value := _value(group, key)) is not None}
    return sorted(distinct.values(), key=natural_order)


def _series(groups: Groups, key: str) -> list[Group]:
    """Of the sets of groups whose conditions agree but for `key`, that with the most values of it."""
    blank: dict[str, Any] = {VARIED_CONDITIONS[key]: None} if key in VARIED_CONDITIONS else {}
    series = defaultdict(list)
    for group in groups:
        series[group.conditions._replace(**blank)].append(group)
    return max(series.values(), key=lambda members: (len(_values(members, key)), len(members)))


def _largest_table(groups: Groups) -> list[Group]:
    """A picture shows one set of conditions: that with the most runs, and of equals the most usual."""
    tables = defaultdict(list)
    for group in groups:
        if group.stat("auroc"):
            tables[group.conditions].append(group)
    if not tables:
        raise NothingToDraw("it needs runs that were tested on base and new classes together")

    def size(conditions: Conditions) -> tuple[int, bool, int]:
        return (sum(len(group.runs) for group in tables[conditions]), conditions.base_ratio < 0, conditions.shots or 0)

    return tables[max(tables, key=size)]


def _beside_zero_shot(groups: Groups) -> list[tuple[Group, Group]]:
    table = _largest_table(groups)
    clip = {group.dataset: group for group in table if group.method == ZERO_SHOT}
    pairs = [(group, clip[group.dataset]) for group in table if group.dataset in clip and group.method != ZERO_SHOT]
    if not pairs:
        raise NothingToDraw("it needs runs of the trainer CLIP and of another, with the same settings")
    return pairs


def _datasets(groups: Groups) -> list[str]:
    return list(dict.fromkeys(group.dataset for group in groups))


def _mean(group: Group, metric: str) -> float:
    stat = group.stat(metric)
    return stat.mean if stat else np.nan


def _colour(group: Group, groups: Groups) -> str:
    """A trainer has its colour in every picture; other rows take those that are left."""
    order = [name for name in BUILT_IN if name not in ("OPT", *RIVALS)][::-1] + RIVALS
    present = dict.fromkeys(each.method for each in groups)
    spare = [number for number in range(len(COLOURS)) if number >= len(order) or order[number] not in present]
    if group.method in order:
        return COLOURS[order.index(group.method)]
    return COLOURS[spare[[method for method in present if method not in order].index(group.method) % len(spare)]]


def _finish(figure: Figure, groups: Groups, name_dataset: bool = False) -> None:
    """One legend for all panels, and as the title what their conditions share."""
    handles = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside right center")
    parts = [str(group.conditions).split(", ") + [group.dataset] * name_dataset for group in groups]
    figure.suptitle(", ".join(part for part in parts[0] if all(part in other for other in parts)), color="grey", size=9)
