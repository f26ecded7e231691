"""The backbone, device and precision that a config asks for."""

import numpy as np
import torch

from decoop.backbone.clip import Backbone, load_backbone
from decoop.backbone.devices import choose_device
from decoop.config.config import Config
from decoop.errors import DecoopError
from decoop.util.console import log

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "amp": torch.float16, "bf16": torch.bfloat16}
PREPROCESSING = {
    "INPUT.SIZE": "size",
    "INPUT.INTERPOLATION": "interpolation",
    "INPUT.PIXEL_MEAN": "mean",
    "INPUT.PIXEL_STD": "std",
}


def open_backbone(cfg: Config, name: str) -> Backbone:
    device, precision = choose_device(cfg.DEVICE if cfg.USE_CUDA else "cpu"), wanted_precision(cfg)
    if precision == "auto":
        precision = "fp16" if device.type == "cuda" else "fp32"
    elif device.type == "cpu" and precision != "fp32":
        log.info(f"{precision} applies on a GPU. This CPU runs float32.")
        precision = "fp32"
    clip = load_backbone(name, device, PRECISIONS[precision])
    for key, field in PREPROCESSING.items():
        if key in cfg.given and not _same(cfg.given[key], actual := clip.preprocessing[field]):
            raise DecoopError(f"{key} is {cfg.given[key]}, but {name} was trained with {actual}. Leave the key out.")
    return clip


def wanted_precision(cfg: Config) -> str:
    """PRECISION or the trainer's own PREC. A typed key wins over one from a file."""
    keys = ["PRECISION", *(key for key in cfg.keys if key.endswith(".PREC"))]
    return next((layer[key] for layer in (cfg.typed, cfg.from_files) for key in keys if key in layer), "auto")


def _same(given: object, actual: object) -> bool:
    try:
        return bool(np.allclose(np.array(given), np.array(actual), atol=1e-4))
    except (TypeError, ValueError):  # text, or a list of another length
        return given == actual
