"""A backbone whose image tower has other LayerNorm weights and biases, and shares all else with the original."""

import copy
import itertools

import safetensors.torch
import xxhash
from torch import Tensor, nn

from decoop.backbone.clip import Backbone
from decoop.errors import DecoopError

Norms = dict[str, Tensor]  # by the parameter's name within the image tower


def layer_norms(clip: Backbone) -> Norms:
    """The image tower's own LayerNorm parameters, not copies of them."""
    norms: Norms = {
        name: parameter
        for prefix, module in clip.images.model.visual.named_modules()
        if isinstance(module, nn.LayerNorm)
        for name, parameter in module.named_parameters(prefix)
    }
    if not norms:
        raise DecoopError(
            f"The image tower of {clip.name} cannot be adapted: it has no LayerNorm, which is what adapting tunes. "
            "Use a vision transformer, such as ViT-B/16."
        )
    return norms


def with_norms(clip: Backbone, norms: Norms) -> Backbone:
    """Holds copies of `norms`, and leaves `clip` as it is. Its embeddings are cached apart."""
    own, model = layer_norms(clip), clip.images.model
    if {name: value.shape for name, value in norms.items()} != {name: value.shape for name, value in own.items()}:
        raise DecoopError(f"The tuned LayerNorm values do not fit the image tower of {clip.name}.")
    values = {name: value.detach().cpu() for name, value in norms.items()}
    # A deep copy takes from its memo whatever it finds there: the frozen tensors themselves, and the new values.
    memo = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    for name, value in values.items():
        memo[id(own[name])] = nn.Parameter(value.to(own[name], copy=True), requires_grad=False)
    adaptation = xxhash.xxh3_128_hexdigest(safetensors.torch.save(values))
    return clip.with_image_tower(copy.deepcopy(clip.images, memo), adaptation)
