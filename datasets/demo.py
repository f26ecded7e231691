"""A generated dataset that needs no download: ten kinds of chart, drawn from fixed seeds."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from decoop.datasets.base import Dataset, Splits
from decoop.util.console import progress
from decoop.util.files import cache_root, write_atomically

VERSION = 1  # of the pictures, which are kept in the cache
TRAIN_IMAGES, TEST_IMAGES = 20, 30  # of each kind
COLOUR_MAPS = ("viridis", "plasma", "tab10", "Set2", "coolwarm", "Greys", "YlGnBu", "Spectral")


def _walks(rng: Generator) -> np.ndarray:
    """[series, points], positive."""
    steps = rng.normal(size=(rng.integers(1, 4), rng.integers(6, 30)))
    return np.abs(steps.cumsum(axis=1)) + 0.5


def _samples(rng: Generator) -> np.ndarray:
    """[points, groups]."""
    groups = rng.integers(2, 7)
    return rng.normal(rng.normal(size=groups), rng.uniform(0.3, 1.5, groups), (60, groups))


def _field(rng: Generator, size: int) -> np.ndarray:
    x, y = np.meshgrid(*2 * [np.linspace(0, 2, size)])
    return np.sum([np.sin(a * x + b * y + c) for a, b, c in rng.normal(0, 2.5, (4, 3))], axis=0)


def _bars(axes: Any, rng: Generator) -> None:
    count = rng.integers(4, 16)
    (axes.bar if rng.random() < 0.7 else axes.barh)(range(count), rng.random(count), rng.uniform(0.5, 0.9))


# The first five are the base classes.
KINDS: dict[str, Callable[[Any, Generator], object]] = {
    "bar chart": _bars,
    "line chart": lambda axes, rng: axes.plot(_walks(rng).T, marker=rng.choice(["", "o"])),
    "box plot": lambda axes, rng: axes.boxplot(_samples(rng), patch_artist=rng.random() < 0.5),
    "heat map": lambda axes, rng: axes.imshow(_field(rng, int(rng.integers(5, 25))), rng.choice(COLOUR_MAPS)),
    "area chart": lambda axes, rng: axes.stackplot(np.arange((walks := _walks(rng)).shape[1]), walks),
    "pie chart": lambda axes, rng: axes.pie(rng.random(rng.integers(3, 9)) + 0.1),
    "scatter plot": lambda axes, rng: axes.scatter(*_samples(rng).T[:2], s=rng.uniform(5, 50)),
    "histogram": lambda axes, rng: axes.hist(_samples(rng).ravel(), bins=rng.integers(8, 30)),
    "violin plot": lambda axes, rng: axes.violinplot(_samples(rng), showmedians=rng.random() < 0.5),
    "contour plot": lambda axes, rng: axes.contour(_field(rng, 30), cmap=rng.choice(COLOUR_MAPS)),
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

    rng = np.random.default_rng([label, number])
    with style.context("default"):  # whatever the user's matplotlibrc says
        figure = Figure(figsize=(2.8, 2.8), dpi=80)
        axes = figure.add_axes((0.14, 0.12, 0.8, 0.8), facecolor=rng.choice(["white", "#eeeeee", "#fff8e8"]))
        axes.set_prop_cycle(color=colormaps[rng.choice(COLOUR_MAPS)](rng.uniform(0.2, 1, 8)))
        list(KINDS.values())[label](axes, rng)
        axes.grid(rng.random() < 0.3)
        if rng.random() < 0.5:
            axes.set(xticks=[], yticks=[])
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
    return buffer.getvalue()
