"""The SoftDePt trainer."""

from decoop.methods import softdept
from decoop.methods.training import Training
from decoop.runs.config import Config
from decoop.runs.lesson import Lesson
from decoop.trainers.base import Trainer


class SoftDePt(Trainer):
    name = "SoftDePt"

    @classmethod
    def title(cls, cfg: Config) -> str:
        return "SoftDePt (transductive)" if cfg.TRAINER.SOFTDEPT.TRANSDUCTIVE else "SoftDePt"

    @classmethod
    def templates(cls, lesson: Lesson) -> tuple[str, ...]:
        return (lesson.template,)

    @classmethod
    def fit(cls, lesson: Lesson, training: Training) -> softdept.SoftDePt:
        return softdept.fit(
            lesson.clip,
            training.shots,
            lesson.classes,
            template=lesson.template,
            transductive=lesson.cfg.TRAINER.SOFTDEPT.TRANSDUCTIVE,
            seed=training.seed,
        )
