"""Progress bars, log lines and checkpoints for a training stage."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import safetensors.torch
from torch import Tensor

from decoop.runs.curves import Curves
from decoop.training.data import Monitor, State
from decoop.util.console import log
from decoop.util.files import write_atomically

SECONDS_PER_CHECKPOINT = 10  # the most work that a kill can cost, beyond one step
LOG_LINES_PER_STAGE = 10


class Checkpoints(Monitor):
    """Files are named by `identity`, so that a run never continues from other data or settings."""

    def __init__(self, folder: Path, identity: str, curves: Curves, resume_from: Path | None = None) -> None:
        self.folder, self.identity, self.curves = folder, identity, curves
        self.sources = [folder, resume_from] if resume_from else [folder]

    def restore(self, stage: str) -> State | None:
        for path in filter(Path.is_file, (self._path(folder, stage) for folder in self.sources)):
            try:
                state = safetensors.torch.load(path.read_bytes())
            except safetensors.SafetensorError:
                log.warning(f"Ignoring the damaged checkpoint {path}.")
            else:
                log.info(f"Resuming the {stage} after step {int(state['steps'])}.")
                return state
        return None

    def steps(self, stage: str, steps: range, snapshot: Callable[[int], State]) -> Iterator[int]:
        saved_at = time.monotonic()
        for step in super().steps(stage, steps, snapshot):
            yield step
            if step == steps[-1] or time.monotonic() - saved_at >= SECONDS_PER_CHECKPOINT:
                write_atomically(self._path(self.folder, stage), safetensors.torch.save(snapshot(step + 1)))
                self.curves.write()
                saved_at = time.monotonic()

    def epoch_ended(self, stage: str, epoch: int, epochs: int, loss: Tensor) -> None:
        self.curves.add({f"train/loss/{stage}": loss}, epoch)
        if epoch == epochs or epoch % max(1, epochs // LOG_LINES_PER_STAGE) == 0:
            log.info(f"{stage}: epoch {epoch}/{epochs}, loss {float(loss):.4f}")

    def _path(self, folder: Path, stage: str) -> Path:
        return folder / f"{stage}-{self.identity}.safetensors"
