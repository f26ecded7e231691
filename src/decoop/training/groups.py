"""One answer from two classifiers, of which one knows only the base classes and the other only the new."""

import torch
from torch import Tensor


def joined(base: Tensor, new: Tensor, log_odds: Tensor) -> Tensor:
    """Logits [images, classes] from each group's own. The odds within a group stay as they are.

    `log_odds` [images] becomes those of the best base class against the best new one, so its sign picks the group.
    """
    base, new = (logits - logits.amax(dim=1, keepdim=True) for logits in (base, new))
    return torch.cat([base + log_odds[:, None], new], dim=1)
