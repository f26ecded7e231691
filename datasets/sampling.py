"""Seeded draws from a list of labels: shots, base classes and the base/new mix. They return indices."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable

from decoop.errors import DecoopError


def by_class(labels: Iterable[int]) -> dict[int, list[int]]:
    groups = defaultdict(list)
    for index, label in enumerate(labels):
        groups[int(label)].append(index)
    return dict(sorted(groups.items()))


def draw_shots(labels: Iterable[int], shots: int, seed: int) -> list[int]:
    """`shots` of each class, or all that it has. -1 takes everything.

    Each class restarts the generator, as in the DeCoOp authors' code, so equal seeds give their shots.
    """
    return [
        index
        for group in by_class(labels).values()
        for index in (random.Random(seed).sample(group, shots) if 0 <= shots <= len(group) else group)
    ]


def draw_base_classes(num_classes: int, fraction: float, seed: int) -> list[int]:
    """The first labels, or with a seed of 0 or more, a random set."""
    count = math.ceil(round(fraction * num_classes, 9))  # 0.14 * 100 is a little over 14 in floating point
    return sorted(random.Random(seed).sample(range(num_classes), count)) if seed >= 0 else list(range(count))


def mix_base_and_new(labels: Iterable[int], num_base: int, ratio: float, seed: int) -> list[int]:
    """The largest subset in which base images make up `ratio`, to the nearest image, in the given order."""
    groups = by_class(label < num_base for label in labels)
    base, new = groups.get(True, []), groups.get(False, [])
    shares = [(base, ratio), (new, 1 - ratio)]
    total = min(len(group) / share for group, share in shares if share)
    counts = [round(total * share) for _, share in shares]
    if any(share and not count for (_, share), count in zip(shares, counts, strict=True)):
        raise DecoopError(
            f"DATASET.BASE_RATIO {ratio} cannot be met by {len(base)} base and {len(new)} new test images."
        )
    rng = random.Random(seed)
    return sorted(rng.sample(base, counts[0]) + rng.sample(new, counts[1]))
