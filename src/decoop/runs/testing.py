"""Scoring a task's test images. Their order is drawn from the seed, since a scorer may learn from earlier ones."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from decoop.backbone.embedding.encoding import JointEncoder
from decoop.datasets.task import labels_named
from decoop.evaluation import theorem
from decoop.evaluation.metrics import Outcomes, judge
from decoop.inputs.classes import Classes
from decoop.methods.dept import Router
from decoop.model.model import Model
from decoop.runs.experiment import Experiment
from decoop.training.method import Prediction, Scorer
from decoop.training.scoring import IMAGES_AT_ONCE, score_batches
from decoop.training.vectors import is_plain

VIEWS_AT_ONCE = 65_536  # whose features are held together
KEPT_SCORES, FEWEST_KEPT = 250_000, 10  # log-probabilities in all, and for each image


@dataclass(frozen=True)
class Tested:
    outcomes: Outcomes
    ranking: dict[str, np.ndarray]  # what another metric may need
    theorem: dict[str, float] | None  # DePt's terms
    scoring_seconds: float
    images_per_second: float | None = None  # with their encoding


def score_model(experiment: Experiment, model: Model) -> Tested:
    clip, tested, order = experiment.clip, experiment.task.tested, _order(experiment)
    if tested.base:  # spelled as the model knows them
        tested = Classes(tuple(labels_named(model.classes.base, tested.base).values()), tested.new)
    passes, whole_batch, items = model.passes(clip), model.method.needs_whole_batch, experiment.task.test
    encoders = [experiment.encoder] if is_plain(passes, clip) else [own.encoder(experiment.reading) for own in passes]
    joint, views = JointEncoder(encoders), sum(len(encoder.views) for encoder in encoders)
    count = len(order) if whole_batch else IMAGES_AT_ONCE * max(1, VIEWS_AT_ONCE // IMAGES_AT_ONCE // views)
    if views > len(encoders):
        parts = (experiment.encode([items[row] for row in rows], joint) for rows in order.split(count))
    else:
        features = experiment.test_features if is_plain(passes, clip) else experiment.encode(items, joint)
        parts = (features[rows] for rows in order.split(count))
    result = _test(experiment, model.scorer(clip, tested), parts, order, whole_batch)
    # Where the cache has answered for most images, nothing is known of the time that they take.
    if all(2 * encoder.effort.images > len(items) for encoder in encoders):
        encoding = sum(encoder.effort.seconds / encoder.effort.images for encoder in encoders)
        return replace(result, images_per_second=1 / (encoding + result.scoring_seconds / len(items)))
    return result


def score_answers(experiment: Experiment, answers: Prediction, detector: str | None) -> Tested:
    """For a checkout's trainer, which has answered already. With a `detector`, DePt goes around it."""
    order = _order(experiment)
    batches = iter(order.split(IMAGES_AT_ONCE))

    def replay(features: Tensor) -> Prediction:
        rows = next(batches)
        return Prediction(*(part[rows].to(features.device) for part in answers))

    if not detector:
        return _test(experiment, replay, [torch.empty(len(order), 0)], order, device=torch.device("cpu"))
    score = Router.of(replay, experiment.clip, experiment.task.tested, detector)
    return _test(experiment, score, [experiment.test_features[order]], order)


def _order(experiment: Experiment) -> Tensor:
    return torch.randperm(len(experiment.task.test), generator=torch.Generator().manual_seed(experiment.cfg.SEED))


def _test(
    experiment: Experiment,
    score: Scorer,
    parts: Iterable[Tensor],
    order: Tensor,
    whole_batch: bool = False,
    device: torch.device | None = None,
) -> Tested:
    task = experiment.task
    labels, num_base = np.array([item.label for item in task.test])[order], len(task.tested.base)
    terms = theorem.Terms(labels, num_base)
    if isinstance(score, Router):
        score = replace(score, observe=lambda tuned, zero_shot: terms.add(zero_shot.cpu().numpy(), tuned.cpu().numpy()))
    kept, seconds = min(len(task.tested.names), max(FEWEST_KEPT, KEPT_SCORES // len(labels))), 0.0
    outcomes, rankings, remaining = [], [], labels
    for features in parts:
        start = time.perf_counter()
        for log_probs, base_score in score_batches(score, features, device or experiment.clip.device, whole_batch):
            own, remaining = np.split(remaining, [len(log_probs)])
            outcomes.append(judge(log_probs.numpy(), base_score.numpy(), own, num_base))
            rankings.append(_ranking(log_probs, torch.from_numpy(own), kept))
        seconds += time.perf_counter() - start
    places = order.argsort().numpy()
    ranking = {name: torch.cat([part[name] for part in rankings]).numpy()[places] for name in rankings[0]}
    joined = Outcomes(*(values[places] for values in vars(Outcomes.join(outcomes)).values()))
    return Tested(joined, ranking, terms.measure() if isinstance(score, Router) else None, seconds)


def _ranking(log_probs: Tensor, labels: Tensor, kept: int) -> dict[str, Tensor]:
    best, own = log_probs.topk(kept, dim=1), log_probs.gather(1, labels[:, None])
    is_before = torch.arange(log_probs.shape[1]) < labels[:, None]  # of equal columns, the first wins
    return {
        "top_labels": best.indices.int(),
        "top_log_probs": best.values,
        "label_log_prob": own[:, 0],
        "label_rank": 1 + ((log_probs > own) | ((log_probs == own) & is_before)).sum(dim=1).int(),
    }
