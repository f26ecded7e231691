"""Choosing a setting from the shots alone, where a method's authors have a validation set."""

import torch
import torch.nn.functional as F
from torch import Tensor


def mistakes(logits: Tensor, labels: Tensor) -> Tensor:
    """[2]: how many of these withheld images are classified wrongly, and their summed cross-entropy."""
    return torch.stack([(logits.argmax(dim=1) != labels).sum(), F.cross_entropy(logits, labels, reduction="sum")])


def best(table: Tensor) -> int:
    """The row of `mistakes` with the fewest wrong. Cross-entropy breaks a tie, and then the first row wins."""
    rows = table.tolist()
    return rows.index(min(rows))
