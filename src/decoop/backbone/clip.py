"""CLIP as a method sees it: one object that turns images and names into unit features, frozen or tuned."""

import functools
import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from decoop.backbone.devices import choose_device
from decoop.backbone.loading import names
from decoop.backbone.pretrained import AnyText, Pretrained, load_pretrained
from decoop.backbone.towers.image import ImageTower
from decoop.backbone.towers.layers import Block, first_changed
from decoop.backbone.towers.parts import Parts
from decoop.backbone.towers.text import TextTower, check_length
from decoop.backbone.towers.tuning import Tower, Tuning
from decoop.backbone.wording import as_prompt, is_read, written
from decoop.errors import DecoopError
from decoop.inputs.classes import descriptions_of
from decoop.util.fields import checksum, describe
from decoop.util.files import digest
from decoop.util.sources import imports_digest, source_digest

NameFeatures = dict[tuple[str, str, tuple[str, ...]], Tensor]  # by template, name and descriptions; each is [dim]


@dataclass(frozen=True, eq=False)
class Backbone:
    """`tuned` and `remembering` give another one on top of this, which stays as it is and shares its weights."""

    pretrained: Pretrained
    below: "Backbone | None" = None
    tuning: Tuning | None = None
    is_trained: bool = True  # whether the tuning has stopped changing, so that its weights can be packed
    known: NameFeatures | None = None

    @property
    def name(self) -> str:
        return self.pretrained.name

    @property
    def device(self) -> torch.device:
        return self.pretrained.device

    @property
    def dtype(self) -> torch.dtype:
        return self.pretrained.dtype

    @property
    def dim(self) -> int:
        return self.pretrained.dim

    @property
    def logit_scale(self) -> float:
        return self.pretrained.logit_scale

    @property
    def preprocessing(self) -> dict[str, Any]:
        return self.pretrained.preprocessing

    @property
    def tokenizer(self) -> Any:
        return self.pretrained.tokenizer

    @property
    def fingerprint(self) -> str:
        """Of the pretrained weights."""
        return self.pretrained.fingerprint

    @property
    def model(self) -> Any:
        """A copy of open_clip's model, to be read. A method that changes it is stopped."""
        return self.pretrained.spare_model

    @property
    def frozen(self) -> "Backbone":
        return self.below.frozen if self.below else self

    @property
    def tunings(self) -> tuple[Tuning, ...]:
        below = self.below.tunings if self.below else ()
        return below if self.tuning is None else (*below, self.tuning)

    def tuned(self, tuning: Tuning, *, is_trained: bool = False) -> "Backbone":
        """It reads the tuning's tensors at each pass, so one serves for the whole of a training."""
        if not isinstance(tuning, Tuning):
            raise DecoopError(f"`clip.tuned` takes one subclass of Tuning, and {type(tuning).__name__} is none.")
        if any(tuning is own for own in self.tunings):
            return self
        return Backbone(self.pretrained, self, tuning, is_trained and self.is_trained)

    def remembering(self, known: NameFeatures) -> "Backbone":
        """Its `encode_names` looks in `known` first, and adds to it."""
        return Backbone(self.pretrained, self, None, self.is_trained, known)

    @cached_property
    def images(self) -> ImageTower:
        """The very tower of the backbone below, unless the tuning changes it."""
        below = self.below.images if self.below else self.pretrained.images
        parts = self._parts("image")
        return self.pretrained.image_tower(parts) if parts else below

    @cached_property
    def _text(self) -> AnyText:
        if self._text_parts:
            return self.pretrained.text_tower(self._text_parts)
        return self.below._text if self.below else self.pretrained.text

    @property
    def text(self) -> TextTower:
        """The tower that takes learned prompts."""
        if not isinstance(self._text, TextTower):
            raise DecoopError(
                f"Prompts cannot be tuned on {self.name}: {self.pretrained.why_no_prompts}. SoftDePt and the zero-shot "
                "trainers work with any backbone."
            )
        return self._text

    @property
    def has_tuned_images(self) -> bool:
        return self.images is not self.pretrained.images

    def image_identity(self) -> str | None:
        """Of all that the image tower computes with. None if a tuning's code cannot be read, as in a notebook."""
        if not self.has_tuned_images:
            return self.fingerprint
        code = [(source_digest(type(tuning)), imports_digest(type(tuning))) for tuning in self.tunings]
        description, tensors = describe(self.tunings, "tunings")
        values = checksum(json.dumps(description), tensors)
        return digest([self.fingerprint, code, values]) if all(source for source, _ in code) else None

    def depth(self, tower: Tower) -> int:
        return len(self._blocks(tower))

    def width(self, tower: Tower) -> int:
        return self._blocks(tower)[0].width

    def copy_weights(self, tower: Tower, blocks: Iterable[int] | None = None) -> dict[str, Tensor]:
        """All of a tower's, or those of some blocks, under open_clip's names. They are for a tuning to train."""
        weights = self.pretrained.weights(tower)
        if blocks is not None:
            wanted = {id(weight) for block in blocks for weight in self._blocks(tower)[block].weights}
            weights = {name: weight for name, weight in weights.items() if id(weight) in wanted}
        return self._copies(weights)

    def copy_norms(self, tower: Tower) -> dict[str, Tensor]:
        """The same for the weights and biases of its LayerNorm layers."""
        return self._copies(self.pretrained.weights(tower, nn.LayerNorm))

    def encode_images(self, pixels: Tensor) -> Tensor:
        """[batch, height, width, 3] bytes -> unit features [batch, dim], with a gradient for the tuning."""
        if pixels.ndim != 4:
            raise DecoopError("`encode_images` takes `batch.pixels`, which needs `minimise(..., pixels=True)`.")
        return self.images.differentiable(pixels)

    @torch.no_grad()
    def encode_names(self, template: str, classnames: Sequence[str]) -> Tensor:
        """Unit features [classes, dim] of each name written into `template`, or of its descriptions, or of both."""
        if self.below and self.known is not None:
            keys = {(template, str(name), descriptions_of(name)): name for name in classnames}
            if missing := [key for key in keys if key not in self.known]:
                features = self.below.encode_names(template, [keys[key] for key in missing])
                self.known.update(zip(missing, features, strict=True))
            rows = (self.known[template, name, descriptions_of(name)] for name in classnames)
            return torch.stack([row.to(self.device) for row in rows])
        if self.below and self._text_parts is None:
            return self.below.encode_names(template, classnames)
        return self.name_encoder(template, classnames)()

    def name_encoder(self, template: str, classnames: Sequence[str]) -> Callable[..., Tensor]:
        """A function that gives those features with a gradient for the tuning. The texts are prepared once."""
        self.check_names(template, classnames)
        by_name = self._text.encoder([written(template, name) for name in classnames])
        texts = [[as_prompt(template, text) for text in descriptions_of(name)] for name in classnames]
        if not any(texts):
            return lambda normalize=True: F.normalize(by_name(), dim=1) if normalize else by_name()
        by_description = self._text.encoder(list(itertools.chain(*texts)))
        counts, read = list(map(len, texts)), torch.tensor(list(map(is_read, classnames)), device=self.device)

        def encode(normalize: bool = True) -> Tensor:
            sums = torch.stack([own.sum(dim=0) for own in F.normalize(by_description(), dim=1).split(counts)])
            return F.normalize(F.normalize(sums, dim=1) + read[:, None] * F.normalize(by_name(), dim=1), dim=1)

        return encode

    def check_names(self, template: str, classnames: Sequence[str]) -> None:
        """Refuses a name that would not fit the text tower. Descriptions are cut to fit."""
        limit = self.tokenizer.context_length
        for name in classnames:
            text = written(template, name)
            # A token is at least a byte.
            if len(text.encode()) + 2 <= limit or not is_read(name):
                continue
            # With room to spare the text is whole, and the rest is one padding token.
            whole = self.tokenizer([text], context_length=2 * len(text.encode()) + limit)[0]
            check_length(name, int((whole != whole[-1]).sum()), limit)

    def _blocks(self, tower: Tower) -> list[Block]:
        if not (blocks := (self.pretrained.images if tower == "image" else self.pretrained.text).blocks):
            raise DecoopError(
                f"The {tower} tower of {self.name} has no blocks that a method can change. Use a transformer such as "
                "that of ViT-B/16 or SigLIP2-B/16."
            )
        return blocks

    def _copies(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        current = weights | {name: own for tuning in self.tunings for name, own in tuning.own_weights().items()}
        return {name: current[name].detach().to(self.device, copy=True) for name in weights}

    @cached_property
    def _text_parts(self) -> Parts | None:
        return self._parts("text")

    def _parts(self, tower: Tower) -> Parts | None:
        """To build that tower from, if this backbone's own tuning changes it."""
        if self.tuning is None:
            return None
        own = self.pretrained.parts(tower, [self.tuning])
        if own.hooks.are_any and self._is_hooked(own):
            self._blocks(tower)  # refuses a tower that has none
        elif not own.own:
            return None
        return self.pretrained.parts(tower, self.tunings, self.is_trained)

    def _is_hooked(self, parts: Parts) -> bool:
        """One hook serves both towers, so only calling it shows which it changes."""
        build = self.pretrained.image_tower if parts.hooks.tower == "image" else self.pretrained.text_tower
        if blocks := build(parts).blocks:
            for block in blocks if self.is_trained else ():
                parts.hooks.check_each_token_alone(block.number, block.width, block.hidden_width, self.device)
            return bool(parts.hooks.readers) or first_changed(blocks, parts) is not None
        return parts.hooks.may_answer()


def load_backbone(
    name: str, device: torch.device | None = None, dtype: torch.dtype = torch.float32, *, exact_text: bool = False
) -> Backbone:
    """With `exact_text`, and in int8, the text tower runs in float32."""
    return _load(names.portable(name), device or choose_device(), dtype, exact_text)


@functools.lru_cache(maxsize=1)  # a sweep loads its backbone once
def _load(name: str, device: torch.device, dtype: torch.dtype, exact_text: bool) -> Backbone:
    return Backbone(load_pretrained(name, device, dtype, exact_text))
