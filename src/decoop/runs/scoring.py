"""Running a scorer over any number of embeddings."""

import torch
from torch import Tensor

from decoop.console import progress
from decoop.methods.base import Prediction, Scorer

IMAGES_AT_ONCE = 128


@torch.no_grad()
def score_all(score: Scorer, features: Tensor, device: torch.device, whole_batch: bool = False) -> Prediction:
    """On the CPU. In pieces, unless the method has to see the whole batch."""
    log_probs, base_scores = [], []
    with progress("Scoring", total=len(features), unit="image") as bar:
        for part in [features] if whole_batch else features.split(IMAGES_AT_ONCE):
            prediction = score(part.to(device))
            log_probs.append(prediction.log_probs.cpu())
            base_scores.append(prediction.base_score.cpu())
            bar.update(len(part))
    return Prediction(torch.cat(log_probs), torch.cat(base_scores))
