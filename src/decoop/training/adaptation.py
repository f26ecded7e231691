"""Adapting the image tower to the shots, by tuning its LayerNorms alone (after Farina et al., CVPR 2025).

The base names' text features are a fixed classifier, and the images move toward them. Images of new classes move
toward their own names too, as far as they share the shots' domain.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.augmentation import View
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.backbone.towers.tuning import OwnWeights
from decoop.errors import DecoopError
from decoop.training.data import History, TrainingData
from decoop.training.gradients import Batch
from decoop.training.recipe import Recipe
from decoop.training.shots import Shots

STAGE = "image tower"
WARMUP_STEPS = 2

Norms = dict[str, Tensor]  # by the weight's name within the image tower, as a model file has them


@dataclass(frozen=True)
class Adaptation:
    steps: int = 40
    batch_size: int = 16
    lr: float = 1e-3
    pull: float = 3.0  # the weight of an image's cosine distance from its own name
    crop_scale: tuple[float, float] | None = (0.36, 1.0)  # of the area, so about 60 to 100% of the side
    flip: bool = True


class _RiseAndFall(Recipe):
    def rate(self, step: int, steps_per_epoch: int) -> float:
        return self.lr * min((step + 1) / WARMUP_STEPS, 1 - step / steps_per_epoch)


def adapt(data: TrainingData, options: Adaptation = Adaptation()) -> TrainingData:
    """With a backbone whose image tower is tuned on the shots, and with their features from that tower."""
    clip, shots = with_norms(data.clip, tune_norms(data, options)), data.shots
    return replace(data, clip=clip, shots=replace(shots, features=shots.encoded(clip), frozen=shots.features))


def layer_norms(clip: Backbone) -> Norms:
    """Copies of the image tower's."""
    if not (norms := clip.copy_norms("image")):
        raise DecoopError(
            f"The image tower of {clip.name} cannot be adapted: it has no LayerNorm, which is what adapting tunes. "
            "Use a vision transformer, such as ViT-B/16."
        )
    return {name.removeprefix("visual."): value for name, value in norms.items()}


def with_norms(clip: Backbone, norms: Norms) -> Backbone:
    weights = {f"visual.{name}": value.to(clip.device) for name, value in norms.items()}
    return clip.tuned(OwnWeights(weights), is_trained=True)  # no linear layer is among them


def tune_norms(data: TrainingData, options: Adaptation = Adaptation()) -> Norms:
    """The tuned LayerNorm values, on the CPU. `data.clip` stays as it is."""
    clip, shots, named = data.clip, data.shots, data.named
    if named.sum() < 2:
        raise DecoopError(
            "Adapting the image tower needs two or more classes that have both images and a name that says something "
            f"of them, and there are {int(named.sum())}. Add images or descriptions, or fit without adapting."
        )
    if shots.images is None:
        raise DecoopError("The image tower cannot be adapted on embeddings. Give the images themselves.")
    norms = layer_norms(clip)
    tower, parameters = with_norms(clip, norms).images, list(norms.values())
    texts = clip.encode_names(data.template, data.classes.base)[named]  # [named, dim]
    usable, labels = named[shots.labels.cpu()].nonzero()[:, 0], (named.cumsum(dim=0) - 1)[shots.labels.cpu()]

    count = options.steps * options.batch_size
    order = usable[torch.randperm(len(usable), generator=data.rng(STAGE))]
    drawn = order.repeat(math.ceil(count / len(order)))[:count]
    used, places = drawn.unique(return_inverse=True)
    pixels = ImageEncoder(clip, shots.reading).pixels([shots.images[index] for index in used.tolist()])
    view = View(f"{STAGE} {data.seed}", options.crop_scale, options.flip)

    def loss_of(batch: Batch) -> Tensor:
        total = torch.zeros((), device=clip.device)
        # A few images at a time, so that memory holds the activations of those alone.
        for rows in batch.rows.split(tower.batch_size):
            views = [view(Image.fromarray(pixels[places[row]]), str(row), tower.size) for row in rows.tolist()]
            crops = torch.from_numpy(np.stack([np.asarray(image) for image in views]))
            cosines, own = tower.differentiable(crops) @ texts.T, labels[drawn[rows]].to(clip.device)
            loss = F.cross_entropy(clip.logit_scale * cosines, own, reduction="sum")
            loss = loss + options.pull * (1 - cosines.gather(1, own[:, None])).sum()
            total = total + _without_graph(loss, parameters)
        return total / len(batch.rows)

    # To the loop, the draws are the shots of a single epoch.
    history = History(parameters=data.history.parameters, has_seen_pixels=True)
    draws = replace(data, shots=Shots(torch.empty(count, 0), labels[drawn]), recipe=None, history=history)
    draws.minimise(STAGE, loss_of, parameters, _RiseAndFall(1, options.batch_size, options.lr, "adamw"))
    return {name: value.detach().cpu() for name, value in norms.items()}


def _without_graph(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """The same value and the same gradient, with the activations freed."""
    values = torch.cat([parameter.flatten() for parameter in parameters])
    gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)])
    return loss.detach() + (values - values.detach()) @ gradient
