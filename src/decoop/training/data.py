"""What a method is fitted from."""

import functools
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.augmentation import View
from decoop.backbone.towers.tuning import Tuning
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.training.closures import tunings_under_training
from decoop.training.gradients import Draw, Loss
from decoop.training.loop import Monitor, Stage
from decoop.training.optimizers import Group, Optimizer
from decoop.training.recipe import Recipe
from decoop.training.shots import Batches, Shots

PLAIN_TEMPLATE = "a photo of a {}."


@dataclass
class History:
    """What the stages of one fit have done so far."""

    calls: Counter[str] = field(default_factory=Counter)  # of `minimise`, by the stage's name
    parameters: dict[int, Tensor] = field(default_factory=dict)  # by `id`
    tunings: list[Tuning] = field(default_factory=list)  # those that the latest stage trained
    has_seen_pixels: bool = False
    has_validated: bool = False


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
    read_validation: Callable[[Backbone], Shots | None] = lambda _: None
    accuracy_of: Callable[[Any], float] | None = None  # a method's, on `validation`, if the best epoch is to be kept
    history: History = field(default_factory=History)

    @functools.cached_property
    def validation(self) -> Shots | None:
        """The dataset's validation images of the base classes, if it has any apart from those that are tested."""
        return self.read_validation(self.clip)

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
        views = (View(f"{self.seed} {number}", crop_scale, flip=True) for number in range(count))
        return torch.stack([self.shots.encoded(self.clip, view) for view in views])

    def for_validation(self) -> "TrainingData":
        """As it was before the image tower was tuned on the shots, for a method that holds some of them out."""
        if self.shots.frozen is None:
            return self
        return replace(self, clip=self.clip.frozen, shots=replace(self.shots, features=self.shots.frozen, frozen=None))

    def minimise(
        self,
        stage: str,
        loss_of: Loss,
        parameters: Sequence[Tensor | Group],
        recipe: Recipe | None = None,
        *,
        pixels: bool = False,
        draw: Draw | None = None,
        order: Callable[[torch.Generator], Tensor] | None = None,
        replayable: bool = False,
        state: Sequence[Tensor] = (),
        after_epoch: Callable[[int], None] | None = None,
        model: Any = None,
    ) -> None:
        """Changes `parameters` in place, by `self.recipe` unless another is given.

        Args:
            stage: Its name in the log. A name that is used again gets a number.
            pixels: Whether the loss gets `batch.pixels`, cropped and flipped as the recipe says.
            draw: Gives a step's random numbers, which reach the loss as `batch.draws`.
            order: Gives an epoch's order of the shots, in place of a shuffle.
            replayable: Whether the loss keeps the rules of `Replayed`.
            state: Further tensors that change in place during training. Checkpoints keep them too.
            after_epoch: Is called with each epoch's number, from 1.
            model: The method that holds the parameters, with which TEST.FINAL_MODEL best_val scores each epoch.
        """
        if not (recipe := recipe or self.recipe):
            raise DecoopError("A method that takes gradient steps needs a `recipe`.")
        self.history.calls[stage] += 1
        call = self.history.calls[stage]
        name, optimizer = stage if call == 1 else f"{stage} ({call})", Optimizer(parameters, recipe)
        self._note(loss_of, optimizer.parameters, pixels)
        validate = functools.partial(self.accuracy_of, model) if self.accuracy_of and model is not None else None
        self.history.has_validated |= validate is not None
        if self.recipe and not recipe.augments:  # a stage that says nothing of crops has the method's
            recipe = replace(recipe, **{key: getattr(self.recipe, key) for key in Recipe.AUGMENTATION})
        shuffle = order or (lambda rng: torch.randperm(len(self.shots.labels), generator=rng))
        batches = Batches(
            self.clip,
            self.shots,
            recipe,
            lambda epoch: shuffle(self.rng(name, "epoch", epoch)),
            lambda epoch: recipe.view(self.seed, (call - 1) * recipe.epochs + epoch),
            pixels,
        )
        rng_at = functools.partial(self.rng, name)
        Stage(name, loss_of, optimizer, batches, rng_at, draw, replayable, state, after_epoch, validate).train(
            self.monitor
        )

    def changes_images(self, tuning: Tuning) -> bool:
        return self.clip.tuned(tuning).images is not self.clip.images

    def _note(self, loss_of: Loss, parameters: Sequence[Tensor], pixels: bool) -> None:
        history = self.history
        self.clip.pretrained.refuse_edits()
        history.parameters |= {id(parameter): parameter for parameter in parameters}
        history.tunings = tunings_under_training(loss_of, parameters)
        history.has_seen_pixels |= pixels
        if not history.has_seen_pixels and any(map(self.changes_images, history.tunings)):
            raise DecoopError(
                "The tuning changes the image tower, and `batch.features` does not go through it. Give `minimise` "
                "`pixels=True` and use `tuned.encode_images(batch.pixels)`, or return None for that tower."
            )
