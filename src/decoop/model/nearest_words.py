"""Reading a learned context through the words that lie nearest to its vectors."""

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.training.method import Method


def learned_contexts(method: Method) -> dict[str, Tensor]:
    """[length, width] each. They are in the fields of the shape [contexts, length, width]."""
    fields = {name: value for name, value in vars(method).items() if isinstance(value, Tensor) and value.ndim == 3}
    return {
        f"{name} {number}" if len(contexts) > 1 else name: context
        for name, contexts in fields.items()
        for number, context in enumerate(contexts, start=1)
    }


def nearest_words(clip: Backbone, context: Tensor, count: int) -> list[list[tuple[str, float]]]:
    """For each vector, the tokens and their Euclidean distances. One that does not end a word ends in a hyphen."""
    vocabulary = clip.text.model.token_embedding.weight.float().cpu()  # [tokens, width]
    distances, tokens = torch.cdist(context.float().cpu(), vocabulary).topk(min(count, len(vocabulary)), largest=False)

    def spelled(token: int) -> str:
        text = clip.tokenizer.decode([token])
        return text[:-1] if text.endswith(" ") else f"{text}-"

    rows = zip(tokens.tolist(), distances.tolist(), strict=True)
    return [list(zip(map(spelled, own), lengths, strict=True)) for own, lengths in rows]
