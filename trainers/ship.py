"""The SHIP trainer."""

from decoop.methods import coop, ship
from decoop.methods.prompts import ContextStart
from decoop.methods.recipe import Recipe
from decoop.methods.training import Training
from decoop.runs.lesson import Lesson
from decoop.trainers.base import Trainer

ADAMW_DECAY = 0.01  # torch's default, which SHIP's code leaves in place


class OpenWorldSHIP(Trainer):
    name = "SHIP"

    @classmethod
    def templates(cls, lesson: Lesson) -> tuple[str, ...]:
        return lesson.context_start("SHIP").template, ContextStart(ship.GENERATOR_CONTEXT).template

    @classmethod
    def fit(cls, lesson: Lesson, training: Training) -> coop.CoOp:
        own, recipe = lesson.cfg.TRAINER.SHIP, lesson.recipe()
        first = Recipe(own.GENERATOR_EPOCHS, recipe.batch_size, own.GENERATOR_LR, "adamw", weight_decay=ADAMW_DECAY)
        start = lesson.context_start("SHIP")
        return ship.fit(lesson.clip, lesson.classes, training, start=start, generator_recipe=first, recipe=recipe)
