"""A training step's loss and gradients. On a GPU they are recorded once and replayed.

A step is some 600 small kernels. Launched from Python they take ten times as long as the card needs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    features: Tensor  # [batch, dim]
    labels: Tensor  # [batch]
    rows: Tensor  # [batch], the images' places among the shots
    draws: tuple[Tensor, ...] = ()  # this step's random numbers

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.features, self.labels, self.rows, *self.draws


# (generator, batch size) -> a step's random numbers. They are drawn on the CPU, so every device gets the same.
Draw = Callable[[torch.Generator, int], tuple[Tensor, ...]]
Step = Callable[[Batch], tuple[Tensor, Sequence[Tensor]]]  # the loss, and its gradient for each parameter
Loss = Callable[[Batch], Tensor] | Step  # a method that changes the gradient gives it beside the loss


def computed(loss_of: Loss, parameters: Sequence[Tensor]) -> Step:
    @torch.enable_grad()
    def step(batch: Batch) -> tuple[Tensor, Sequence[Tensor]]:
        loss = loss_of(batch)
        if isinstance(loss, tuple):
            return loss[0].detach(), [x.detach().view_as(like) for x, like in zip(loss[1], parameters, strict=True)]
        return loss.detach(), torch.autograd.grad(loss, parameters)

    return step


class Replayed:
    """`step` as one CUDA graph for each batch size.

    Python does not run again, so the step must not read a tensor's value, draw random numbers of its own,
    or use a tensor that is later replaced. The gradients are valid until the next call.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Batch, Tensor, Sequence[Tensor]]] = {}

    def __call__(self, batch: Batch) -> tuple[Tensor, Sequence[Tensor]]:
        if (size := len(batch.rows)) not in self.graphs:
            with torch.cuda.device(batch.rows.device):  # a recording only sees the current card
                self.graphs[size] = self._record(batch)
        graph, inputs, loss, gradients = self.graphs[size]
        for recorded, given in zip(inputs.tensors, batch.tensors, strict=True):
            recorded.copy_(given)
        graph.replay()
        return loss.clone(), gradients

    def _record(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Tensor, Sequence[Tensor]]:
        features, labels, rows, *draws = (tensor.clone() for tensor in batch.tensors)
        inputs = Batch(features, labels, rows, tuple(draws))
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.step(inputs)  # whatever is made on first use must exist before the recording
        # The graphs never run at once, so they share their working memory.
        pool = next((other.pool() for other, *_ in self.graphs.values()), None)
        with torch.cuda.graph(graph, pool, stream):
            loss, gradients = self.step(inputs)
        return graph, inputs, loss, gradients
