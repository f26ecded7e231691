"""The inputs on which the authors' code of each tower method was run, and the form in which its outputs are kept."""

import zlib

import numpy as np
import torch

LABELS = [1, 4]
TEMPLATE = "a centered satellite photo of {}."  # for the methods that take the dataset's
# The deviation of each method's trained tensors: enough to move the logits. Skip Tuning adds it to CLIP's weights.
SPREADS = {"MaPLe": 0.02, "PromptSRC": 0.02, "MMA": 0.5, "MMRLpp": 0.02, "CLIPLoRA": 0.05, "SkipTuning": 0.001}


def pattern(name, shape):
    """Normal values, which repeat after a prime number of them so that millions cost no time."""
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(10_007).astype(np.float32)
    return torch.from_numpy(np.resize(values, tuple(shape)))


def pixels(name):
    """Two images of coloured squares, [2, 224, 224, 3]."""
    squares = (128 + 60 * pattern(name, (2, 8, 8, 3))).clamp(0, 255).byte()
    return squares.repeat_interleave(28, dim=1).repeat_interleave(28, dim=2)


def summary(gradient):
    """Its norm, and its products with three patterns. An error in the gradient moves each by about its own norm."""
    products = [(gradient * pattern(f"probe {number}", gradient.shape)).sum() for number in range(3)]
    return [float(value) for value in (gradient.square().sum().sqrt(), *products)]
