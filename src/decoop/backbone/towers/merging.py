"""Merging the most alike of an image's patches, so that the upper blocks have fewer (after Bolya et al., ICLR 2023)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

EXACT_DEPTH = 0.6  # the share of the blocks that see every patch
MERGED_SHARE = 0.3  # of the patches
FEWEST_PATCHES = 49  # as at ViT-B/32. Fewer have not been tried


class Merged(NamedTuple):
    tokens: Tensor  # [batch, groups, width], the mean of each group
    mask: Tensor  # [batch, 1, 1, groups]. Added to attention's scores, it counts a group once for each member
    groups: Tensor  # [batch, tokens], where each token has gone

    def spread(self, x: Tensor) -> Tensor:
        """[batch, groups, width] -> [batch, tokens, width]."""
        return x[torch.arange(len(x))[:, None], self.groups]


def merge(x: Tensor, looks: Tensor) -> Merged:
    """Tokens at even places join the one at an odd place that `looks` most like them. Both are [batch, tokens, width].

    The first, which may be a class token, stays alone and first.
    """
    (batch, count, width), looks = x.shape, F.normalize(looks, dim=-1)
    likeness, partners = (looks[:, 2::2] @ looks[:, 1::2].mT).max(dim=-1)
    joining, places = likeness.topk(int(MERGED_SHARE * count)).indices, torch.arange(count)
    hosts = places.repeat(batch, 1).scatter_(1, 2 * joining + 2, 2 * partners.gather(1, joining) + 1)
    groups, left = ((hosts == places).cumsum(dim=1) - 1).gather(1, hosts), count - joining.shape[1]
    rows = (groups + left * torch.arange(batch)[:, None]).flatten()
    sums = x.new_zeros(batch * left, width).index_add_(0, rows, x.flatten(0, 1)).view(batch, left, width)
    sizes = rows.bincount().view(batch, left).float()
    return Merged(sums / sizes[..., None], sizes.log()[:, None, None], groups)
