"""TCP (Yao et al., CVPR 2024): in the middle of the text tower, tokens made from each class's name replace the context.

decoop train --trainer examples/tcp.py:TCP --dataset demo --backbone ViT-B/32
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from decoop import api
from decoop.api import Backbone, Dense, Field, Tokens


class ClassTokens(api.Tuning):
    """The tokens differ by name, so each list of names gets a tuning of its own."""

    model: "TCP"
    written: Tensor  # [names, dim], the frozen features

    def tokens_before(self, tower: api.Tower, block: int) -> Tokens | None:
        if (tower, block) != ("text", self.model.block):
            return None
        hidden = self.model.squeeze(self.written)
        tokens = self.model.expand(hidden * (1.702 * hidden).sigmoid())  # QuickGELU
        return Tokens(tokens.view(len(tokens), *self.model.context.shape[1:]))


class TCP(api.Method):
    context: Tensor  # [1, length, width]
    squeeze: Dense
    expand: Dense
    block: int
    template: str

    recipe = replace(api.COOP_RECIPE, epochs=50, optimizer="adam", eps=1e-3)
    uses_template = True

    class Options(api.ContextOptions):
        n_ctx: int = Field(4, ge=1)
        w: float = Field(8.0, ge=0)  # the weight of the distance from the frozen features

    @classmethod
    def fit(cls, data: api.TrainingData, options: Options) -> Self:
        clip, rng, names = data.clip, data.rng("start"), data.classes.base
        context, hidden = options.start(clip, rng), clip.dim // 4
        layers = (Dense.uniform(*size, rng, clip.device) for size in [(clip.dim, hidden), (hidden, context.numel())])
        model = cls(context, *layers, 2 * clip.depth("text") // 3, data.template)  # before the ninth block of twelve
        encode, written = model.encoder(clip, names), clip.encode_names(data.template, names)

        def loss(batch: api.Batch) -> dict[str, Tensor]:
            learned = encode()
            naming = F.cross_entropy(clip.logit_scale * batch.features @ learned.T, batch.labels)
            return {"naming": naming, "distance": options.w * (1 - torch.linalg.vecdot(learned, written).mean())}

        data.minimise("prompt", loss, api.tensors_in(model), replayable=True, model=model)
        return model

    def encoder(self, clip: Backbone, names: tuple[str, ...]) -> Callable[[], Tensor]:
        tuned = clip.tuned(ClassTokens(self, clip.encode_names(self.template, names)))
        prompts = api.Prompts(tuned, names, self.context.shape[1])
        return lambda: prompts(self.context)[0]

    def name_features(self, clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
        return self.encoder(clip, names)()

    def scorer(self, clip: Backbone, classes: api.Classes) -> api.Scorer:
        texts = clip.logit_scale * self.encoder(clip, classes.names)().T
        return lambda features: api.without_detector(features @ texts, len(classes.base))
