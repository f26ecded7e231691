"""A frozen CLIP: one object that turns images and text into unit features."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import open_clip
import torch
from torch import Tensor, nn

from decoop.backbone.devices import choose_device
from decoop.backbone.loading import building, names
from decoop.backbone.loading.tokenizer import load_tokenizer
from decoop.backbone.loading.weights import find_weights
from decoop.backbone.towers import text as text_tower
from decoop.backbone.towers.image import ImageTower
from decoop.backbone.towers.layers import autocast
from decoop.backbone.towers.siglip_text import SigLipText, has_siglip_text
from decoop.backbone.towers.text import TextTower
from decoop.backbone.wording import Descriptions, as_prompt, is_read, spoken, written
from decoop.errors import DecoopError
from decoop.inputs.names import name_key

T = TypeVar("T")
NameFeatures = dict[tuple[str, str], Tensor]  # by template and name; each is [dim]


def _shared(load: Callable[["Backbone"], T]) -> "cached_property[T]":
    """A part that is loaded once, for a backbone and all that are made from it."""
    return cached_property(lambda clip: getattr(clip._parent, load.__name__) if clip._parent else load(clip))


class Backbone:
    """The tokenizer and the text tower's weights are loaded when first used, so images alone cost neither."""

    def __init__(
        self,
        name: str,
        model: Any,
        tokenizer: Any = None,
        dtype: torch.dtype = torch.float32,
        device: torch.device | None = None,
    ) -> None:
        """By default the tokenizer is the one that `name` means, and the device is the one that `model` is on."""
        self.name, self.dtype, self._tokenizer = name, dtype, tokenizer
        self._model = model.eval().requires_grad_(False)
        self.logit_scale = float(model.logit_scale.exp())
        self.preprocessing: dict[str, Any] = model.visual.preprocess_cfg
        self.descriptions: dict[str, tuple[str, ...]] = {}  # by `name_key`
        self._mean_features: dict[tuple[str, ...], Tensor] = {}  # each fold of an estimate asks for them again
        self.adaptation = ""  # a digest of the image tower's tuned values, which `fingerprint` does not cover
        self._name_features: NameFeatures | None = None
        self._parent: Backbone | None = None
        if device:
            model.visual.to(device)
            model.logit_scale = nn.Parameter(model.logit_scale.to(device), requires_grad=False)
        self.device: torch.device = model.logit_scale.device

    @cached_property
    def model(self) -> Any:
        """open_clip's model, all of it on the device."""
        return self._model.to(self.device)

    @_shared
    def tokenizer(self) -> Any:
        with _explaining_failure(f"the tokenizer of {self.name}"):
            return self._tokenizer or load_tokenizer(names.resolve(self.name))

    @_shared
    def fingerprint(self) -> str:
        return building.fingerprint(self._model)

    @_shared
    def images(self) -> ImageTower:
        return ImageTower(self._model, self.dtype)

    @_shared
    def text(self) -> TextTower:
        if self.obstacle:
            raise DecoopError(
                f"Prompts cannot be tuned on {self.name}: {self.obstacle}. SoftDePt and the zero-shot trainers work "
                "with any backbone."
            )
        return TextTower(self.model, self.tokenizer, self.dtype)

    @cached_property
    def dim(self) -> int:
        return self.encode_names("{}", ["photo"]).shape[1]

    @_shared
    def obstacle(self) -> str | None:
        return text_tower.obstacle(self.model, self.tokenizer)

    @_shared
    def _siglip_text(self) -> SigLipText | None:
        return SigLipText(self.model.text, self.dtype) if has_siglip_text(self.model) else None

    def _changed(self, **attributes: Any) -> "Backbone":
        other = copy.copy(self)
        vars(other).update(attributes, _parent=self)
        return other

    def with_image_tower(self, tower: ImageTower, adaptation: str) -> "Backbone":
        other = self._changed(_model=tower.model, images=tower, adaptation=adaptation)
        vars(other).pop("model", None)
        return other

    def remembering(self, known: NameFeatures) -> "Backbone":
        """Another backbone, whose `encode_names` looks in `known` first and adds to it."""
        return self._changed(_name_features=known)

    def with_descriptions(self, descriptions: Descriptions) -> "Backbone":
        """Another backbone, which reads these labels' descriptions wherever it is given the labels."""
        merged = self.descriptions | {name_key(key): tuple(texts) for key, texts in descriptions.items()}
        return self if merged == self.descriptions else self._changed(descriptions=merged, _name_features=None)

    def descriptions_of(self, classname: str) -> tuple[str, ...]:
        return self.descriptions.get(name_key(classname), ())

    def prompt_name(self, classname: str) -> str:
        """What stands for a class in a learned prompt, which has room for only one text."""
        texts = self.descriptions_of(classname)
        return spoken(classname if is_read(classname, texts) else texts[0].rstrip("."))

    def check_names(self, template: str, classnames: Sequence[str]) -> None:
        """Refuses a name that would not fit the text tower. Descriptions are cut to fit."""
        limit = self.tokenizer.context_length
        for name in classnames:
            text = written(template, name)
            # A token is at least a byte.
            if len(text.encode()) + 2 <= limit or not is_read(name, self.descriptions_of(name)):
                continue
            # With room to spare the text is whole, and the rest is one padding token.
            whole = self.tokenizer([text], context_length=2 * len(text.encode()) + limit)[0]
            text_tower.check_length(name, int((whole != whole[-1]).sum()), limit)

    def encode_names(self, template: str, classnames: Sequence[str]) -> Tensor:
        """Unit features [classes, dim] of each name written into `template`, or of its descriptions, or of both."""
        if (known := self._name_features) is None:
            return self._encode_names(template, classnames)
        if missing := [name for name in classnames if (template, name) not in known]:
            assert self._parent
            features = self._parent.encode_names(template, missing)
            known |= {(template, name): row for name, row in zip(missing, features, strict=True)}
        return torch.stack([known[template, name].to(self.device) for name in classnames])

    def _encode_names(self, template: str, classnames: Sequence[str]) -> Tensor:
        self.check_names(template, classnames)
        features = self._encode_texts([written(template, name) for name in classnames])
        for row, name in enumerate(classnames):
            if texts := self.descriptions_of(name):
                described = self._mean_feature(tuple(as_prompt(template, text) for text in texts))
                features[row] = nn.functional.normalize(described + is_read(name, texts) * features[row], dim=0)
        return features

    def _mean_feature(self, texts: tuple[str, ...]) -> Tensor:
        if texts not in self._mean_features:
            self._mean_features[texts] = nn.functional.normalize(self._encode_texts(texts).mean(dim=0), dim=0)
        return self._mean_features[texts]

    @torch.no_grad()
    def _encode_texts(self, texts: Sequence[str]) -> Tensor:
        """Unit features [texts, dim]. A text that is too long loses its end."""
        if self.obstacle is None:
            room = self.tokenizer.context_length - 2  # beside the start and end tokens
            return self.text(self.text.pack([self.text.tokenize(text)[:room] for text in texts], texts))[0]
        tokens = self.tokenizer(list(texts)).to(self.device)
        if self._siglip_text:
            return self._siglip_text(tokens)
        with autocast(self.device, self.dtype):
            features = torch.cat([self.model.encode_text(batch) for batch in tokens.split(64)])
        return nn.functional.normalize(features.float(), dim=-1)


def load_backbone(name: str, device: torch.device | None = None, dtype: torch.dtype = torch.float32) -> Backbone:
    return _load(names.portable(name), device or choose_device(), dtype)


@functools.lru_cache(maxsize=1)  # a sweep loads its backbone once
def _load(name: str, device: torch.device, dtype: torch.dtype) -> Backbone:
    source = names.resolve(name)
    with _explaining_failure(f"the weights of {name}"):
        file = find_weights(source)
        model, dim = building.load_model(source, file), open_clip.get_model_config(source.model)["embed_dim"]
    clip = Backbone(name, model, dtype=dtype, device=device)
    clip.dim, clip.fingerprint = dim, building.remembered_fingerprint(model, file)  # both without the text tower
    return clip


@contextlib.contextmanager
def _explaining_failure(what: str) -> Iterator[None]:
    try:
        yield
    except DecoopError:
        raise
    except Exception as error:  # open_clip passes on whatever its hub client and file readers raise
        raise DecoopError(
            f"Cannot load {what}: {str(error)[:400]}\nWithout a network, copy the model's files to this machine and "
            "name the backbone as NAME:FILE, such as ViT-B/16:open_clip_model.safetensors."
        ) from error
