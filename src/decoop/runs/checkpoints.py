"""Progress bars, log lines and checkpoints for a training stage."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from decoop.runs.curves import Curves
from decoop.training.loop import Monitor, State
from decoop.util.console import log
from decoop.util.files import write_atomically

SECONDS_PER_CHECKPOINT = 10  # the most work that a kill can cost, beyond one step
LOG_LINES_PER_STAGE = 10


class Checkpoints(Monitor):
    """Files are named by `identity`, so that a run never continues from other data or settings."""

    def __init__(self, folder: Path, identity: str, curves: Curves, resume_from: Path | None = None) -> None:
        self.folder, self.identity, self.curves = folder, identity, curves
        self.has_resumed = False
        self.sources = [folder, resume_from] if resume_from else [folder]

    def restore(self, stage: str) -> State | None:
        for path in filter(Path.is_file, (self._path(folder, stage) for folder in self.sources)):
            try:
                state = safetensors.torch.load(path.read_bytes())
            except safetensors.SafetensorError:
                log.warning(f"Ignoring the damaged checkpoint {path}.")
            else:
                log.info(f"Resuming the {stage} after step {int(state['steps'])}.")
                self.has_resumed = True
                return state
        return None

    def steps(self, stage: str, steps: range, snapshot: Callable[[int], State | None]) -> Iterator[int]:
        saved_at, has_warned = time.monotonic(), False
        for step in super().steps(stage, steps, snapshot):
            yield step
            if step == steps[-1] or time.monotonic() - saved_at >= SECONDS_PER_CHECKPOINT:
                if state := snapshot(step + 1):
                    write_atomically(self._path(self.folder, stage), safetensors.torch.save(_apart(state)))
                elif not has_warned:
                    has_warned = True
                    log.info(f"The {stage} keeps state that `minimise` was not given, so a killed run would repeat it.")
                self.curves.write()
                saved_at = time.monotonic()

    def epoch_ended(self, stage: str, epoch: int, epochs: int, values: dict[str, Tensor]) -> None:
        self.curves.add({f"train/{name}/{stage}": value for name, value in values.items()}, epoch)
        if epoch == epochs or epoch % max(1, epochs // LOG_LINES_PER_STAGE) == 0:
            shown = ", ".join(f"{name} {float(value):.4f}" for name, value in values.items())
            log.info(f"{stage}: epoch {epoch}/{epochs}, {shown}")

    def _path(self, folder: Path, stage: str) -> Path:
        return folder / f"{stage}-{self.identity}.safetensors"


def _apart(state: State) -> State:
    """A file cannot hold tensors that share memory, or views with gaps."""
    return {name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, tensor in state.items()}
