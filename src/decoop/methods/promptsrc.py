"""PromptSRC (Khattak et al., ICCV 2023): learned tokens in both towers, held near the frozen CLIP.

The fitted tokens are a mean of those that the epochs ended with, weighted by a Gaussian over the epochs.
"""

import dataclasses
from typing import Self

import torch
import torch.nn.functional as F
from open_clip import OPENAI_IMAGENET_TEMPLATES
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.towers.tuning import Tokens, Tower, Tuning
from decoop.inputs.classes import Classes
from decoop.training.data import TrainingData
from decoop.training.depths import check_towers
from decoop.training.gradients import Batch
from decoop.training.method import Method, MethodOptions, Scorer, without_detector
from decoop.training.prompts import ContextOptions, Prompts
from decoop.training.recipe import COOP_RECIPE

TEMPLATES = [write("{}") for write in OPENAI_IMAGENET_TEMPLATES[:60]]  # the authors use the first 60 of CLIP's 80


class PromptSRC(Method, Tuning):
    text_tokens: Tensor  # [blocks, length, width]; the first block's are the context
    image_tokens: Tensor  # [blocks, length, width]

    recipe = dataclasses.replace(
        COOP_RECIPE, epochs=20, batch_size=4, lr=0.0025, transforms=("random_resized_crop", "random_flip", "normalize")
    )

    class Options(MethodOptions):
        n_ctx_text: PositiveInt = 4
        n_ctx_vision: PositiveInt = 4
        ctx_init: str = "a photo of a"
        prompt_depth_text: PositiveInt = 9
        prompt_depth_vision: PositiveInt = 9
        text_loss_weight: NonNegativeFloat = 25.0
        image_loss_weight: NonNegativeFloat = 10.0
        gpa_mean: float = 15.0  # the epoch that counts most, from 1
        gpa_std: PositiveFloat = 1.0

        def context(self) -> ContextOptions:
            return ContextOptions(n_ctx=self.n_ctx_text, ctx_init=self.ctx_init)

        def check(self, data: TrainingData) -> None:
            check_towers(data, "PROMPT_DEPTH_TEXT", self.prompt_depth_text, ["text"])
            check_towers(data, "PROMPT_DEPTH_VISION", self.prompt_depth_vision, ["image"])
            self.context().check(data)
            for template in TEMPLATES:
                data.clip.check_names(template, data.classes.base)

    @classmethod
    def fit(cls, data: TrainingData, options: Options) -> Self:
        assert data.recipe
        clip, names, rng, epochs = data.clip, data.classes.base, data.rng("tokens"), data.recipe.epochs
        text = torch.randn(options.prompt_depth_text, options.n_ctx_text, clip.width("text"), generator=rng)
        image = torch.randn(options.prompt_depth_vision, options.n_ctx_vision, clip.width("image"), generator=rng)
        model = cls(0.02 * text.to(clip.device), 0.02 * image.to(clip.device))
        model.text_tokens[:1] = options.context().start(clip, rng)
        tuned, parameters = clip.tuned(model), [model.text_tokens, model.image_tokens]
        prompts = Prompts(tuned, names, options.n_ctx_text)
        ensemble = torch.stack([clip.name_encoder(template, names)(normalize=False) for template in TEMPLATES])
        frozen_texts = F.normalize(ensemble.mean(dim=0), dim=1)

        def loss(batch: Batch) -> dict[str, Tensor]:
            images, texts = tuned.encode_images(batch.pixels), prompts(model.text_tokens[:1])[0]
            frozen_images = clip.encode_images(batch.pixels)
            log_probs = (clip.logit_scale * images @ texts.T).log_softmax(dim=1)
            frozen_log_probs = (clip.logit_scale * frozen_images @ frozen_texts.T).log_softmax(dim=1)
            return {
                "labels": F.nll_loss(log_probs, batch.labels),
                "text": options.text_loss_weight * F.l1_loss(texts, frozen_texts),
                "image": options.image_loss_weight * F.l1_loss(images, frozen_images),
                # A mean over the classes too, not the usual sum.
                "logits": F.kl_div(log_probs, frozen_log_probs, reduction="none", log_target=True).mean(),
            }

        shares = (-(((torch.arange(1, epochs + 1) - options.gpa_mean) / options.gpa_std) ** 2) / 2).softmax(dim=0)
        means = [torch.zeros_like(parameter) for parameter in parameters]

        def add_to_means(epoch: int) -> None:
            for mean, parameter in zip(means, parameters, strict=True):
                mean += shares[epoch - 1] * parameter.detach()

        data.minimise("prompts", loss, parameters, pixels=True, replayable=True, state=means, after_epoch=add_to_means)
        return cls(*means)

    def tokens_before(self, tower: Tower, block: int) -> Tokens | None:
        tokens = self.text_tokens if tower == "text" else self.image_tokens
        if block >= len(tokens) or (tower, block) == ("text", 0):  # the context enters in place of words
            return None
        return Tokens(tokens[block])

    def name_features(self, clip: Backbone, template: str, names: tuple[str, ...]) -> Tensor:
        return Prompts(clip, names, self.text_tokens.shape[1])(self.text_tokens[:1])[0]

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        weights = clip.logit_scale * self.name_features(clip, "{}.", classes.names).T
        return lambda features: without_detector(features @ weights, len(classes.base))
