"""The two things that stop Dassl on current torch."""

from typing import Any

import torch
from dassl.optim import lr_scheduler
from torch.optim.lr_scheduler import LRScheduler

from decoop.runs.dassl_files import CHECKPOINT_TYPES


def mend_dassl() -> None:
    # Its warm-up schedulers pass on `verbose`, which torch no longer takes.
    lr_scheduler._BaseWarmupScheduler.__init__ = _start_warmup
    # Its checkpoints hold scheduler objects. Safe loading stays on, and admits just those.
    torch.serialization.add_safe_globals(CHECKPOINT_TYPES)


def _start_warmup(
    self: Any, optimizer: Any, successor: Any, warmup_epoch: int, last_epoch: int = -1, verbose: bool = False
) -> None:
    self.successor, self.warmup_epoch = successor, warmup_epoch
    LRScheduler.__init__(self, optimizer, last_epoch)
