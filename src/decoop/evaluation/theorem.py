"""Theorem 2.1 of the DeCoOp paper, measured. All terms but α are mean cross-entropies, in nats."""

import numpy as np

# The first three could come out any way. Each loss is within its bound by the choice of the constants.
TERMS = ("Delta", "zero_shot_loss", "dept_loss", "alpha", "epsilon", "delta", "zero_shot_bound", "dept_bound")


class Terms:
    """Gathers them batch by batch, for test images with these labels."""

    def __init__(self, labels: np.ndarray, num_base: int) -> None:
        self.remaining, self.is_base, self.num_base = labels, labels < num_base, num_base
        self.parts: list[np.ndarray] = []

    def add(self, zero_shot: np.ndarray, tuned: np.ndarray) -> None:
        labels, self.remaining = np.split(self.remaining, [len(tuned)])
        self.parts.append(losses(zero_shot, tuned, labels, self.num_base))

    def measure(self) -> dict[str, float]:
        return measure(np.concatenate(self.parts, axis=1), self.is_base)


def losses(zero_shot: np.ndarray, tuned: np.ndarray, labels: np.ndarray, num_base: int) -> np.ndarray:
    """[3, images], from each model's log-probabilities [images, classes]: all that `measure` needs of a batch."""
    return np.stack([*_split_loss(zero_shot, labels, num_base), _split_loss(tuned, labels, num_base)[1]])


def measure(image_losses: np.ndarray, is_base: np.ndarray) -> dict[str, float]:
    """Empty unless both groups have images."""
    if is_base.all() or not is_base.any():
        return {}
    detection, zero_shot_part, tuned_part = image_losses[0], image_losses[1], image_losses[2]
    # The smallest constants for which the theorem's assumptions hold on this test set.
    alpha, epsilon = is_base.mean(), detection.mean()
    delta = max(zero_shot_part[is_base].mean(), zero_shot_part[~is_base].mean())
    gain = delta - tuned_part[is_base].mean()
    zero_shot_loss = epsilon + zero_shot_part.mean()
    # The theorem's DePt is the product P_ZS(group) P(y | group), with the tuned model inside the base group.
    dept_loss = epsilon + np.where(is_base, tuned_part, zero_shot_part).mean()
    bound = epsilon + delta
    values = (gain, zero_shot_loss, dept_loss, alpha, epsilon, delta, bound, bound - alpha * gain)
    return dict(zip(TERMS, map(float, values), strict=True))


def _split_loss(log_probs: np.ndarray, labels: np.ndarray, num_base: int) -> tuple[np.ndarray, np.ndarray]:
    """-log P(true group) and -log P(label | true group), for each image."""
    base, new = (np.logaddexp.reduce(columns, axis=1) for columns in np.split(log_probs, [num_base], axis=1))
    group = np.where(labels < num_base, base, new).astype(float)
    return -group, group - log_probs[np.arange(len(labels)), labels]
