"""The numbers in a table's cells: means over seeds, and paired differences with confidence intervals."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95


class Stat(NamedTuple):
    mean: float
    std: float | None = None  # of the population, as CoOp's tables give it
    n: int | None = None
    seeds: Mapping[int, float] = MappingProxyType({})
    margin: float | None = None  # half the width of a difference's confidence interval

    @classmethod
    def of(cls, seeds: Mapping[int, float]) -> "Stat":
        mean = fmean(seeds.values())
        return cls(mean, fmean((value - mean) ** 2 for value in seeds.values()) ** 0.5, len(seeds), seeds)


def average(datasets: Sequence[Stat]) -> Stat:
    """The mean of the datasets' means. A seed has a value if it has one on every dataset."""
    shared = [seed for seed in datasets[0].seeds if all(seed in stat.seeds for stat in datasets)]
    seeds = {seed: fmean(stat.seeds[seed] for stat in datasets) for seed in shared}
    return Stat(fmean(stat.mean for stat in datasets), seeds=seeds)


def difference(datasets: Sequence[Mapping[int, np.ndarray]], formula: Callable[..., float]) -> Stat:
    """The `formula` of one row's means, less that of another's. A seed's array is [2 rows, the formula's arguments].

    Its interval is the wider of two: that over the datasets, and that over the seeds' averages. Pooling all runs as
    independent would overstate the evidence. The seeds of a dataset share its effect, and in a transfer table the
    datasets of a seed share one model.
    """

    def gap(pairs: Sequence[np.ndarray]) -> float:
        first, second = np.mean(pairs, axis=0).tolist()
        return formula(*first) - formula(*second)

    shared = [seed for seed in datasets[0] if all(seed in pairs for pairs in datasets)]
    by_seed = [np.mean([pairs[seed] for pairs in datasets], axis=0) for seed in shared]
    by_dataset = [np.mean(list(pairs.values()), axis=0) for pairs in datasets]
    seeds = {seed: gap([pair]) for seed, pair in zip(shared, by_seed, strict=True)}
    margin = max(_margin(by_seed, gap), _margin(by_dataset, gap)) or None
    std, n = Stat.of(seeds)[1:3] if len(datasets) == 1 else (None, None)  # as an average has none
    return Stat(gap(by_dataset), std, n, seeds, margin)


def students_t(n: int) -> float:
    """The number of standard errors on each side of the confidence interval of a mean of `n` values."""
    from scipy.special import stdtrit  # slow to import, and most reports have no interval

    return float(stdtrit(n - 1, (1 + CONFIDENCE) / 2))


def _margin(units: list[np.ndarray], estimate: Callable[[Sequence[np.ndarray]], float]) -> float:
    """By the jackknife, which for a difference of plain means is exactly the paired t interval.

    It is 0 for units that do not vary, as between two zero-shot methods: they say nothing of the error.
    """
    if (n := len(units)) < 2:
        return 0
    spread = (n - 1) * stdev(estimate(units[:left_out] + units[left_out + 1 :]) for left_out in range(n))
    return students_t(n) * spread / n**0.5 if spread > 1e-9 else 0
