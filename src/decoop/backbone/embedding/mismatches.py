"""Embeddings that are plainly not a backbone's own, and names that are plainly not those of their images."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.errors import DecoopError
from decoop.inputs.names import listing
from decoop.inputs.reading import Reading

LEAST_DIM = 256  # in fewer dimensions, unrelated vectors reach these thresholds by chance
# Mean cosines between real images with OpenAI's ViT-B models are 0.66 to 0.82. Each image is at 0.30 or more from its
# own backbone's `_blank_image`, and at 0.09 or less from that of the other backbone and from its `_any_caption`.
LEAST_COMMON, LEAST_RELATED = 0.4, 0.15
STRAY = 0.1  # how far below that a single real embedding may lie. The mean of many strays less
CLASSES_JUDGED = 256
CLEAR_MARGIN = 4.0  # in logits
LEAST_MISNAMED = 3


def check_embeddings(clip: Backbone, features: Tensor) -> None:
    """A backbone's embeddings [images, dim] lie in a narrow cone, and each backbone has its own."""
    if features.shape[1] != clip.dim:
        raise DecoopError(  # in scikit-learn's words
            f"X has {features.shape[1]} features, but CLIP is expecting {clip.dim} features as input, which is the "
            f"size of an embedding of {clip.name}."
        )
    mean, least = features.mean(dim=0), LEAST_RELATED - STRAY / len(features) ** 0.5
    if _form_a_cone(features) and all(probe(clip.frozen) @ mean < least for probe in (_any_caption, _blank_image)):
        raise DecoopError(
            f"These embeddings are not those of {clip.name}: they point away from all that it gives. Name the "
            "backbone that made them, and give them as it made them, without centring or other changes."
        )


def check_names_fit(clip: Backbone, template: str, names: Sequence[str], features: Tensor, labels: Tensor) -> None:
    """Refuses classes that have each other's names. Names that tell the backbone nothing, such as codes, pass."""
    if len(names) < LEAST_MISNAMED or not _form_a_cone(features):
        return
    means = features.new_zeros(len(names), clip.dim).index_add_(0, labels, features)[:CLASSES_JUDGED]
    logits = clip.logit_scale * functional.normalize(means) @ clip.encode_names(template, names[: len(means)]).cpu().T
    # Some images suit every name and some names every image, which says nothing about which go together.
    affinity = logits - logits.mean(dim=0) - logits.mean(dim=1, keepdim=True) + logits.mean()
    best, own = logits.argmax(dim=1), torch.arange(len(means))
    margin = torch.minimum(logits[own, best] - logits.diagonal(), affinity[own, best] - affinity.diagonal())
    misnamed = own[(affinity.argmax(dim=0)[best] == own) & (margin > CLEAR_MARGIN)].tolist()
    if len(misnamed) >= max(LEAST_MISNAMED, len(means) / 3, 2 * int((best == own).sum())):
        examples = [f"{names[label]!r} looks like {names[int(best[label])]!r}" for label in misnamed]
        raise DecoopError(
            "The names do not go with their images. Are the labels in another order than the images, or numbered "
            f"otherwise? {listing(examples)}."
        )


def _form_a_cone(features: Tensor) -> bool:
    """As the embeddings of real images do. Of others, nothing can be said."""
    (count, dim), mean = features.shape, features.mean(dim=0)
    return dim >= LEAST_DIM and (count == 1 or (count * float(mean @ mean) - 1) / (count - 1) > LEAST_COMMON)


@functools.lru_cache(maxsize=1)
def _any_caption(clip: Backbone) -> Tensor:
    """[dim]. It settles most cases, without the image tower."""
    return clip.encode_names("{}", ["a photo."])[0].cpu()


@functools.lru_cache(maxsize=1)
def _blank_image(clip: Backbone) -> Tensor:
    """[dim]. It is needed for backbones such as SigLIP, whose texts lie far from their images."""
    noise = [Image.fromarray(np.random.RandomState(0).randint(256, size=(n, n, 3), dtype=np.uint8)) for n in (2, 16)]
    return ImageEncoder(clip, Reading())(noise, cached=False).mean(dim=0)
