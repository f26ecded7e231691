"""Zero-shot CLIP, with three choices of template."""

from decoop.methods.training import Training
from decoop.methods.zeroshot import PLAIN_TEMPLATE, SEVEN_TEMPLATES, ZeroShot
from decoop.runs.lesson import Lesson
from decoop.trainers.base import Trainer


class ZeroShotTrainer(Trainer):
    learns = False

    @classmethod
    def fit(cls, lesson: Lesson, training: Training) -> ZeroShot:
        return ZeroShot(tuple(cls.templates(lesson)))


class OpenWorldCLIP(ZeroShotTrainer):
    """The paper's CLIP row: one template for every dataset."""

    name = "CLIP"

    @classmethod
    def templates(cls, lesson: Lesson) -> tuple[str, ...]:
        return (PLAIN_TEMPLATE,)


class OpenWorldZeroshotCLIP(ZeroShotTrainer):
    """The dataset's own template, as in CoOp's repository."""

    name = "ZeroshotCLIP"

    @classmethod
    def templates(cls, lesson: Lesson) -> tuple[str, ...]:
        return (lesson.template,)


class OpenWorldPromptEnsemble(ZeroShotTrainer):
    name = "PromptEnsemble"

    @classmethod
    def templates(cls, lesson: Lesson) -> tuple[str, ...]:
        return SEVEN_TEMPLATES
