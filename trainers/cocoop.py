"""The CoCoOp trainer."""

from decoop.methods import cocoop
from decoop.methods.training import Training
from decoop.runs.lesson import Lesson
from decoop.trainers.base import Trainer


class OpenWorldCoCoOp(Trainer):
    name = "CoCoOp"

    @classmethod
    def templates(cls, lesson: Lesson) -> tuple[str, ...]:
        return (lesson.context_start("COCOOP").template,)

    @classmethod
    def fit(cls, lesson: Lesson, training: Training) -> cocoop.CoCoOp:
        start = lesson.context_start("COCOOP")
        return cocoop.fit(lesson.clip, lesson.classes.base, training, start=start, recipe=lesson.recipe())
