"""ProGrad (Zhu et al., ICCV 2023): CoOp whose steps may not work against what zero-shot CLIP knows.

decoop train --trainer examples/prograd.py:ProGrad --dataset demo --backbone ViT-B/32
"""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from decoop.api import Batch, CoOp, Field, Recipe, TrainingData


class ProGrad(CoOp):  # CoOp brings the fields `context` and `position`, and the scorer
    # The defaults of the OPTIM keys.
    recipe = Recipe(
        epochs=100,
        batch_size=32,
        lr=0.002,
        momentum=0.9,
        weight_decay=5e-4,
        schedule="cosine",
        warmup_epochs=1,
        warmup_type="constant",
    )
    uses_template = True  # for the zero-shot teacher

    class Options(CoOp.Options):
        lambda_: float = Field(1.0, ge=0, le=1)  # TRAINER.PROGRAD.LAMBDA: how much of the conflict to remove

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        clip, names = data.clip, data.classes.base
        model = cls(options.start(clip, data.rng("context")), options.class_token_position)
        prompts = model.prompts(clip, names)
        zero_shot = clip.logit_scale * clip.encode_names(data.template, names).T  # [dim, classes]

        def step(batch: Batch) -> tuple[Tensor, list[Tensor]]:
            logits = batch.features @ prompts.weights(model.context)[0]  # [batch, classes]
            loss = F.cross_entropy(logits, batch.labels)
            forgetting = F.cross_entropy(logits, (batch.features @ zero_shot).softmax(dim=1))
            (gradient,) = torch.autograd.grad(loss, model.context, retain_graph=True)
            (general,) = torch.autograd.grad(forgetting, model.context)
            direction = F.normalize(general, dim=(1, 2))
            conflict = (gradient * direction).sum().clamp(max=0)  # no `if`, so that a GPU can replay the step
            return loss, [gradient - options.lambda_ * conflict * direction]

        data.minimise("prompt", step, [model.context], replayable=True)
        return model
