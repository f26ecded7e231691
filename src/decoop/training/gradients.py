"""A training step's loss and gradients. On a GPU they are recorded once and replayed.

A step is some 600 small kernels. Launched from Python they take ten times as long as the card needs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from decoop.errors import DecoopError


class Batch(NamedTuple):
    features: Tensor  # [batch, dim]
    labels: Tensor  # [batch]
    rows: Tensor  # [batch], the images' places among the shots
    draws: tuple[Tensor, ...] = ()  # this step's random numbers
    pixels: Tensor = torch.empty(0)  # [batch, height, width, 3] bytes, if the stage asks for them

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.features, self.labels, self.rows, self.pixels, *self.draws


# (generator, batch size) -> a step's random numbers. They are drawn on the CPU, so every device gets the same.
Draw = Callable[[torch.Generator, int], tuple[Tensor, ...]]
Terms = Tensor | Mapping[str, Tensor]  # a loss, or the named terms whose sum it is
# A method that changes the gradient gives it, for each parameter, beside the loss.
Loss = Callable[[Batch], Terms | tuple[Terms, Sequence[Tensor]]]
Result = tuple[dict[str, Tensor], Sequence[Tensor]]  # "loss" and any terms; the gradients
Step = Callable[[Batch], Result]


def computed(loss_of: Loss, parameters: Sequence[Tensor]) -> Step:
    @torch.enable_grad()
    def step(batch: Batch) -> Result:
        given = loss_of(batch)
        terms, own = given if isinstance(given, tuple) else (given, None)
        loss = terms if isinstance(terms, Tensor) else torch.stack(list(terms.values())).sum()
        if own is None:
            gradients = _gradients(loss, parameters)
        else:
            gradients = [x.detach().view_as(like) for x, like in zip(own, parameters, strict=True)]
        named = {} if isinstance(terms, Tensor) else {name: term for name, term in terms.items() if name != "loss"}
        return {name: value.detach() for name, value in ({"loss": loss} | named).items()}, gradients

    return step


def _gradients(loss: Tensor, parameters: Sequence[Tensor]) -> Sequence[Tensor]:
    found = torch.autograd.grad(loss, parameters, allow_unused=True) if loss.requires_grad else [None] * len(parameters)
    if idle := [number for number, gradient in enumerate(found) if gradient is None]:
        raise DecoopError(
            f"The loss does not depend on parameter {idle[0]}, of the shape {tuple(parameters[idle[0]].shape)}. A "
            "tuning acts only through `clip.tuned(tuning)`: its `encode_images`, its `name_encoder` and its `Prompts`."
        )
    return found  # type: ignore[return-value]


class Replayed:
    """`step` as one CUDA graph for each batch size.

    Python does not run again, so the step must not read a tensor's value, draw random numbers on the CPU,
    or use a tensor that is later replaced. The gradients are valid until the next call.
    """

    def __init__(self, step: Step, state: Sequence[Tensor] = ()) -> None:
        """`state` is what the step itself changes."""
        self.step, self.state = step, state
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Batch, Result]] = {}

    def __call__(self, batch: Batch) -> Result:
        if (size := len(batch.rows)) not in self.graphs:
            # A recording only sees the current card.
            with torch.cuda.device(device := batch.rows.device), torch.random.fork_rng([device]):
                self.graphs[size] = self._record(batch)
        graph, inputs, (losses, gradients) = self.graphs[size]
        for recorded, given in zip(inputs.tensors, batch.tensors, strict=True):
            recorded.copy_(given)
        graph.replay()
        return {name: value.clone() for name, value in losses.items()}, gradients

    def _record(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Result]:
        features, labels, rows, pixels, *draws = (tensor.clone() for tensor in batch.tensors)
        inputs, before = Batch(features, labels, rows, tuple(draws), pixels), [tensor.clone() for tensor in self.state]
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.step(inputs)  # whatever is made on first use must exist before the recording
            for tensor, value in zip(self.state, before, strict=True):
                tensor.detach().copy_(value)
        # The graphs never run at once, so they share their working memory.
        pool = next((other.pool() for other, *_ in self.graphs.values()), None)
        with torch.cuda.graph(graph, pool, stream):
            result = self.step(inputs)
        return graph, inputs, result
