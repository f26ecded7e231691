"""Reading a learned context through the words that lie nearest to its vectors."""

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.training.method import Method
from decoop.training.prompts import ContextOptions


def learned_contexts(method: Method, clip: Backbone) -> dict[str, Tensor]:
    """[length, width] each. They are in the fields of the shape [contexts, length, width]."""
    while isinstance(inner := getattr(method, "tuned", None), Method):
        method = inner
    # Such a method may keep other things in that shape: images, or the weights of a tuning.
    if (method.any_backbone or method.may_tune()) and not issubclass(method.Options, ContextOptions):
        return {}
    tensors = {name: value for name, value in vars(method).items() if isinstance(value, Tensor)}
    fields = {name: value for name, value in tensors.items() if value.ndim == 3 and value.shape[2] == clip.text.width}
    return {
        f"{name} {number}" if len(contexts) > 1 else name: context
        for name, contexts in fields.items()
        for number, context in enumerate(contexts, start=1)
    }


def nearest_words(clip: Backbone, context: Tensor, count: int) -> list[list[tuple[str, float]]]:
    """For each vector, the tokens and their Euclidean distances. One that does not end a word ends in a hyphen."""
    vocabulary = clip.text.word_vectors()  # [tokens, width]
    distances, tokens = torch.cdist(context.float().cpu(), vocabulary).topk(min(count, len(vocabulary)), largest=False)

    def spelled(token: int) -> str:
        text = clip.tokenizer.decode([token])
        return text[:-1] if text.endswith(" ") else f"{text}-"

    rows = zip(tokens.tolist(), distances.tolist(), strict=True)
    return [list(zip(map(spelled, own), lengths, strict=True)) for own, lengths in rows]
