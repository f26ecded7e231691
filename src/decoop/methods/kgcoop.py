"""KgCoOp (Yao et al., CVPR 2023): CoOp, with each class's text feature held near that of a written prompt."""

import dataclasses
from typing import Any, ClassVar

import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from decoop.methods.coop import CoOp
from decoop.training.data import TrainingData
from decoop.training.gradients import Batch
from decoop.training.method import Method
from decoop.training.prompts import ContextOptions
from decoop.training.recipe import COOP_RECIPE


class KgCoOp(Method):
    """The written prompt serves training alone, so the fitted method is a plain `CoOp`."""

    recipe = dataclasses.replace(COOP_RECIPE, epochs=100, batch_size=128)
    uses_template = True
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {"dtd": {"template": "a photo of a {}, a type of texture."}}

    class Options(ContextOptions):
        n_ctx: PositiveInt = 4
        ctx_init: str = "a photo of a"
        w: NonNegativeFloat = 8.0  # the weight of the distance from the written prompt

        def check(self, data: TrainingData) -> None:
            super().check(data)
            data.clip.check_names(data.template, data.classes.base)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> CoOp:
        clip, names = data.clip, data.classes.base
        model = CoOp(options.start(clip, data.rng("context")), "end")
        prompts, written = model.prompts(clip, names), clip.encode_names(data.template, names)

        def loss(batch: Batch) -> Tensor:
            learned = prompts(model.context)[0]  # [base, dim]
            distance = 1 - (learned * written).sum(dim=1).mean()
            return F.cross_entropy(clip.logit_scale * batch.features @ learned.T, batch.labels) + options.w * distance

        data.minimise("prompt", loss, [model.context], replayable=True, model=model)
        return model
