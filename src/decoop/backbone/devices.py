"""Choosing the device to compute on, and naming it."""

import functools
import os
import re
import warnings
from pathlib import Path

import torch

from decoop.errors import DecoopError
from decoop.util.console import log

DEVICE_FILES = Path("/dev")  # NVIDIA's driver makes nvidia0, nvidia1, ... there, one for each card


def choose_device(wanted: str = "") -> torch.device:
    """The device called `wanted`, such as "cpu", "cuda:1" or "mps". Without a name, the fastest there is."""
    if not wanted:
        return _fastest()
    try:
        device = torch.device(wanted)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda", "mps"):
        raise DecoopError(f"Unknown device {wanted!r}. Use cpu, cuda, cuda:NUMBER or mps.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise DecoopError(f"The device {wanted} is not available: it needs a Mac with Apple's GPU.")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise DecoopError(f"The device {wanted} is not available: {_why_no_cuda()}.")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise DecoopError(f"The device {wanted} is not available: torch sees {count} GPU(s), numbered from 0.")
    if device.type == "cuda" and (reason := _why_no_kernels(device)):
        raise DecoopError(f"The device {wanted} is not available: {reason}.")
    return device


def describe_device(device: torch.device) -> str:
    """Such as "cpu" or "cuda (NVIDIA H100 80GB HBM3)"."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def _fastest() -> torch.device:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")  # the last is Slurm's
    if torch.cuda.is_available():
        if not (reason := _why_no_kernels(torch.device("cuda"))):
            return torch.device("cuda")
        _warn_of_unused_card(reason)
    elif not is_hidden and any(DEVICE_FILES.glob("nvidia[0-9]*")):
        _warn_of_unused_card(_why_no_cuda())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@functools.cache
def _warn_of_unused_card(reason: str) -> None:
    log.warning(f"This machine has an NVIDIA card that torch cannot use, so the CPU does the work: {reason}.")


def _why_no_kernels(device: torch.device) -> str | None:
    """torch calls a card available even if it has no code for it, as its default wheel has none for a V100."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # as for AMD's cards
        return None
    with warnings.catch_warnings(action="ignore"):
        card = torch.cuda.get_device_capability(device)
    # Machine code (sm) serves the later cards of its own generation, and PTX (compute) all later cards.
    if any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in built
    ):
        return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}, of compute capability "
        f"{card[0]}.{card[1]}. Install a build that has, from pytorch.org/get-started"
    )


def _why_no_cuda() -> str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except RuntimeError as error:  # such as a driver that is too old
        return f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, says: {str(error).strip().rstrip('.')}"
    return "torch sees no GPU"
