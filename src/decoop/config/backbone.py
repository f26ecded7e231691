"""The backbone, device and precision that a config asks for."""

import numpy as np

from decoop.backbone.clip import Backbone
from decoop.backbone.precision import backbone_on
from decoop.config.config import Config
from decoop.errors import DecoopError

PREPROCESSING = {
    "INPUT.SIZE": "size",
    "INPUT.INTERPOLATION": "interpolation",
    "INPUT.PIXEL_MEAN": "mean",
    "INPUT.PIXEL_STD": "std",
}


def open_backbone(cfg: Config, name: str, cpu_default: str = "fp32") -> Backbone:
    """Runs keep to float32 on a CPU, so that their results do not depend on its make."""
    clip = backbone_on(name, cfg.DEVICE if cfg.USE_CUDA else "cpu", wanted_precision(cfg), cpu_default=cpu_default)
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
