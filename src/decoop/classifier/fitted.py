"""A model with its backbone, ready to score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.encoding import JointEncoder
from decoop.backbone.embedding.usable import embed_usable
from decoop.backbone.precision import backbone_on
from decoop.classifier.examples import Examples, LeftOut, checked_embeddings
from decoop.config.reading import Flat
from decoop.errors import DecoopError
from decoop.inputs.arrays import Inputs
from decoop.inputs.labels import Label
from decoop.model.listed import KindDetector, Measure
from decoop.model.model import Model
from decoop.model.provenance import image_digests
from decoop.training.method import Prediction, Scorer
from decoop.training.scoring import IMAGES_AT_ONCE, score_batches
from decoop.training.vectors import Vectors, first, is_plain
from decoop.util.fields import on_device


@dataclass
class Fitted:
    """A pickle leaves out the backbone, which is opened again when it is needed."""

    model: Model
    backbone: str
    hardware: Flat  # the DEVICE and PRECISION keys
    given_out: set[int] = field(default_factory=set)  # digests of what `transform` gave, if it alone can give them

    @cached_property
    def clip(self) -> Backbone:
        keys = self.hardware
        device = keys.get("DEVICE", "") if keys.get("USE_CUDA", True) else "cpu"
        try:
            clip = backbone_on(self.backbone, device, keys.get("PRECISION", "auto"))
        except DecoopError as error:
            needed = f"The model needs {self.model.backbone}. If that has moved, give --backbone."
            raise DecoopError(f"{error}\n{needed}") from error
        self.model.check_backbone(clip)
        return self.model.adapted(clip)

    @cached_property
    def vectors(self) -> Vectors:
        """The listed score needs an image's plain feature, whatever the method keeps of it."""
        passes = on_device(self.model.method, self.clip.device).image_passes(self.clip)
        return Vectors(self.clip if self.model.listed else passes[0].clip, passes)

    @cached_property
    def encoder(self) -> JointEncoder:
        reading = replace(self.model.reading, as_displayed=True)
        return JointEncoder([own.encoder(reading) for own in self.vectors.passes])

    @cached_property
    def scorer(self) -> Scorer:
        method, vectors, pool = self.model.scorer(self.clip, self.model.classes), self.vectors, self.model.pool
        if not pool and self.catch_all is None:
            return lambda features: method(vectors.own(features))

        def score(features: Tensor) -> Prediction:
            log_probs, base_score = (part.float().cpu() for part in method(vectors.own(features)))
            images = first(features).float().cpu()
            log_probs = pool.refined(images, log_probs) if pool else log_probs
            return Prediction(self._with_catch_all(images, log_probs), base_score)

        return score

    @property
    def catch_all(self) -> int | None:
        return self.model.listed.catch_all if isinstance(self.model.listed, KindDetector) else None

    @cached_property
    def detector(self) -> Measure | None:
        return self.model.listed.scorer() if self.model.listed else None

    def _with_catch_all(self, images: Tensor, log_probs: Tensor) -> Tensor:
        """As far as an image seems to be of no class, it is of the one that is named for such images."""
        if self.catch_all is None or not self.detector:
            return log_probs
        listed, is_catch_all = self.detector(images)[:, None], torch.arange(log_probs.shape[1]) == self.catch_all
        return (listed * log_probs.exp() + (1 - listed) * is_catch_all).clamp(min=1e-30).log()

    def embed(self, inputs: Inputs, *, cached: bool) -> Tensor:
        """Unit features [images, dim] or [images, vectors, dim], on the CPU."""
        if isinstance(inputs, list):
            return self.encoder(inputs, cached=cached)
        if is_plain(self.vectors.passes, self.clip.frozen):
            return checked_embeddings(self.clip, inputs)
        # A tuned tower's embeddings look like the frozen one's, so they are known only by their bytes.
        if not self.given_out.issuperset(_marks(inputs)):
            raise DecoopError(
                "This model has its own, adapted image tower, so it takes images and not embeddings, except those that "
                "its `transform` gave."
            )
        return torch.tensor(inputs, dtype=torch.float32).view(len(inputs), -1, self.clip.dim).squeeze(1)

    def test_examples(self, inputs: Inputs, labels: Sequence[Label]) -> tuple[Examples, LeftOut]:
        """Without the few images that cannot be used, or that the model was fitted on."""
        if not isinstance(inputs, list):
            return Examples(inputs, list(range(len(inputs))), self.embed(inputs, cached=True)), {}
        seen = self.model.provenance.trained_on(image_digests(inputs))
        places, features, left_out = embed_usable(self.encoder, inputs, labels, fitted_on=seen)
        return Examples(inputs, places, features), left_out

    def transform(self, inputs: Inputs, *, cached: bool) -> np.ndarray:
        """[images, vectors * dim], which `embed` takes back."""
        embeddings = self.embed(inputs, cached=cached).flatten(1).numpy()
        if not is_plain(self.vectors.passes, self.clip.frozen):
            self.given_out.update(_marks(embeddings))
        return embeddings

    @property
    def listed_scorer(self) -> Measure | None:
        return self.detector if self.catch_all is None else lambda images: torch.ones_like(images[:, 0])

    @cached_property
    def columns(self) -> np.ndarray:
        """The model's column for each label in sorted order, which is scikit-learn's."""
        return np.array(sorted(range(len(self.model.labels)), key=self.model.labels.__getitem__))

    def batches(self, features: Tensor) -> Iterator[Prediction]:
        """A few images at a time, so that no matrix of all images by all classes is held. Columns are the model's."""
        return score_batches(self.scorer, features, self.clip.device, self.model.method.needs_whole_batch)

    def listed_scores(self, features: Tensor) -> np.ndarray | None:
        score = self.listed_scorer
        return torch.cat([score(first(part)) for part in features.split(IMAGES_AT_ONCE)]).numpy() if score else None

    def answers(self, features: Tensor) -> Iterator[tuple[np.ndarray, float, float | None]]:
        """Each image's probabilities, base score and listed score."""
        listed = self.listed_scores(features)
        scores = [None] * len(features) if listed is None else listed.tolist()
        parts = (zip(self.probabilities(b), b.base_score.tolist(), strict=True) for b in self.batches(features))
        return ((*row, score) for row, score in zip(chain.from_iterable(parts), scores, strict=True))

    def probabilities(self, batch: Prediction) -> np.ndarray:
        """[images, classes], in the order of the sorted labels."""
        return batch.log_probs.exp().numpy()[:, self.columns]

    def __reduce__(self) -> tuple[type, tuple]:
        return Fitted, (on_device(self.model, torch.device("cpu")), self.backbone, self.hardware, self.given_out)


def _marks(embeddings: np.ndarray) -> list[int]:
    return image_digests(embeddings.astype(np.float32)).tolist()
