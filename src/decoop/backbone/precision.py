"""Choosing the arithmetic of the towers, and opening a backbone with it."""

import torch

from decoop.backbone.clip import Backbone, load_backbone
from decoop.backbone.devices import choose_device
from decoop.backbone.towers.int8 import cpu_has_int8
from decoop.backbone.towers.linear import cpu_has_bf16
from decoop.errors import DecoopError
from decoop.util.console import log

PRECISIONS = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "amp": torch.float16,
    "bf16": torch.bfloat16,
    "int8": torch.int8,
}


def backbone_on(name: str, device: str = "", precision: str = "auto", *, cpu_default: str = "bf16") -> Backbone:
    """By default on the fastest device, in the fastest arithmetic there that leaves nearly all labels as they are."""
    chosen = choose_device(device)
    dtype = choose_dtype(precision, chosen, cpu_default)
    if precision != "auto" or dtype != torch.bfloat16:
        return load_backbone(name, chosen, dtype)
    clip = load_backbone(name, chosen, dtype, exact_text=True)  # names are few, and each one's error meets every image
    # open_clip's own layers, as in a ResNet, would also round the residual sums.
    return clip if clip.images.vit else load_backbone(name, chosen)


def choose_dtype(precision: str, device: torch.device, cpu_default: str) -> torch.dtype:
    """A precision that would gain nothing on this device gives way to fp16 on CUDA, and to float32 elsewhere."""
    if precision != "auto" and precision not in PRECISIONS:
        raise DecoopError(f"Unknown precision {precision!r}. Use fp32, fp16, bf16 or int8.")
    default = {"cuda": "fp16", "cpu": cpu_default}.get(device.type, "fp32")
    dtype = PRECISIONS[default if precision == "auto" else precision]
    if _is_fast(dtype, device):
        return dtype
    usual = "fp16" if device.type == "cuda" else "fp32"
    if precision != "auto":
        log.info(f"This {'CPU' if device.type == 'cpu' else 'GPU'} has no fast {precision}, so it runs {usual}.")
    return PRECISIONS[usual]


def _is_fast(dtype: torch.dtype, device: torch.device) -> bool:
    if device.type != "cpu":
        return dtype.is_floating_point
    if dtype == torch.int8:
        return cpu_has_int8()
    return dtype == torch.float32 or (dtype == torch.bfloat16 and cpu_has_bf16())
