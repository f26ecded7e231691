"""The DeCoOp trainer."""

from decoop.methods import decoop
from decoop.methods.recipe import Recipe
from decoop.methods.training import Training
from decoop.runs.lesson import Lesson
from decoop.trainers.base import Trainer


class DeCoOp(Trainer):
    name = "DeCoOp"

    @classmethod
    def templates(cls, lesson: Lesson) -> tuple[str, ...]:
        return lesson.context_start("DECOOP").template, *decoop.ZERO_SHOT.templates

    @classmethod
    def fit(cls, lesson: Lesson, training: Training) -> decoop.DeCoOp:
        own, recipe, start = lesson.cfg.TRAINER.DECOOP, lesson.recipe(), lesson.context_start("DECOOP")
        return decoop.fit(
            lesson.clip,
            lesson.classes.base,
            training,
            detectors=start.draw(lesson.clip, training.generator("detector contexts"), own.K),
            classifiers=start.draw(lesson.clip, training.generator("classifier contexts"), own.K),
            margin=own.MARGIN,
            detector_recipe=Recipe(own.DETECTOR_EPOCHS, recipe.batch_size, own.DETECTOR_LR, drop_last=recipe.drop_last),
            recipe=recipe,
        )
