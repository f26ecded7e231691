"""Curves for TensorBoard, in the folder where Dassl writes its own. Without that package, nothing is written."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from decoop.util.extras import is_installed


class Curves:
    def __init__(self, run_folder: Path) -> None:
        self.folder, self.is_on = run_folder / "tensorboard", is_installed("tensorboard")
        self.waiting: list[tuple[str, Tensor | float, int]] = []
        self.writer: Any = None

    def add(self, values: Mapping[str, Tensor | float], epoch: int) -> None:
        """They wait for `write`, since reading a tensor would hold up a GPU."""
        if self.is_on:
            self.waiting += [(tag, value, epoch) for tag, value in values.items()]

    def write(self) -> None:
        if not self.waiting:
            return
        from torch.utils.tensorboard import SummaryWriter

        self.writer = self.writer or SummaryWriter(self.folder)
        for tag, value, epoch in self.waiting:
            self.writer.add_scalar(tag, float(value), epoch)
        self.writer.flush()
        self.waiting.clear()

    def close(self) -> None:
        if self.writer:
            self.writer.close()
