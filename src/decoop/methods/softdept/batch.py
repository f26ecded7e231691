"""Learning from a batch of unlabelled images: it corrects the class means, above all the predicted ones."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from decoop.errors import DecoopError
from decoop.methods.softdept.evidence import Summary, whitener

ROUNDS = 10
PREDICTION_SHOTS = 2  # what a mean predicted from a name is worth
PLAIN_WEIGHT, LOOK_WEIGHT, SHARE_WEIGHT = 0.3, 30.0, 0.5
HALF_TRUST_CLASSMATES = 8
MAX_PAIRS = 200_000_000  # of an image and a class. Two floats are kept for each: 1.6 GB at the limit
PAIRS_AT_ONCE = 1_000_000


def check_batch(num_images: int, num_classes: int) -> None:
    if num_images * num_classes > MAX_PAIRS:
        raise DecoopError(
            f"A transductive model takes at most {MAX_PAIRS // num_classes:,} images at once among {num_classes:,} "
            f"classes, not {num_images:,}. Divide the images, or leave TRAINER.SOFTDEPT.TRANSDUCTIVE off."
        )


def plain_in_parts(plain: Callable[[Tensor], Tensor], images: Tensor, num_classes: int) -> Tensor:
    """`plain(images)`, without its intermediate results for all images at once."""
    check_batch(len(images), num_classes)
    log_probs = images.new_empty(len(images), num_classes)
    for rows, part in _parts(log_probs, images):
        rows.copy_(plain(part))
    return log_probs


@dataclass(frozen=True)
class Clusters:
    """Where the classes lie among a batch's images."""

    whitener: Tensor  # [dim, dim]
    means: Tensor  # [classes, dim], whitened
    sizes: Tensor  # [classes], in images of the batch
    mass: Tensor  # [classes], behind each mean: those images, and its anchor
    trust: float  # from 0 to 1: how far the batch has a say

    def log_probs(self, plain: Tensor, images: Tensor, membership: Tensor) -> Tensor:
        """[images, classes]. An image never votes for itself: one mistake would found a class and confirm it."""
        look = _cosine_without_self(images @ self.whitener, self.means, membership / self.mass)
        others = (self.sizes - membership).clamp(min=0)
        logits = PLAIN_WEIGHT * plain + LOOK_WEIGHT * look + SHARE_WEIGHT * others.log1p()
        return torch.lerp(plain, logits, self.trust).log_softmax(dim=1)


def cluster(
    plain: Tensor, images: Tensor, anchors: Tensor, counts: Tensor, base: Summary | None
) -> tuple[Tensor, Clusters]:
    """Expectation-maximisation from the `plain` log-probabilities [images, classes]. It also gives the memberships.

    `images` and the classes' `anchors` [classes, dim] are measured from the same centre. `counts` [classes] is the
    number of shots behind each anchor, or 0 where it is predicted.
    """
    anchor_mass = counts.where(counts > 0, PREDICTION_SHOTS)
    second_moment = images.T @ images
    shots_scatter, freedom = (base.scatter, base.freedom) if base else (0, 0)
    # The floor keeps out subnormal numbers, which slow a CPU many times over.
    memberships = plain.clamp(min=-25).exp_()
    parts = _parts(memberships, plain, images)

    def measure() -> Clusters:
        sizes, sums = memberships.sum(dim=0), memberships.T @ images
        mass = sizes + anchor_mass
        means = (sums + anchor_mass[:, None] * anchors) / mass[:, None]
        scatter = second_moment - sums.T @ means - means.T @ sums + (means.T * sizes) @ means
        whiten = whitener(shots_scatter + scatter, freedom + len(images), means)
        # The batch has a say as far as images have classmates in it, so a small one changes little.
        classmates = sum(float((own * (sizes - own).clamp(min=0)).sum()) for own, _, _ in parts) / len(images)
        return Clusters(whiten, means @ whiten, sizes, mass, classmates / (classmates + HALF_TRUST_CLASSMATES))

    for _ in range(ROUNDS - 1):
        clusters = measure()
        for membership, start, features in parts:
            membership.copy_(clusters.log_probs(start, features, membership).clamp(min=-25).exp())
    return memberships, measure()


def refine(plain: Tensor, images: Tensor, anchors: Tensor, counts: Tensor, base: Summary) -> Tensor:
    """The batch's own log-probabilities [images, classes] after `cluster`, whose arguments these are."""
    if len(images) < 2:
        return plain
    state, clusters = cluster(plain, images, anchors, counts, base)
    for rows, start, features in _parts(state, plain, images):  # in place of the memberships, to save their memory
        # Rounds that feed on their own answers end too sure of them. The division changes no label.
        rows.copy_((clusters.log_probs(start, features, rows) / (1 + clusters.trust)).log_softmax(dim=1))
    return state


def _parts(by_class: Tensor, *others: Tensor) -> list[tuple[Tensor, ...]]:
    """Views of a few rows of each tensor. The first is [images, classes]."""
    rows = max(128, PAIRS_AT_ONCE // by_class.shape[1])
    return list(zip(*(tensor.split(rows) for tensor in (by_class, *others)), strict=True))


def _cosine_without_self(images: Tensor, means: Tensor, own_share: Tensor) -> Tensor:
    """[images, classes]: the cosine of image i to means[c] - own_share[i, c] * images[i]."""
    products, squares = images @ means.T, images.square().sum(dim=1, keepdim=True)
    remaining = products - own_share * squares
    mean_squares = means.square().sum(dim=1) - own_share * (products + remaining)
    return (remaining / (squares * mean_squares).clamp(min=1e-6).sqrt()).clamp(-1, 1)
