"""The one training loop.

Every random draw is seeded by where it happens, not by what came before. So the parameters, the optimiser and any
state that a method registers are all that a resumed run needs to end exactly as an unbroken one.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from decoop.errors import DecoopError
from decoop.training.closures import state_of
from decoop.training.gradients import Draw, Loss, Replayed, computed
from decoop.training.optimizers import Optimizer
from decoop.training.shots import Batches, sent
from decoop.util.console import progress

State = dict[str, Tensor]


class Monitor:
    """What a caller can do while a stage trains. This one only shows a progress bar."""

    def restore(self, stage: str) -> State | None:
        return None

    def steps(self, stage: str, steps: range, snapshot: Callable[[int], State | None]) -> Iterable[int]:
        """Yields each of `steps`. Between two, `snapshot(steps done)` gives a state for `restore`, if there is one."""
        return progress(f"Training the {stage}", steps, initial=steps.start, total=steps.stop)

    def epoch_ended(self, stage: str, epoch: int, epochs: int, values: dict[str, Tensor]) -> None:
        """The epoch's mean loss and terms, still on the device: reading them waits for a GPU."""


@dataclass(frozen=True)
class Stage:
    name: str
    loss_of: Loss
    optimizer: Optimizer
    batches: Batches
    rng_at: Callable[[int], torch.Generator]  # of a step
    draw: Draw | None
    replayable: bool
    state: Sequence[Tensor]
    after_epoch: Callable[[int], None] | None
    validate: Callable[[], float] | None  # the accuracy now. With it, the best epoch's parameters are kept

    def train(self, monitor: Monitor) -> None:
        parameters, device = self.optimizer.parameters, self.batches.shots.labels.device
        best = _Best(parameters) if self.validate else None
        kept = self.optimizer.tensors | {f"state.{number}": own.detach() for number, own in enumerate(self.state)}
        kept |= best.tensors if best else {}
        if saved := monitor.restore(self.name):
            for name, tensor in kept.items():
                tensor.copy_(saved[name])
        functions = self.loss_of, self.draw, self.after_epoch
        at_start = state_of(functions, kept.values())

        def snapshot(done: int) -> State | None:
            return {"steps": torch.tensor(done), **kept} if state_of(functions, kept.values()) == at_start else None

        steps = range(int(saved["steps"]) if saved else 0, self.batches.recipe.epochs * self.batches.per_epoch)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            self._take(monitor.steps(self.name, steps, snapshot), steps.start, monitor, best)
        if best:
            best.restore()
        if not all(parameter.requires_grad_(False).isfinite().all() for parameter in parameters):
            raise DecoopError(f"Training the {self.name} diverged. Lower OPTIM.LR, or add --precision fp32.")

    def _take(self, steps: Iterable[int], first: int, monitor: Monitor, best: "_Best | None") -> None:
        per_epoch, device = self.batches.per_epoch, self.batches.shots.labels.device
        differentiate, losses = computed(self.loss_of, self.optimizer.parameters), []
        if self.replayable and device.type == "cuda":
            differentiate = Replayed(differentiate, self.state)
        with contextlib.closing(self.batches.starting_at(first)) as batches:
            for step in steps:
                batch, rng = next(batches), self.rng_at(step)
                _seed_torch(rng.initial_seed() + 1, device)  # for dropout
                drawn = self.draw(rng, len(batch.rows)) if self.draw else ()
                terms, gradients = differentiate(batch._replace(draws=tuple(sent(own, device) for own in drawn)))
                self.optimizer.step(gradients, step, per_epoch)
                losses.append(terms)
                if (step + 1) % per_epoch == 0:
                    self._end_epoch((step + 1) // per_epoch, losses, monitor, best)
                    losses = []

    @torch.no_grad()
    def _end_epoch(self, epoch: int, losses: list[dict[str, Tensor]], monitor: Monitor, best: "_Best | None") -> None:
        names = dict.fromkeys(name for terms in losses for name in terms)
        means = {name: torch.stack([terms[name] for terms in losses if name in terms]).mean() for name in names}
        if self.after_epoch:
            self.after_epoch(epoch)
        if best and self.validate:
            means["val_accuracy"] = best.consider(self.validate())
        monitor.epoch_ended(self.name, epoch, self.batches.recipe.epochs, means)


class _Best:
    """The parameters of the first epoch with the highest accuracy, as Dassl keeps them."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.current = [parameter.detach() for parameter in parameters]
        self.values, self.accuracy = [tensor.clone() for tensor in self.current], torch.tensor(-1.0)
        self.tensors = {"best.accuracy": self.accuracy} | {f"best.{n}": own for n, own in enumerate(self.values)}

    def consider(self, accuracy: float) -> Tensor:
        if (now := torch.tensor(accuracy)) > self.accuracy:
            for kept, value in zip([self.accuracy, *self.values], [now, *self.current], strict=True):
                kept.copy_(value)
        return now

    def restore(self) -> None:
        for tensor, value in zip(self.current, self.values, strict=True):
            tensor.copy_(value)


def _seed_torch(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` seeds every kind of device, which takes longer than a GPU's step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
