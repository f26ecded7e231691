"""What a method is fitted from, and the one training loop.

Every random draw is seeded by where it happens, not by what came before. So the parameters and the
optimiser's state are all that a resumed run needs to end exactly as an unbroken one.
"""

import functools
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.augmentation import View
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.inputs.images import ImageSource
from decoop.training.gradients import Batch, Draw, Loss, Replayed, computed
from decoop.training.optimizers import Optimizer
from decoop.training.recipe import Recipe
from decoop.util.console import progress

PLAIN_TEMPLATE = "a photo of a {}."

State = dict[str, Tensor]


class Monitor:
    """What a caller can do while a stage trains. This one only shows a progress bar."""

    def restore(self, stage: str) -> State | None:
        return None

    def steps(self, stage: str, steps: range, snapshot: Callable[[int], State]) -> Iterable[int]:
        """Yields each of `steps`. Between two, `snapshot(steps done)` gives a state for `restore`."""
        return progress(f"Training the {stage}", steps, initial=steps.start, total=steps.stop)

    def epoch_ended(self, stage: str, epoch: int, epochs: int, loss: Tensor) -> None:
        """`loss` is the epoch's mean, still on the device: reading it waits for a GPU."""


@dataclass(frozen=True)
class Shots:
    """The training images, all of base classes."""

    features: Tensor  # [shots, dim], unit length
    labels: Tensor  # [shots]
    images: Sequence[ImageSource] | None = None  # None if they came as embeddings
    as_displayed: bool = True  # see `read_image`
    frozen: Tensor | None = None  # the features from before the image tower was adapted to these images, if it was

    @property
    def for_validation(self) -> Tensor:
        """Features that a method can hold out to judge itself. An adapted tower's would flatter it."""
        return self.features if self.frozen is None else self.frozen


@dataclass(frozen=True)
class TrainingData:
    clip: Backbone
    classes: Classes
    shots: Shots = field(default_factory=lambda: Shots(torch.empty(0, 0), torch.empty(0, dtype=torch.long)))
    seed: int = 1
    template: str = PLAIN_TEMPLATE  # the dataset's text around a class name
    recipe: Recipe | None = None  # the method's own, with the user's changes
    monitor: Monitor = field(default_factory=Monitor)
    unnamed: tuple[str, ...] = ()  # the base classes whose names say nothing of their images

    @property
    def named(self) -> Tensor:
        """A mask [base] on the CPU, of the classes whose names can be relied on."""
        unnamed = set(self.unnamed)
        return torch.tensor([name not in unnamed for name in self.classes.base], dtype=torch.bool)

    def rng(self, *place: object) -> torch.Generator:
        """Random numbers that depend on nothing but the seed and `place`. They are on the CPU for every device."""
        return torch.Generator().manual_seed(random.Random(repr((self.seed, *place))).getrandbits(63))

    def views(self, count: int, crop_scale: tuple[float, float]) -> Tensor:
        """[count, shots, dim], of random crops and flips. A count of 0 gives one view: the shots as they are."""
        if not count:
            return self.shots.features[None]
        if self.shots.images is None:
            raise DecoopError("Embeddings cannot be cropped or flipped. Set the trainer's VIEWS to 0.")
        return torch.stack([self._encode(number, crop_scale, flip=True, cached=True) for number in range(count)])

    def minimise(
        self,
        stage: str,
        loss_of: Loss,
        parameters: Sequence[Tensor],
        recipe: Recipe | None = None,
        *,
        draw: Draw | None = None,
        replayable: bool = False,
    ) -> None:
        """Changes `parameters` in place, by `self.recipe` unless another is given. Each stage needs its own name.

        What `draw` returns reaches the loss as `batch.draws`. A `replayable` loss keeps the rules of `Replayed`.
        """
        if not (recipe := recipe or self.recipe):
            raise DecoopError("A method that takes gradient steps needs a `recipe`.")
        optimizer = Optimizer([parameter.requires_grad_() for parameter in parameters], recipe)
        labels, per_epoch = self.shots.labels, recipe.steps_per_epoch(len(self.shots.labels))
        differentiate = computed(loss_of, parameters)
        if replayable and labels.is_cuda:
            differentiate = Replayed(differentiate)
        if saved := self.monitor.restore(stage):
            for name, tensor in optimizer.tensors.items():
                tensor.copy_(saved[name])
        steps = range(int(saved["steps"]) if saved else 0, recipe.epochs * per_epoch)
        for step in self.monitor.steps(stage, steps, lambda done: {"steps": torch.tensor(done), **optimizer.tensors}):
            epoch, index = divmod(step, per_epoch)
            if index == 0 or step == steps.start:
                features, losses = self._features_in(epoch), []
                order = torch.randperm(len(labels), generator=self.rng(stage, "epoch", epoch))
                batches = _sent(order, labels.device).split(recipe.batch_size)
            rows = batches[index]
            drawn = draw(self.rng(stage, step), len(rows)) if draw else ()
            draws = tuple(_sent(tensor, labels.device) for tensor in drawn)
            loss, gradients = differentiate(Batch(features[rows], labels[rows], rows, draws))
            optimizer.step(gradients, recipe.rate(step, per_epoch))
            losses.append(loss)
            if index == per_epoch - 1:
                self.monitor.epoch_ended(stage, epoch + 1, recipe.epochs, torch.stack(losses).mean())
        if not all(parameter.requires_grad_(False).isfinite().all() for parameter in parameters):
            raise DecoopError(f"Training the {stage} diverged. Lower OPTIM.LR, or add --precision fp32.")

    def _features_in(self, epoch: int) -> Tensor:
        """Of that epoch's random crops and flips, if the method's recipe asks for any."""
        if not (self.recipe and self.recipe.augments):
            return self.shots.features
        views = self.recipe.cached_views
        return self._cached_view(epoch % views) if views else self._view(epoch)

    @functools.cached_property
    def _cached_view(self) -> Callable[[int], Tensor]:
        return functools.cache(self._view)

    def _view(self, number: int) -> Tensor:
        recipe = self.recipe
        assert recipe
        if self.shots.images is None:
            raise DecoopError("Embeddings cannot be cropped or flipped. Add INPUT.TRANSFORMS \"['normalize']\".")
        crop_scale = recipe.crop_scale if "random_resized_crop" in recipe.transforms else None
        return self._encode(number, crop_scale, "random_flip" in recipe.transforms, cached=recipe.cached_views > 0)

    def _encode(self, number: int, crop_scale: tuple[float, float] | None, flip: bool, cached: bool) -> Tensor:
        assert self.shots.images is not None
        encode = ImageEncoder(self.clip, self.shots.as_displayed, View(f"{self.seed} {number}", crop_scale, flip))
        return encode(self.shots.images, cached=cached).to(self.clip.device)


def _sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Does not wait for the steps that a CUDA device has yet to run."""
    return tensor.to(device, non_blocking=device.type == "cuda")
