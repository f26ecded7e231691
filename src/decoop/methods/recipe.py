"""How a stage is optimised: Dassl's optimisers and schedules, and those of the papers."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    lr: float
    optimizer: str = "sgd"
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    schedule: str = "constant"
    milestones: tuple[int, ...] = (-1,)
    gamma: float = 0.1
    warmup_epochs: int = 0
    warmup_is_linear: bool = False
    warmup_lr: float = 1e-5
    drop_last: bool = False

    def steps_per_epoch(self, images: int) -> int:
        if self.drop_last:  # as in Dassl, an only batch is kept however short
            return max(1, images // self.batch_size)
        return math.ceil(images / self.batch_size)

    def rate(self, step: int, steps_per_epoch: int) -> float:
        """A function of the step alone, so that a resumed run has no scheduler to restore."""
        epoch = step // steps_per_epoch
        if epoch < self.warmup_epochs:
            return self.lr * epoch / self.warmup_epochs if self.warmup_is_linear and epoch else self.warmup_lr
        # As in Dassl, the schedule starts from its beginning when the warm-up ends.
        epoch, step = epoch - self.warmup_epochs, step - self.warmup_epochs * steps_per_epoch
        match self.schedule:
            case "constant":
                return self.lr
            case "single_step":
                period = self.milestones[-1]
                return self.lr * self.gamma ** (epoch // period if period > 0 else 0)
            case "multi_step":
                return self.lr * self.gamma ** sum(0 <= milestone <= epoch for milestone in self.milestones)
        elapsed = {
            "cosine": epoch,
            "cosine_over_steps": step / steps_per_epoch,
            # DeCoOp's authors step an epoch schedule after every batch, so the rate falls and rises again.
            "cosine_per_batch": step,
        }[self.schedule]
        return self.lr * (1 + math.cos(math.pi * elapsed / self.epochs)) / 2

    def make_optimizer(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        lr, decay = self.lr, self.weight_decay
        match self.optimizer:
            case "sgd":
                return torch.optim.SGD(parameters, lr, self.momentum, weight_decay=decay, nesterov=self.nesterov)
            case "adamw":
                return torch.optim.AdamW(parameters, lr, self.betas, weight_decay=decay)
        amsgrad = {"adam": False, "amsgrad": True}[self.optimizer]
        return torch.optim.Adam(parameters, lr, self.betas, weight_decay=decay, amsgrad=amsgrad)
