"""A pretrained model in memory, which every run and classifier of a process shares, and loading it by name."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import open_clip
import torch
from torch import Tensor, nn

from decoop.backbone.loading import building, names
from decoop.backbone.loading.tokenizer import load_tokenizer
from decoop.backbone.loading.weights import find_weights
from decoop.backbone.towers.image import ImageTower
from decoop.backbone.towers.linear import FrozenLinear, unquantised
from decoop.backbone.towers.other_text import OpenClipText, SigLipText, has_siglip_text
from decoop.backbone.towers.parts import Parts
from decoop.backbone.towers.text import TextTower, why_not_packable
from decoop.backbone.towers.tuning import Hooks, Tower, Tuning
from decoop.errors import DecoopError
from decoop.inputs.names import listing

AnyText = TextTower | SigLipText | OpenClipText


class Pretrained:
    """The tokenizer and the text tower's weights are loaded when first used, so images alone cost neither."""

    def __init__(
        self,
        name: str,
        model: Any,
        tokenizer: Any = None,
        dtype: torch.dtype = torch.float32,
        device: torch.device | None = None,
        exact_text: bool = False,
    ) -> None:
        """By default the tokenizer is the one that `name` means, and the device is the one that `model` is on."""
        self.name, self.dtype, self._tokenizer = name, dtype, tokenizer
        self.text_dtype = torch.float32 if exact_text else unquantised(dtype)
        self._model = model.eval().requires_grad_(False)
        self._linears: dict[int, FrozenLinear] = {}
        self.logit_scale = float(model.logit_scale.exp())
        self.preprocessing: dict[str, Any] = model.visual.preprocess_cfg
        if device:
            model.visual.to(device)
            model.logit_scale = nn.Parameter(model.logit_scale.to(device), requires_grad=False)
        self.device: torch.device = model.logit_scale.device

    @cached_property
    def tokenizer(self) -> Any:
        with _explaining_failure(f"the tokenizer of {self.name}"):
            return self._tokenizer or load_tokenizer(names.resolve(self.name))

    @cached_property
    def fingerprint(self) -> str:
        return building.fingerprint(self._model)

    @cached_property
    def dim(self) -> int:
        return self.text.encoder(["photo"])().shape[1]

    @cached_property
    def why_no_prompts(self) -> str | None:
        return why_not_packable(self._model, self.tokenizer)

    @cached_property
    def images(self) -> ImageTower:
        return self.image_tower(self.parts("image"))

    @cached_property
    def text(self) -> AnyText:
        return self.text_tower(self.parts("text"))

    def image_tower(self, parts: Parts) -> ImageTower:
        return ImageTower(self._model.visual, parts)

    def text_tower(self, parts: Parts) -> AnyText:
        kind = SigLipText if has_siglip_text(self._model) else OpenClipText
        return (kind if self.why_no_prompts else TextTower)(self._model.to(self.device), self.tokenizer, parts)

    def parts(self, tower: Tower, tunings: Sequence[Tuning] = (), is_trained: bool = False) -> Parts:
        given = {name: value for tuning in tunings for name, value in tuning.own_weights().items()}
        again = {name: value for tuning in tunings for name, value in tuning.own_weights().items()}
        if computed := [name for name in given if given[name] is not again[name]]:
            raise DecoopError(
                f"`own_weights` computes {listing(computed)} anew, but a tower reads it only once. Return the stored "
                "tensors themselves. To add something to a linear layer, use `linear_term`."
            )
        known = self.weights("image") | self.weights("text") if given else {}
        if misfits := [name for name, value in given.items() if name not in known or value.shape != known[name].shape]:
            raise DecoopError(f"These weights do not fit {self.name}: {listing(misfits)}.")
        own = {id(known[name]): value for name, value in given.items() if _tower_of(name) == tower}
        precision = self.dtype if tower == "image" else self.text_dtype
        return Parts(precision, Hooks(tower, tunings), own, is_trained, self._linears)

    def weights(self, tower: Tower, kind: type[nn.Module] = nn.Module) -> dict[str, Tensor]:
        """Those in modules of that kind, under open_clip's names. They are not copies."""
        return {
            name: weight
            for prefix, module in self._model.named_modules()
            if isinstance(module, kind)
            for name, weight in module.named_parameters(prefix, recurse=False)
            if _tower_of(name) == tower
        }

    @cached_property
    def spare_model(self) -> Any:
        """A copy for a method to look at, so that no mistake of its own reaches the towers or the cache."""
        return copy.deepcopy(self._model).to(self.device)

    def refuse_edits(self) -> None:
        """An edit of the copy would have no effect on test images, which its author does not expect."""
        if (spare := vars(self).get("spare_model")) and (edit := _edit_in(spare, self._model)):
            del self.spare_model
            raise DecoopError(
                f"The method has changed `clip.model` ({edit}), which is only there to be read: test images do not go "
                "through it. To train weights or add to a layer, make the method a `Tuning` and use "
                "`clip.tuned(model)`, as docs/guide/towers.md shows."
            )


def _tower_of(name: str) -> str:
    return "image" if name.startswith("visual.") else "" if name.startswith("logit_") else "text"


def _edit_in(spare: nn.Module, original: nn.Module) -> str | None:
    kinds, weights = {name: type(module) for name, module in original.named_modules()}, original.state_dict()
    for name, module in spare.named_modules():
        has_hooks = any(hooks for key, hooks in vars(module).items() if key.endswith("_hooks"))
        if kinds.pop(name, None) is not type(module) or has_hooks or "forward" in vars(module):
            return f"{name or 'the model'} has a hook or was replaced"
    for name, value in spare.state_dict(keep_vars=True).items():
        if value.requires_grad or name not in weights or not value.to(weights[name].device).equal(weights[name]):
            return f"{name} is trained or edited"
    return next((f"{name} was removed" for name in kinds), None)


def load_pretrained(name: str, device: torch.device, dtype: torch.dtype, exact_text: bool = False) -> Pretrained:
    source = names.resolve(name)
    with _explaining_failure(f"the weights of {name}"):
        file = find_weights(source)
        model, dim = building.load_model(source, file), open_clip.get_model_config(source.model)["embed_dim"]
    loaded = Pretrained(name, model, dtype=dtype, device=device, exact_text=exact_text)
    loaded.dim, loaded.fingerprint = dim, building.remembered_fingerprint(model, file)  # both without the text tower
    return loaded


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
