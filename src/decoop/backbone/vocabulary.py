"""General words, as a yardstick: how well does any word at all fit an image?"""

import functools
import re
from collections.abc import Sequence

import numpy as np
import open_clip
import torch
import xxhash
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.cache import EmbeddingCache
from decoop.util.files import cache_root, digest

TEMPLATE = "a photo of a {}."
COMMON_WORDS = 8192
SIZE = 128


@functools.cache
def general_words(size: int = SIZE) -> tuple[str, ...]:
    """An even sample of the commonest words and word endings of CLIP's tokenizer, which lists them by frequency."""
    tokens = (re.fullmatch(r"([a-z]{3,})</w>", token) for token in open_clip.SimpleTokenizer().encoder)
    return tuple(token[1] for token in tokens if token)[: COMMON_WORDS : COMMON_WORDS // size]


def encode_vocabulary(clip: Backbone, size: int = SIZE) -> Tensor:
    return encode_words(clip, general_words(size))


def encode_words(clip: Backbone, given: Sequence[str]) -> Tensor:
    """Unit features [words, dim] on the CPU. They are cached, since a large text tower takes many seconds."""
    words = {xxhash.xxh3_128_digest(word.encode()): word for word in given}
    identity = digest([clip.fingerprint, str(clip.pretrained.text_dtype), TEMPLATE])
    cache = EmbeddingCache(cache_root() / "general-words" / identity)
    found = cache.get(words)
    if missing := [key for key in words if key not in found]:
        features = clip.frozen.encode_names(TEMPLATE, [words[key] for key in missing]).float().cpu().numpy()
        encoded = dict(zip(missing, features, strict=True))
        cache.put(encoded)
        found |= encoded
    return torch.from_numpy(np.stack([found[key] for key in words]))


def standing(images: Tensor, texts: Tensor, vocabulary: Tensor) -> Tensor:
    """[images, texts]: by how many standard deviations a text fits an image better than general words do.

    Unlike a cosine, this has much the same scale for every backbone and every kind of image.
    """
    usual = vocabulary.mean(dim=0)
    spread = (images @ (vocabulary - usual).T).std(dim=1, keepdim=True)
    return images @ (texts - usual).T / spread.clamp(min=1e-6)
