"""A backbone's tokenizer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.pretrained import download_pretrained_from_hf
from open_clip.tokenizer import get_clean_fn
from torch import Tensor

from decoop.backbone.loading.names import Source
from decoop.backbone.loading.weights import cached_hub_file, find_weights
from decoop.util.extras import require

TOKENIZER_FILE = "tokenizer.json"


class SigLip2Tokenizer:
    """Gives the ids of open_clip's, which needs transformers: a large package that takes seconds to import."""

    def __init__(self, file: Path, context_length: int, clean: str) -> None:
        from tokenizers import Tokenizer

        tokenizer: Any = Tokenizer.from_file(str(file))
        # Version 1 compiles first. Both occur, since transformers holds environments to an earlier one.
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self.context_length, self.clean = context_length, get_clean_fn(clean)

    def __call__(self, texts: Sequence[str], context_length: int | None = None) -> Tensor:
        """Token ids [texts, context_length]."""
        length = context_length or self.context_length
        tokens = torch.zeros(len(texts), length, dtype=torch.long)  # 0 is the padding
        for row, text in zip(tokens, texts, strict=True):
            *words, end = self.tokenizer.encode(self.clean(text)).ids
            kept = [*words[: length - 1], end]
            row[: len(kept)] = torch.tensor(kept)
        return tokens


def load_tokenizer(source: Source) -> Any:
    text = open_clip.get_model_config(source.model).get("text_cfg", {})
    repository = text.get("hf_tokenizer_name", "")
    if "SigLIP2" not in repository:
        if repository:
            require("transformers", "transformers", "This backbone's tokenizer")
        return open_clip.get_tokenizer(source.model)
    if not (file := find_weights(source).with_name(TOKENIZER_FILE)).is_file():
        file = cached_hub_file(repository, TOKENIZER_FILE) or Path(download_pretrained_from_hf(repository, file.name))
    return SigLip2Tokenizer(file, text["context_length"], text["tokenizer_kwargs"]["clean"])
