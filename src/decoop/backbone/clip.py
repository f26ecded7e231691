"""A frozen CLIP: one object that turns images and text into unit features."""

import functools
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import open_clip
import torch
import xxhash
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from decoop.backbone import names, text_tower
from decoop.backbone.devices import choose_device
from decoop.backbone.image_tower import ImageTower
from decoop.backbone.layers import autocast
from decoop.backbone.text_tower import TextTower
from decoop.backbone.tokenizer import load_tokenizer
from decoop.errors import DecoopError
from decoop.files import digest


class Backbone:
    def __init__(self, name: str, model: Any, tokenizer: Any, dtype: torch.dtype = torch.float32) -> None:
        self.name, self.tokenizer, self.dtype = name, tokenizer, dtype
        self.model = model.eval().requires_grad_(False)
        self.device: torch.device = model.logit_scale.device
        self.logit_scale = float(model.logit_scale.exp())
        self.preprocessing: dict[str, Any] = model.visual.preprocess_cfg

    @cached_property
    def fingerprint(self) -> str:
        """Of the weights and the activation, whatever name or file they came from."""
        hasher = xxhash.xxh3_64()
        for _, weight in sorted(self.model.state_dict().items()):
            hasher.update(weight.cpu().contiguous().numpy().data)
        has_quick_gelu = any(type(module).__name__ == "QuickGELU" for module in self.model.modules())
        return digest([hasher.hexdigest(), has_quick_gelu])

    @cached_property
    def images(self) -> ImageTower:
        return ImageTower(self.model, self.dtype)

    @cached_property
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

    @cached_property
    def obstacle(self) -> str | None:
        return text_tower.obstacle(self.model, self.tokenizer)

    def check_names(self, template: str, classnames: Sequence[str]) -> None:
        """Refuses a name that would not fit the text tower."""
        limit = self.tokenizer.context_length
        for name in classnames:
            text = _written(template, name)
            if len(text.encode()) + 2 <= limit:  # a token is at least a byte
                continue
            # With room to spare the text is whole, and the rest is one padding token.
            whole = self.tokenizer([text], context_length=2 * len(text.encode()) + limit)[0]
            text_tower.check_length(name, int((whole != whole[-1]).sum()), limit)

    @torch.no_grad()
    def encode_names(self, template: str, classnames: Sequence[str]) -> Tensor:
        """Unit features [classes, dim] of each name written into `template`."""
        texts = [_written(template, name) for name in classnames]
        if self.obstacle is None:
            return self.text(self.text.pack([self.text.tokenize(text) for text in texts], classnames))[0]
        self.check_names(template, classnames)
        batches = self.tokenizer(texts).to(self.device).split(64)
        with autocast(self.device, self.dtype):
            features = torch.cat([self.model.encode_text(batch) for batch in batches])
        return nn.functional.normalize(features.float(), dim=-1)


def _written(template: str, classname: str) -> str:
    return template.replace("{}", spoken(classname))


def spoken(classname: str) -> str:
    """A class name as it stands in a prompt."""
    return classname.replace("_", " ")


def best_device() -> torch.device:
    return choose_device()


class _SkipRandomInit(TorchFunctionMode):
    """Drawing random weights takes longer than loading the real ones over them."""

    SKIPPED = (Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_)

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.SKIPPED:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def load_backbone(name: str, device: torch.device | None = None, dtype: torch.dtype = torch.float32) -> Backbone:
    return _load(names.portable(name), device or choose_device(), dtype)


@functools.lru_cache(maxsize=1)  # a sweep loads its backbone once
def _load(name: str, device: torch.device, dtype: torch.dtype) -> Backbone:
    model_name, weights = names.resolve(name)
    try:
        with _SkipRandomInit():
            model = open_clip.create_model(model_name, weights, require_pretrained=True)
        tokenizer = load_tokenizer(model_name, Path(name) if Path(name).is_dir() else None)
    except Exception as error:  # open_clip passes on whatever its hub client and file readers raise
        raise DecoopError(
            f"Cannot load the weights of {name}: {str(error)[:400]}\nWithout a network, copy the weights here "
            "and name the backbone as MODEL:FILE, such as ViT-B/16:open_clip_model.safetensors."
        ) from error
    return Backbone(name, model.to(device), tokenizer, dtype)
