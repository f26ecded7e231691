"""A generated dataset that needs no download: ten kinds of chart, drawn from fixed seeds."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from decoop.console import progress
from decoop.datasets.base import Dataset, Splits
from decoop.files import cache_root, write_atomically

VERSION = 1  # of the pictures, which are kept in the cache
TRAIN_IMAGES, TEST_IMAGES = 20, 30  # of each kind
COLOUR_MAPS = ("viridis", "plasma", "tab10", "Set2", "coolwarm", "Greys", "YlGnBu", "Spectral")


def _walks(chance: Generator) -> np.ndarray:
    """[series, points], positive."""
    steps = chance.normal(size=(chance.integers(1, 4), chance.integers(6, 30)))
    return np.abs(steps.cumsum(axis=1)) + 0.5


def _samples(chance: Generator) -> np.ndarray:
    """[points, groups]."""
    groups = chance.integers(2, 7)
    return chance.normal(chance.normal(size=groups), chance.uniform(0.3, 1.5, groups), (60, groups))


def _field(chance: Generator, size: int) -> np.ndarray:
    x, y = np.meshgrid(*2 * [np.linspace(0, 2, size)])
    return np.sum([np.sin(a * x + b * y + c) for a, b, c in chance.normal(0, 2.5, (4, 3))], axis=0)


def _bars(axes: Any, chance: Generator) -> None:
    count = chance.integers(4, 16)
    (axes.bar if chance.random() < 0.7 else axes.barh)(range(count), chance.random(count), chance.uniform(0.5, 0.9))


# The first five are the base classes.
KINDS: dict[str, Callable[[Any, Generator], object]] = {
    "bar chart": _bars,
    "line chart": lambda axes, chance: axes.plot(_walks(chance).T, marker=chance.choice(["", "o"])),
    "box plot": lambda axes, chance: axes.boxplot(_samples(chance), patch_artist=chance.random() < 0.5),
    "heat map": lambda axes, chance: axes.imshow(
        _field(chance, int(chance.integers(5, 25))), chance.choice(COLOUR_MAPS)
    ),
    "area chart": lambda axes, chance: axes.stackplot(np.arange((walks := _walks(chance)).shape[1]), walks),
    "pie chart": lambda axes, chance: axes.pie(chance.random(chance.integers(3, 9)) + 0.1),
    "scatter plot": lambda axes, chance: axes.scatter(*_samples(chance).T[:2], s=chance.uniform(5, 50)),
    "histogram": lambda axes, chance: axes.hist(_samples(chance).ravel(), bins=chance.integers(8, 30)),
    "violin plot": lambda axes, chance: axes.violinplot(_samples(chance), showmedians=chance.random() < 0.5),
    "contour plot": lambda axes, chance: axes.contour(_field(chance, 30), cmap=chance.choice(COLOUR_MAPS)),
}


class OpenWorldDemo(Dataset):
    name = "demo"
    template = "a {}."

    def read(self) -> Splits:
        self.root = cache_root().absolute() / f"demo-{VERSION}"
        numbers = range(TRAIN_IMAGES + TEST_IMAGES)
        rows = {(label, n): (f"{kind}/{n:02d}.png", label) for label, kind in enumerate(KINDS) for n in numbers}
        undrawn = [key for key, (path, _) in rows.items() if not (self.root / path).exists()]
        for key in progress("Drawing the demo's charts", undrawn, unit="image"):
            write_atomically(self.root / rows[key][0], draw(*key))
        train = [row for (_, number), row in rows.items() if number < TRAIN_IMAGES]
        test = [row for (_, number), row in rows.items() if number >= TRAIN_IMAGES]
        return Splits(self.root, list(KINDS), train, test)

    @property
    def title(self) -> str:
        return "demo (generated)"


def draw(label: int, number: int) -> bytes:
    from matplotlib import colormaps, style  # slow to import, and needed once
    from matplotlib.figure import Figure

    chance = np.random.default_rng([label, number])
    with style.context("default"):  # whatever the user's matplotlibrc says
        figure = Figure(figsize=(2.8, 2.8), dpi=80)
        axes = figure.add_axes((0.14, 0.12, 0.8, 0.8), facecolor=chance.choice(["white", "#eeeeee", "#fff8e8"]))
        axes.set_prop_cycle(color=colormaps[chance.choice(COLOUR_MAPS)](chance.uniform(0.2, 1, 8)))
        list(KINDS.values())[label](axes, chance)
        axes.grid(chance.random() < 0.3)
        if chance.random() < 0.5:
            axes.set(xticks=[], yticks=[])
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
    return buffer.getvalue()
