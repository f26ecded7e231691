"""Metrics against a setting that has several values."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from decoop.reports.conditions import CONDITION_KEYS
from decoop.reports.groups import Group, natural_order, row_label, value_label
from decoop.reports.labels import HEADINGS, other_shots_used
from decoop.reports.plots import PANELS_ACROSS, Groups, NothingToDraw, Subject, by_dataset, finish, panels
from decoop.util.tabular import printable

AXIS_LABELS = {"shots": "Shots per base class", "base_ratio": "Share of base images in the test set"}
# The other settings that give a table for each value, where most give a row.
VARIED_CONDITIONS = ("backbone", "base_fraction", "base_seed")
VARIED_METRICS = ("accuracy", "base", "new", "h")
UPRIGHT_CHARACTERS = 30  # more than these, in all of a panel's tick labels, are slanted


class Series(NamedTuple):
    """Groups whose conditions agree, unless in `key`."""

    key: str  # a condition's name, or a config key
    groups: Groups

    @classmethod
    def longest(cls, subject: Subject, key: str) -> "Series":
        tables = subject.tables(across=key if key in CONDITION_KEYS else "")
        return max((cls(key, groups) for groups in tables), key=lambda own: (len(own.values()), len(own.groups)))

    def value(self, group: Group) -> Any:
        """None if the group has no place on the axis."""
        if self.key not in CONDITION_KEYS:
            return group.variant.get(self.key)
        value = getattr(group.conditions, self.key)
        return None if self.key in AXIS_LABELS and value == -1 else value

    def values(self) -> list[Any]:
        distinct = {str(value): value for value in map(self.value, self.groups) if value is not None}
        return sorted(distinct.values(), key=natural_order)

    def line(self, group: Group) -> str:
        """The label of the curve that it is a point of."""
        if self.key not in group.variant:
            return group.method
        return row_label(group.shown_name, {k: v for k, v in group.variant.items() if k != self.key})


def against(figure: Figure, subject: Subject, *, condition: str) -> None:
    series = Series.longest(subject, condition)
    if len(series.values()) < 2:
        raise NothingToDraw(f"it needs runs with two or more values of {condition.replace('_', ' ')}")
    placed = [group for group in series.groups if series.value(group) is not None]
    _draw(figure, subject, [Series(condition, placed)], subject.metrics or ["accuracy"])


def varied(figure: Figure, subject: Subject) -> None:
    """Each other setting that was varied, with its values evenly spaced."""
    keys = dict.fromkeys(key for groups in subject.tables() for group in groups for key in group.variant)
    found = (Series.longest(subject, key) for key in (*keys, *VARIED_CONDITIONS))
    if not (chosen := [series for series in found if len(series.values()) > 1]):
        raise NothingToDraw("it needs runs of one method with two or more values of a setting")
    _draw(figure, subject, chosen, subject.metrics or VARIED_METRICS)


def _draw(figure: Figure, subject: Subject, chosen: Sequence[Series], wanted: Sequence[str]) -> None:
    """A panel for each series, dataset and metric. Several metrics stand side by side."""
    groups = [group for series in chosen for group in series.groups]
    if not (metrics := [metric for metric in wanted if any(group.stat(metric) for group in groups)]):
        raise NothingToDraw(f"its runs have no {' or '.join(wanted)}")
    datasets = [(series, title, own) for series in chosen for title, own in by_dataset(series.groups).items()]
    styles = subject.styles(series.line(group) for series in chosen for group in series.groups)
    grid = panels(figure, len(datasets) * len(metrics), (3.2, 3.0), len(metrics) if len(metrics) > 1 else PANELS_ACROSS)
    for axes, ((series, dataset, own), metric) in zip(grid, itertools.product(datasets, metrics), strict=True):
        _curves(axes, series, [group for group in own if group.stat(metric)], metric, styles)
        label = AXIS_LABELS.get(series.key) or CONDITION_KEYS.get(series.key, series.key)
        axes.set(title=dataset, xlabel=label, ylabel=f"{HEADINGS[metric]} (%)")
    finish(figure, groups)


def _curves(axes: Axes, series: Series, groups: Groups, metric: str, styles: Mapping[str, dict[str, Any]]) -> None:
    values, lines = series.values(), defaultdict(list)
    ticks = values if series.key in AXIS_LABELS else list(range(len(values)))
    for group in groups:
        lines[series.line(group)].append(group)
    for label, own in lines.items():
        points = sorted(
            (ticks[values.index(value)], *stat[:2])
            for group in own
            if (value := series.value(group)) is not None and (stat := group.stat(metric))
        )
        if not points or (series.key == "shots" and own[0].ignores_seed):  # the setting is nothing to this method
            axes.axhline(own[0].mean(metric), **styles[label]).set(linestyle=":", marker="")
            continue
        x, mean, std = np.array(points).T
        axes.plot(x, mean, markersize=4, **styles[label])
        axes.fill_between(x, mean - std, mean + std, color=styles[label]["color"], alpha=0.12, linewidth=0)
    if series.key == "shots":
        axes.set_xscale("log", base=2)
    labels = [_tick_label(series, value, groups) for value in values]
    axes.set_xticks(ticks, labels)
    if series.key not in AXIS_LABELS and sum(map(len, labels)) > UPRIGHT_CHARACTERS:
        axes.set_xticks(ticks, labels, rotation=25, ha="right", rotation_mode="anchor")


def _tick_label(series: Series, value: Any, groups: Groups) -> str:
    own = [group for group in groups if series.value(group) == value]
    if series.key == "shots" and own and (used := other_shots_used(own)):
        return f"{value}\n({used}\nused)"
    return "default" if series.key in VARIED_CONDITIONS and value == -1 else printable(value_label(value))
