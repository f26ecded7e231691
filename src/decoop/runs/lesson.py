"""What a trainer fits from, and the config's meaning in the methods' terms."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from yacs.config import CfgNode

from decoop.backbone.augmentation import View
from decoop.backbone.clip import Backbone, best_device, load_backbone
from decoop.backbone.encoding import ImageEncoder
from decoop.console import log
from decoop.errors import DecoopError
from decoop.inputs.images import ImageSource
from decoop.methods.base import Classes
from decoop.methods.prompts import ContextStart
from decoop.methods.recipe import Recipe
from decoop.runs import keys
from decoop.runs.config import Config

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "amp": torch.float16, "bf16": torch.bfloat16}
PREPROCESSING = {
    "INPUT.SIZE": "size",
    "INPUT.INTERPOLATION": "interpolation",
    "INPUT.PIXEL_MEAN": "mean",
    "INPUT.PIXEL_STD": "std",
}


@dataclass(frozen=True)
class Lesson:
    cfg: Config
    clip: Backbone
    classes: Classes
    template: str

    def recipe(self) -> Recipe:
        optim, loader = self.cfg.OPTIM, self.cfg.DATALOADER.TRAIN_X
        is_linear = optim.WARMUP_TYPE == "linear"
        return Recipe(
            epochs=optim.MAX_EPOCH,
            batch_size=loader.BATCH_SIZE,
            lr=optim.LR,
            optimizer=optim.NAME,
            momentum=optim.MOMENTUM,
            nesterov=optim.SGD_NESTEROV,
            weight_decay=optim.WEIGHT_DECAY,
            betas=(optim.ADAM_BETA1, optim.ADAM_BETA2),
            schedule=optim.LR_SCHEDULER,
            milestones=tuple(optim.STEPSIZE),
            gamma=optim.GAMMA,
            warmup_epochs=max(0, optim.WARMUP_EPOCH),
            warmup_is_linear=is_linear,
            warmup_lr=optim.WARMUP_MIN_LR if is_linear else optim.WARMUP_CONS_LR,
            drop_last=loader.DROP_LAST,
        )

    def context_start(self, section: str) -> ContextStart:
        """From TRAINER.`section`. It refuses a backbone or classes on which no prompt can be tuned."""
        own: CfgNode = self.cfg.TRAINER[section]
        words = own.get("CTX_INIT", "").replace("_", " ")
        length = len(self.clip.text.tokenize(words)) or own.N_CTX
        if length != self.cfg.request.typed.get(f"TRAINER.{section}.N_CTX", length):
            raise DecoopError(
                f"TRAINER.{section}.N_CTX is {own.N_CTX}, but the context starts from {words!r}, which is "
                f"{length} tokens. For a random start, add TRAINER.{section}.CTX_INIT ''."
            )
        if len(self.classes.base) < 2:
            raise DecoopError("Prompt tuning needs images of at least two classes. SoftDePt works with one.")
        return ContextStart(length, words.strip())

    def augmentation(self, images: Sequence[ImageSource] | None, as_displayed: bool) -> Callable[[int], Tensor] | None:
        """Each epoch's features of `images`, if the config asks for random views."""
        options, seed = self.cfg.INPUT, self.cfg.SEED
        crop, flip = ("random_resized_crop" in options.TRANSFORMS), ("random_flip" in options.TRANSFORMS)
        if not (crop or flip) or "INPUT.TRANSFORMS" not in self.cfg.settings():
            return None
        if images is None:
            raise DecoopError("Embeddings cannot be cropped or flipped. Add INPUT.TRANSFORMS \"['normalize']\".")

        def encode(number: int) -> Tensor:
            view = View(f"{seed} {number}", tuple(options.RRCROP_SCALE) if crop else None, flip)
            encoder = ImageEncoder(self.clip, as_displayed, view)
            return encoder(images, cached=options.CACHED_VIEWS > 0).to(self.clip.device)

        if not options.CACHED_VIEWS:
            return encode
        remembered = functools.cache(encode)
        return lambda epoch: remembered(epoch % options.CACHED_VIEWS)


def open_backbone(cfg: Config, name: str) -> Backbone:
    device = best_device() if cfg.USE_CUDA else torch.device("cpu")
    flat, own = cfg.flat(), [key for trainer in cfg.trainers for key in keys.recipe(trainer)]
    precision = next((flat[key] for key in own if key.endswith(".PREC")), "fp32")
    if device.type == "cpu" and precision != "fp32":
        log.info(f"PREC {precision} applies on a GPU. This CPU runs float32.")
        precision = "fp32"
    clip = load_backbone(name, device, PRECISIONS[precision])
    for key, field in PREPROCESSING.items():
        actual = clip.preprocessing[field]
        if key in cfg.request.said and not _same(flat[key], actual):
            raise DecoopError(f"{key} is {flat[key]}, but {name} was trained with {actual}. Leave the key out.")
    return clip


def _same(given: object, actual: object) -> bool:
    try:
        return bool(np.allclose(np.array(given), np.array(actual), atol=1e-4))
    except (TypeError, ValueError):  # text, or a list of another length
        return given == actual
