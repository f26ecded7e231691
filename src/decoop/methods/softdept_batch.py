"""Transductive SoftDePt: the unlabelled batch corrects the class means, above all the predicted ones."""

import torch
from torch import Tensor

from decoop.methods.softdept_evidence import Summary, whitener

ROUNDS = 10
PREDICTION_SHOTS = 2  # what a mean predicted from a name is worth
PLAIN_WEIGHT, LOOK_WEIGHT, SHARE_WEIGHT = 0.3, 30.0, 0.5
HALF_TRUST_CLASSMATES = 8


def refine(plain: Tensor, images: Tensor, anchors: Tensor, counts: Tensor, base: Summary) -> Tensor:
    """Expectation-maximisation from the `plain` log-probabilities [images, classes], which it replaces.

    `images` and the classes' `anchors` [classes, dim] are measured from the centre of the base classes.
    `counts` [classes] is the number of shots behind each anchor, or 0 where it is predicted.
    """
    if len(images) < 2:
        return plain
    anchor_mass = counts.where(counts > 0, PREDICTION_SHOTS)
    second_moment = images.T @ images
    log_probs = plain
    for _ in range(ROUNDS):
        # The floor keeps out subnormal numbers, which slow a CPU many times over.
        membership = log_probs.clamp(min=-25).exp()
        sizes, sums = membership.sum(dim=0), membership.T @ images
        mass = sizes + anchor_mass
        means = (sums + anchor_mass[:, None] * anchors) / mass[:, None]
        scatter = second_moment - sums.T @ means - means.T @ sums + (means.T * sizes) @ means
        whiten = whitener(base.scatter + scatter, base.freedom + len(images), means)

        # An image never votes for itself: one mistake would otherwise found a class and confirm it.
        look = _cosine_without_self(images @ whiten, means @ whiten, membership / mass)
        others = (sizes - membership).clamp(min=0)  # [images, classes]
        logits = PLAIN_WEIGHT * plain + LOOK_WEIGHT * look + SHARE_WEIGHT * others.log1p()

        # The batch has a say as far as images have classmates in it, so a small one changes little.
        classmates = float((membership * others).sum()) / len(images)
        trust = classmates / (classmates + HALF_TRUST_CLASSMATES)
        log_probs = torch.lerp(plain, logits, trust).log_softmax(dim=1)
    # Rounds that feed on their own answers end too sure of them. This changes no label.
    return (log_probs / (1 + trust)).log_softmax(dim=1)


def _cosine_without_self(images: Tensor, means: Tensor, own_share: Tensor) -> Tensor:
    """[images, classes]: the cosine of image i to means[c] - own_share[i, c] * images[i]."""
    products, squares = images @ means.T, images.square().sum(dim=1, keepdim=True)
    remaining = products - own_share * squares
    mean_squares = means.square().sum(dim=1) - own_share * (products + remaining)
    return (remaining / (squares * mean_squares).clamp(min=1e-6).sqrt()).clamp(-1, 1)
