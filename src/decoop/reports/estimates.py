"""The numbers in a table's cells: means over seeds, and paired differences with confidence intervals."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, stdev
from types import MappingProxyType
from typing import NamedTuple

CONFIDENCE = 0.95
BySeed = Mapping[int, float]


class Stat(NamedTuple):
    mean: float
    std: float | None = None  # of the population, as CoOp's tables give it
    n: int | None = None
    seeds: BySeed = MappingProxyType({})
    margin: float | None = None  # half the width of a difference's confidence interval

    @classmethod
    def of(cls, seeds: BySeed) -> "Stat":
        mean = fmean(seeds.values())
        return cls(mean, fmean((value - mean) ** 2 for value in seeds.values()) ** 0.5, len(seeds), seeds)


def average(datasets: Sequence[Stat]) -> Stat:
    """The mean of the datasets' means. A seed has a value if it has one on every dataset."""
    shared = [seed for seed in datasets[0].seeds if all(seed in stat.seeds for stat in datasets)]
    seeds = {seed: fmean(stat.seeds[seed] for stat in datasets) for seed in shared}
    return Stat(fmean(stat.mean for stat in datasets), seeds=seeds)


def difference(first: BySeed, second: BySeed) -> Stat | None:
    """Paired by seed, since a seed draws the same shots for every method."""
    seeds = {seed: value - second[seed] for seed, value in first.items() if seed in second}
    return Stat.of(seeds)._replace(margin=_margin(seeds.values())) if seeds else None


def average_difference(datasets: Sequence[Stat]) -> Stat:
    """With the wider of two intervals: that over the datasets, and that over the seeds' averages.

    Pooling all runs as independent would overstate the evidence. The seeds of a dataset share its effect, and in a
    transfer table the datasets of a seed share one model.
    """
    stat = average(datasets)
    margins = [_margin([each.mean for each in datasets]), _margin(stat.seeds.values())]
    return stat._replace(margin=max(filter(None, margins), default=None))


def _margin(values: Collection[float]) -> float | None:
    """By Student's t. Values that do not vary, as between two zero-shot methods, say nothing of the error."""
    from scipy.special import stdtrit  # slow to import, and most reports have no interval

    if len(values) < 2 or (spread := stdev(values)) < 1e-9:
        return None
    return float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)) * spread / len(values) ** 0.5
