"""What a user chooses about a classifier, and the config that follows from it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from decoop.config.config import Config
from decoop.config.keys import own_key
from decoop.errors import DecoopError
from decoop.inputs.arrays import plain
from decoop.inputs.descriptions import LabelDescriptions
from decoop.inputs.labels import ClassNames, Label
from decoop.inputs.names import listing
from decoop.methods import DEFAULT_METHOD
from decoop.training.method import Method

BEST_BACKBONE = "SigLIP2-B/16"  # of those that cost no more than the papers' ViT-B/16
RUN_KEYS = ("DATASET.", "OUTPUT_DIR", "RESUME", "TEST.")


@dataclass(eq=False)
class Settings:
    """`OpenWorldClassifier` explains them."""

    new_classes: Sequence[Label] = ()
    _: dataclasses.KW_ONLY
    class_names: ClassNames | None = None
    descriptions: LabelDescriptions | None = None
    trainer: str | type[Method] = DEFAULT_METHOD
    backbone: str | None = None
    adapt: bool = False
    template: str | None = None
    seed: int = 1
    options: Mapping[str, Any] | None = None
    device: str | None = None
    precision: str | None = None


def config_of(settings: Settings, *, has_embeddings: bool) -> Config:
    options = {key: plain(value) for key, value in (settings.options or {}).items()}
    if idle := [key for key in options if key.startswith(RUN_KEYS) and key != "DATASET.TEMPLATE"]:
        raise DecoopError(f"{listing(idle)} is for `decoop train`. Fitting uses every image that it is given.")
    texts = {"DEVICE": settings.device, "PRECISION": settings.precision}
    texts |= {"MODEL.BACKBONE.NAME": settings.backbone, "DATASET.TEMPLATE": settings.template}
    keys = {"DATASET.NUM_SHOTS": -1, "TRAINER.NAME": settings.trainer, "SEED": plain(settings.seed)}
    cfg = Config(keys | {key: str(text) for key, text in texts.items() if text is not None} | options)
    if "MODEL.BACKBONE.NAME" not in cfg.given:
        if has_embeddings:
            raise DecoopError(
                'Say which backbone made these embeddings, as in backbone="ViT-B/32". Several have the same size.'
            )
        if all(method.any_backbone for method in cfg.learners):
            cfg = cfg.changed({"MODEL.BACKBONE.NAME": BEST_BACKBONE})
    if settings.adapt and not cfg.uses_shots:
        raise DecoopError(f"{cfg.trainers[-1]} uses no images, so it cannot adapt the image tower to them.")
    return cfg.changed({own_key(cfg.method, "adapt"): True}) if settings.adapt else cfg
