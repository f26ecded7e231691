"""Which images are most worth labelling: those that stand for many others that the model is unsure of.

The least confident images alone are often oddities, or many of one kind. This is greedy facility location, with each
image weighted by the model's doubt. benchmarks/review_order.py measures it.
"""

import numpy as np

LEAST_DOUBT = 1e-3  # so that a model that is sure of everything still gets a varied choice


def labelling_order(embeddings: np.ndarray, confidence: np.ndarray, count: int) -> list[int]:
    """Up to `count` rows, the most useful first. `confidence` [images] is the probability of the best label."""
    if not len(embeddings):
        return []
    centred = embeddings - embeddings.mean(axis=0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-6)
    similarity, doubt = (directions @ directions.T).clip(min=0), (1 - confidence.astype(float)).clip(min=LEAST_DOUBT)
    covered = np.zeros(len(doubt), similarity.dtype)  # each image's similarity to the nearest chosen one
    gains, order = doubt @ similarity, []
    for _ in range(min(count, len(doubt))):
        order.append(chosen := int(gains.argmax()))
        nearer = similarity[chosen] > covered
        before, after = covered[nearer, None], similarity[chosen, nearer, None]
        gains -= doubt[nearer] @ (similarity[nearer].clip(before, after) - before)
        gains[chosen], covered[nearer] = -np.inf, after[:, 0]
    return order
