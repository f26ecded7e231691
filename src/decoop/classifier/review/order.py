"""Which images are most worth labelling: those that stand for many others that the model is unsure of.

The least confident images alone are often oddities, or many of one kind. This is greedy facility location, with each
image weighted by the model's doubt. benchmarks/review_order.py measures it.
"""

import numpy as np

# Added to each image's doubt. A class whose name misleads the model is given another's label with confidence.
BASE_DOUBT = 0.3
REJECTED_WEIGHT = 0.1  # of an image that seems to be of no class. A large group of them still gets a turn


def labelling_order(embeddings: np.ndarray, confidence: np.ndarray, is_listed: np.ndarray, count: int) -> list[int]:
    """Up to `count` rows, the most useful first. `confidence` [images] is the probability of the best label."""
    if not len(embeddings):
        return []
    centred = embeddings - embeddings.mean(axis=0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-6)
    similarity = (directions @ directions.T).clip(min=0)
    doubt = (1 - confidence.astype(float) + BASE_DOUBT) * np.where(is_listed, 1, REJECTED_WEIGHT)
    covered = np.zeros(len(doubt), similarity.dtype)  # each image's similarity to the nearest chosen one
    gains, order = doubt @ similarity, []
    for _ in range(min(count, len(doubt))):
        order.append(chosen := int(gains.argmax()))
        nearer = similarity[chosen] > covered
        before, after = covered[nearer, None], similarity[chosen, nearer, None]
        gains -= doubt[nearer] @ (similarity[nearer].clip(before, after) - before)
        gains[chosen], covered[nearer] = -np.inf, after[:, 0]
    return order
