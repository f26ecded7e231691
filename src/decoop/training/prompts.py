"""Learned prompts: context vectors around a class name."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.towers.packing import TokenIds
from decoop.backbone.wording import in_prompt, spoken, written
from decoop.errors import DecoopError
from decoop.training.data import TrainingData
from decoop.training.method import MethodOptions

INIT_STD = 0.02


class ContextOptions(MethodOptions):
    """The options of a method that learns a context, under CoOp's names."""

    n_ctx: PositiveInt = 16  # the number of context vectors
    ctx_init: str = ""  # words to start from, which then set that number; otherwise the start is random

    def check(self, data: TrainingData) -> None:
        length = len(data.clip.text.tokenize(spoken(self.ctx_init))) or self.n_ctx
        if length != self.n_ctx and "n_ctx" in self.model_fields_set:
            raise DecoopError(
                f"N_CTX is {self.n_ctx}, but the context starts from {spoken(self.ctx_init)!r}, which is {length} "
                "tokens. For a random start, set the trainer's CTX_INIT to ''."
            )
        if len(data.classes.base) < 2:
            raise DecoopError("Prompt tuning needs images of at least two classes. SoftDePt works with one.")
        data.clip.check_names("x " * length + "{}.", data.classes.names)

    def start(self, clip: Backbone, rng: torch.Generator, count: int = 1) -> Tensor:
        """Contexts [count, length, width] to train."""
        if words := spoken(self.ctx_init).strip():
            return clip.text.embed(words).repeat(count, 1, 1)
        return (INIT_STD * torch.randn(count, self.n_ctx, clip.text.width, generator=rng)).to(clip.device)


class Prompts:
    """Every name behind every context. `template` is the text that follows the context."""

    def __init__(
        self, clip: Backbone, names: Sequence[str], length: int, position: str = "end", *, template: str = "{}."
    ) -> None:
        self.clip = clip
        self.packing = clip.text.pack([_body(clip, name, range(length), position, template) for name in names], names)

    def __call__(self, contexts: Tensor) -> Tensor:
        """[contexts, length, width] -> unit features [contexts, names, dim]."""
        return self.clip.text(self.packing, contexts)

    def weights(self, contexts: Tensor) -> Tensor:
        """[contexts, dim, names]: image features times these are logits."""
        return self.clip.logit_scale * self(contexts).mT


class PairedPrompts:
    """Each name behind one context only: `names[i]` behind context number `owners[i]`."""

    def __init__(self, clip: Backbone, names: Sequence[str], owners: Sequence[int], length: int) -> None:
        self.clip = clip
        slots = (range(owner * length, (owner + 1) * length) for owner in owners)
        bodies = [_body(clip, name, own, "end") for name, own in zip(names, slots, strict=True)]
        self.packing = clip.text.pack(bodies, names)

    def __call__(self, contexts: Tensor) -> Tensor:
        """[contexts, length, width] -> unit features [names, dim]."""
        return self.clip.text(self.packing, contexts.flatten(0, 1)[None])[0]


class ChosenPrompts:
    """Names that change from call to call, each behind a context of its own."""

    def __init__(self, clip: Backbone, names: Sequence[str], length: int) -> None:
        self.clip, self.names = clip, names
        self.padded = clip.text.pad([_body(clip, name, range(length), "end") for name in names], names, length)
        # A recorded step needs fixed shapes. A CPU would only pay for the padding.
        self.has_fixed_shapes = clip.device.type == "cuda"

    def __call__(self, contexts: Tensor, choice: Tensor) -> Tensor:
        """[batch, length, width], and the number of each one's name, [batch] -> unit features [batch, dim]."""
        if self.has_fixed_shapes:
            return self.clip.text(self.padded.choose(choice), contexts.flatten(0, 1)[None])[0]
        names = [self.names[number] for number in choice.tolist()]
        return PairedPrompts(self.clip, names, range(len(names)), contexts.shape[1])(contexts)


def _body(clip: Backbone, name: str, slots: range, position: str, template: str = "{}.") -> TokenIds:
    """The tokens between start and end. The name is tokenized with its full stop, as CoOp does."""
    context = tuple(~slot for slot in slots)
    tokens = clip.text.tokenize(written(template, in_prompt(name)))
    if position == "end":
        return context + tokens
    name_length = len(clip.text.tokenize(spoken(in_prompt(name))))
    before = len(context) // 2 if position == "middle" else 0
    return context[:before] + tokens[:name_length] + context[before:] + tokens[name_length:]
