"""Token sequences packed as a prefix tree.

The text tower is causal, so sequences that begin alike share those tokens' states exactly. Each
distinct prefix becomes one row, and no row is padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# A token is a vocabulary id, or `~slot` (negative) for the learned vector with that number.
TokenIds = tuple[int, ...]

# Attention is dense within a bin of this many rows beyond the longest sequence. Smaller bins repeat the
# shared prefix more often; larger ones spend more on pairs that the mask removes.
BIN_SLACK = 32


@dataclass(frozen=True)
class Tree:
    tokens: Tensor  # [rows]
    positions: Tensor  # [rows]
    owners: Tensor  # [rows], the number of each row's sequence, where they are kept apart
    bins: Tensor  # [bins, length], rows that attend together; a bin holds all ancestors of its rows
    mask: Tensor  # [bins, 1, length, length], 0 where a row may see another, else -inf
    homes: Tensor  # [rows], where in the flattened bins each row's output is read
    ends: Tensor  # [sequences], the row of each last token


@dataclass(frozen=True)
class Packing:
    trees: list[Tree]
    order: Tensor  # [sequences], each sequence's place among the trees' outputs

    @property
    def rows(self) -> int:
        return sum(len(tree.tokens) for tree in self.trees)


class _TreeBuilder:
    """Takes sequences in sorted order, so that rows are numbered depth first."""

    def __init__(self, bin_size: int) -> None:
        self.bin_size = bin_size
        self.children: dict[tuple[int, int, int], int] = {}  # (parent row, token, owner if it has one alone) -> row
        self.owners: list[int] = []
        self.positions: list[int] = []
        self.last_descendant: dict[int, int] = {}
        self.bins: list[set[int]] = [set()]
        self.ends: list[int] = []

    def add(self, sequence: TokenIds, owner: int, apart: bool) -> None:
        row, path = -1, []
        for position, token in enumerate(sequence):
            row = self.children.setdefault((row, token, owner if apart and position else -1), len(self.children))
            if row == len(self.positions):
                self.positions.append(position)
                self.owners.append(owner)
            path.append(row)
        self.last_descendant.update(dict.fromkeys(path, row))
        self.ends.append(row)
        if len(self.bins[-1].union(path)) > self.bin_size:
            self.bins.append(set())
        self.bins[-1].update(path)

    def build(self, device: torch.device) -> Tree:
        length = max(map(len, self.bins))
        padded = [sorted(rows) + [-1] * (length - len(rows)) for rows in self.bins]
        homes = {row: place for place, row in enumerate(row for rows in padded for row in rows)}
        bins = torch.tensor(padded)
        real, bins = bins >= 0, bins.clamp(min=0)
        rows = range(len(self.positions))
        last = torch.tensor([self.last_descendant[row] for row in rows])
        # In depth-first order, a row's descendants are the rows from itself to its last descendant.
        query, key = bins[:, :, None], bins[:, None, :]
        visible = (key <= query) & (query <= last[key]) & real[:, None, :]
        return Tree(
            tokens=torch.tensor([token for _, token, _ in self.children], device=device),
            positions=torch.tensor(self.positions, device=device),
            owners=torch.tensor(self.owners, device=device),
            bins=bins.to(device),
            mask=torch.where(visible, 0.0, -torch.inf)[:, None].to(device),
            homes=torch.tensor([homes[row] for row in rows], device=device),
            ends=torch.tensor(self.ends, device=device),
        )


class Padded:
    """Sequences padded to one length, so that the shapes of a choice among them depend on its size alone.

    Each chosen sequence gets `slots` learned vectors of its own, numbered after those of the one before.
    """

    def __init__(self, sequences: Sequence[TokenIds], slots: int, device: torch.device) -> None:
        length = max(map(len, sequences))
        self.slots = slots
        self.tokens = torch.tensor([tokens + (0,) * (length - len(tokens)) for tokens in sequences], device=device)
        self.ends = torch.tensor([len(tokens) - 1 for tokens in sequences], device=device)
        self.mask = torch.full((length, length), -torch.inf, device=device).triu(1)  # padding comes after the end

    def choose(self, choice: Tensor) -> Packing:
        """Reads no tensor's value, so a recorded step can do it."""
        tokens = self.tokens[choice]  # [chosen, length]
        count, length = tokens.shape
        order, rows = torch.arange(count, device=tokens.device), torch.arange(count * length, device=tokens.device)
        tree = Tree(
            tokens=torch.where(tokens < 0, tokens - self.slots * order[:, None], tokens).flatten(),
            positions=rows % length,
            owners=choice[rows // length],
            bins=rows.view(count, length),
            mask=self.mask.expand(count, 1, -1, -1),
            homes=rows,
            ends=order * length + self.ends[choice],
        )
        return Packing([tree], order)


def pack(sequences: Sequence[TokenIds], *, rows_per_tree: int, device: torch.device, apart: bool = False) -> Packing:
    """Trees of about `rows_per_tree` rows each, which bounds the memory of one pass.

    Sequences that are kept `apart` share only their first token, so that each can be given tokens of its own.
    """
    bin_size = max(map(len, sequences)) + BIN_SLACK
    entries = [(sequence, number if apart else 0) for number, sequence in enumerate(sequences)]
    places = {entry: place for place, entry in enumerate(sorted(set(entries)))}
    builders = [_TreeBuilder(bin_size)]
    for sequence, owner in places:
        if len(builders[-1].positions) >= rows_per_tree:
            builders.append(_TreeBuilder(bin_size))
        builders[-1].add(sequence, owner, apart)
    order = torch.tensor([places[entry] for entry in entries], device=device)
    return Packing([builder.build(device) for builder in builders], order)
