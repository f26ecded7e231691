"""Sharing a CPU's cores among batches of images."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.towers.image import ImageTower


def side_by_side(tower: ImageTower, batches: Sequence[np.ndarray], room: int) -> list[Tensor]:
    """Each batch's features. Cores are faster on batches of their own than all together on one.

    They are divided as if there were `room` batches.
    """
    cores = torch.get_num_threads()
    teams = math.gcd(cores, room)  # so that none waits for a last batch
    if teams == 1 or tower.device.type != "cpu" or tower.has_hooks:  # a method's hooks need not be thread-safe
        return list(map(tower, batches))
    tower.pack()
    # A new thread takes over torch's count when it first asks for it.
    with threads(cores // teams), ThreadPoolExecutor(teams, initializer=torch.get_num_threads) as pool:
        return list(pool.map(tower, batches))


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        if before > count:  # of two streams that overlap, only the first knows the number
            torch.set_num_threads(before)
