"""The CoOp trainer."""

from decoop.methods import coop
from decoop.methods.training import Training
from decoop.runs.lesson import Lesson
from decoop.trainers.base import Trainer


class OpenWorldCoOp(Trainer):
    name = "CoOp"

    @classmethod
    def templates(cls, lesson: Lesson) -> tuple[str, ...]:
        return (lesson.context_start("COOP").template,)

    @classmethod
    def fit(cls, lesson: Lesson, training: Training) -> coop.CoOp:
        start, position = lesson.context_start("COOP"), lesson.cfg.TRAINER.COOP.CLASS_TOKEN_POSITION
        return coop.fit(
            lesson.clip, lesson.classes.base, training, start=start, position=position, recipe=lesson.recipe()
        )
