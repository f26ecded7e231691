"""A run's peak memory: on CUDA the card's, and otherwise the process's, where Linux says what it is."""

import contextlib
import ctypes
import re
from pathlib import Path

import torch

PROCESS = Path("/proc/self")


def forget_peak(device: torch.device) -> None:
    """A sweep's runs share their process."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with contextlib.suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or what an earlier run has freed would still count
        (PROCESS / "clear_refs").write_text("5")


def peak_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", (PROCESS / "status").read_text()):
            return 1024 * int(found[1])
    return None
