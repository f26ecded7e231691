"""The ways in which a method can change the towers. docs/guide/towers.md teaches them.

All of them treat each token alone, so the text tower's prefix trees survive them.
"""

import dataclasses
import difflib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast, dataclass_transform, get_args

import torch
from torch import Tensor

from decoop.errors import DecoopError

Tower = Literal["image", "text"]
# A block's linear layers: into attention and out of it, then the MLP's two.
Layer = Literal["qkv", "merge", "expand", "contract"]
DEEPEST = 64  # blocks, of any tower


class Tokens(NamedTuple):
    """In the image tower, a tuning's first tokens are added to the patches, and its later ones overwrite those.

    In the text tower they overwrite the tokens that follow the start token, unless the first ones say `insert`.
    """

    values: Tensor  # [count, width]; in the text tower, [names, count, width] gives each name its own
    keep: float = 0.0  # the share of the overwritten states that is added to `values`
    insert: bool = False  # the words then keep their positions, and later tokens overwrite the inserted ones


class Top(NamedTuple):
    """What the image tower ends with."""

    feature: Tensor  # [batch, dim], not yet of unit length
    tokens: Tensor  # [batch, count, width]: the added tokens, after the last LayerNorm
    token_feature: Tensor  # [batch, dim]: those tokens, pooled and projected as the tower's own are


def refuse_misspellings(subclass: type, hooks: Sequence[str]) -> None:
    """A hook under another name would never be called, and nothing would show it."""
    for name in vars(subclass).keys() - set(hooks):
        for hook in difflib.get_close_matches(name, set(hooks) - vars(subclass).keys(), n=1, cutoff=0.9):
            raise DecoopError(f"{subclass.__name__}.{name} is never called. Did you mean {hook}?")


@dataclass_transform()
class Tuning:
    """Override what you change: None leaves things as they are. Blocks count from 0. A subclass is a dataclass."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        refuse_misspellings(cls, [name for name in vars(Tuning) if not name.startswith("_")])
        if "__dataclass_fields__" not in vars(cls):  # a `Method` has them by now
            dataclasses.dataclass(cast(Any, cls))

    def tokens_before(self, tower: Tower, block: int) -> Tokens | None:
        return None

    def branch_beside(self, tower: Tower, block: int, x: Tensor, normed: Tensor) -> Tensor | None:
        """What is added to the block's output. `x` [..., width] is its input, and `normed` is that after its norm."""
        return None

    def linear_term(self, tower: Tower, block: int, layer: Layer, x: Tensor) -> Tensor | None:
        """What is added to the layer's output. `x` [..., inputs] is its input."""
        return None

    def own_weights(self) -> dict[str, Tensor]:
        """Tensors that stand in for the backbone's of these names, as `Backbone.copy_weights` gives them.

        They must be the stored tensors themselves, and not the result of a computation.
        """
        return {}

    def image_features(self, top: Top) -> Tensor:
        """[batch, dim], or [batch, vectors, dim] to keep several vectors of each image."""
        return top.feature


class OwnWeights(Tuning):
    """A tuning that is nothing but its own copy of some weights."""

    weights: dict[str, Tensor]

    def own_weights(self) -> dict[str, Tensor]:
        return self.weights


class Hooks:
    """What some tunings do to one tower, taken together."""

    def __init__(self, tower: Tower, tunings: Sequence[Tuning] = ()) -> None:
        def overriding(hook: str) -> list[Any]:
            return [getattr(own, hook) for own in tunings if getattr(type(own), hook) is not getattr(Tuning, hook)]

        self.tower, self.tunings = tower, tunings
        self.for_tokens, self.branches = overriding("tokens_before"), overriding("branch_beside")
        self.terms, self.readers = overriding("linear_term"), overriding("image_features") if tower == "image" else []
        self.are_any = bool(self.for_tokens or self.branches or self.terms or self.readers)

    def tokens(self, depth: int) -> dict[int, Tokens]:
        """By block, in order."""
        found = [(block, hook(self.tower, block)) for block in range(depth) for hook in self.for_tokens]
        found = [(block, tokens) for block, tokens in found if tokens is not None]
        if not all(isinstance(tokens, Tokens) for _, tokens in found):
            raise DecoopError("`tokens_before` must return None or Tokens(values).")
        if len({tokens.values.shape[-2] for _, tokens in found}) > 1 or len(dict(found)) < len(found):
            raise DecoopError(f"Each block of the {self.tower} tower takes one set of tokens, all of one length.")
        return dict(found)

    def branch(self, block: int, x: Tensor, normed: Tensor) -> Tensor | None:
        return _total([hook(self.tower, block, x, normed) for hook in self.branches])

    def term(self, block: int, layer: Layer, x: Tensor) -> Tensor | None:
        return _total([hook(self.tower, block, layer, x) for hook in self.terms])

    @torch.no_grad()
    def check_each_token_alone(self, block: int, width: int, hidden_width: int, device: torch.device) -> None:
        """Otherwise an answer would depend on the other images or names in a pass, or on chance."""

        def answers(count: int) -> list[Tensor]:
            x, hidden = (torch.arange(count * n, device=device).view(1, count, n).sin() for n in (width, hidden_width))
            terms = [self.term(block, layer, hidden if layer == "contract" else x) for layer in get_args(Layer)]
            present = (term for term in (*terms, self.branch(block, x, x)) if term is not None)
            return [term.reshape(-1, term.shape[-1] if term.ndim else 1)[0] for term in present]

        for alone, together in zip(answers(1), answers(3), strict=True):
            if (alone - together).norm() > 1e-2 * alone.norm():
                raise DecoopError(
                    f"At block {block} of the {self.tower} tower, a hook's answer for one token depends on other "
                    "tokens or on chance. Treat each token alone, and give dropout `training=torch.is_grad_enabled()`."
                )

    def may_answer(self) -> bool:
        """For a tower of unknown sizes. A hook that trips over the made-up token was about to answer."""
        x, layers = torch.zeros(1, 1), get_args(Layer)
        try:
            terms = [self.term(block, layer, x) for block in range(DEEPEST) for layer in layers]
            terms += [self.branch(block, x, x) for block in range(DEEPEST)]
            return bool(self.readers or self.tokens(DEEPEST)) or any(term is not None for term in terms)
        except (RuntimeError, LookupError):
            return True


def _total(terms: list[Tensor | None]) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None
