"""The training images, and the batches that a stage draws from them."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.augmentation import AnyView, View
from decoop.backbone.embedding.decoding import Request
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.errors import DecoopError
from decoop.inputs.images import ImageSource
from decoop.inputs.reading import Reading
from decoop.training.gradients import Batch
from decoop.training.recipe import Recipe


@dataclass(frozen=True)
class Shots:
    """Labelled images, all of base classes."""

    features: Tensor  # [shots, dim], unit length
    labels: Tensor  # [shots]
    images: Sequence[ImageSource] | None = None  # None if they came as embeddings
    reading: Reading = field(default_factory=Reading)
    frozen: Tensor | None = None  # the features from before the image tower was tuned on these images, if it was

    @property
    def for_validation(self) -> Tensor:
        """Features that a method can hold out to judge itself. A tuned tower's would flatter it."""
        return self.features if self.frozen is None else self.frozen

    def __getitem__(self, rows: Sequence[int]) -> "Shots":
        images, frozen = self.images and [self.images[row] for row in rows], self.frozen
        return Shots(
            self.features[rows], self.labels[rows], images, self.reading, frozen if frozen is None else frozen[rows]
        )

    def encoded(self, clip: Backbone, view: AnyView = None, *, cached: bool = True) -> Tensor:
        """Their features through that backbone's image tower, on its device."""
        if self.images is None:
            raise DecoopError("This method needs the images themselves, and it was given embeddings.")
        return ImageEncoder(clip, self.reading, (view,))(self.images, cached=cached).to(clip.device)


@dataclass(frozen=True)
class Batches:
    """An epoch's order and crops depend on its number alone, so a stage can start at any step."""

    clip: Backbone
    shots: Shots
    recipe: Recipe
    order_in: Callable[[int], Tensor]  # of an epoch: the shots' rows, on the CPU
    view_in: Callable[[int], View | None]
    with_pixels: bool

    @property
    def per_epoch(self) -> int:
        return self.recipe.steps_per_epoch(len(self.shots.labels))

    def starting_at(self, first: int) -> Generator[Batch, None, None]:
        shots, device = self.shots, self.shots.labels.device
        # Cached views come back in later epochs, and a fresh one never does.
        features_in = functools.lru_cache(self.recipe.cached_views or 1)(self._features)
        with contextlib.closing(self._pixels(first)) as pixels:
            for epoch, rows in self._rows(first, device):
                features = features_in(None if self.with_pixels else self.view_in(epoch))
                batch = Batch(features[rows], shots.labels[rows], rows)
                if self.with_pixels:
                    images = np.stack([image.copy() for image in itertools.islice(pixels, len(rows))])
                    batch = batch._replace(pixels=sent(torch.from_numpy(images), device))
                yield batch

    def _rows(self, first: int, device: torch.device) -> Iterator[tuple[int, Tensor]]:
        start, skipped = divmod(first, self.per_epoch)
        for epoch in range(start, self.recipe.epochs):
            batches = sent(self.order_in(epoch), device).split(self.recipe.batch_size)
            yield from ((epoch, rows) for rows in batches[skipped if epoch == start else 0 : self.per_epoch])

    def _features(self, view: View | None) -> Tensor:
        if view and self.shots.images is None:
            raise DecoopError("Embeddings cannot be cropped or flipped. Add INPUT.TRANSFORMS \"['normalize']\".")
        return self.shots.encoded(self.clip, view, cached=self.recipe.cached_views > 0) if view else self.shots.features

    def _pixels(self, first: int) -> Generator[np.ndarray, None, None]:
        if (images := self.shots.images) is None:
            raise DecoopError("This method trains through the image tower, so it needs images and not embeddings.")
        steps = ((self.view_in(epoch), rows.tolist()) for epoch, rows in self._rows(first, torch.device("cpu")))
        requests = (Request(images[row], (view,)) for view, rows in steps for row in rows)
        yield from ImageEncoder(self.clip.frozen, self.shots.reading).pixels_of(requests)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Does not wait for the steps that a CUDA device has yet to run."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
