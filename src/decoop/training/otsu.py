"""Otsu's threshold, with the very values of scikit-image's, which DeCoOp's authors use and which is slow to import."""

import numpy as np

BINS = 256


def otsu_threshold(values: np.ndarray) -> float:
    """The centre of the histogram bin after which a split gives the largest variance between the two groups."""
    if np.ptp(values) < BINS * np.spacing(np.abs(values).max()):  # equal, or too close to be put into bins
        return float(values.min())
    counts, edges = np.histogram(values, BINS)
    centres = (edges[:-1] + edges[1:]) / 2
    tallies = np.stack([counts, counts * centres]).astype(values.dtype)  # [count and sum, bins]
    low_count, low_sum = tallies.cumsum(axis=1)[:, :-1]
    high_count, high_sum = np.flip(np.flip(tallies, 1).cumsum(axis=1), 1)[:, 1:]
    return float(centres[np.argmax(low_count * high_count * (low_sum / low_count - high_sum / high_count) ** 2)])
