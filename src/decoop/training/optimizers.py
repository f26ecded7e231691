"""A recipe's optimiser, on torch's own update functions. Its optimiser classes import its compiler, which is slow."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from decoop.training.recipe import Recipe

MANY_VALUES = 10_000_000  # from which SGD waits for a CPU's memory, and is worth fusing into one pass


class Group:
    """Parameters with their own values for some of the recipe's fields, as in `Group(tensors, lr=1e-5)`."""

    def __init__(self, parameters: Iterable[Tensor], **changes: Any) -> None:
        self.parameters, self.changes = list(parameters), changes


class Optimizer:
    def __init__(self, parameters: Iterable[Tensor | Group], recipe: Recipe) -> None:
        # Bare tensors that follow each other are one group, so that they are updated together.
        groups: list[Group] = []
        bare = None
        for item in parameters:
            if isinstance(item, Group):
                groups.append(item)
            elif groups and groups[-1] is bare:
                groups[-1].parameters.append(item)
            else:
                groups.append(bare := Group([item]))
        self.groups = [_GroupOptimizer(own.parameters, replace(recipe, **own.changes)) for own in groups]
        self.parameters = [parameter.requires_grad_() for group in self.groups for parameter in group.parameters]

    @property
    def tensors(self) -> dict[str, Tensor]:
        """All that steps change, under the names that a checkpoint gives them."""
        named, first = {f"parameter.{number}": own.detach() for number, own in enumerate(self.parameters)}, 0
        for group in self.groups:
            for name, tensors in group.state.items():
                named |= {f"optimizer.{number}.{name}": tensor for number, tensor in enumerate(tensors, first)}
            first += len(group.parameters)
        return named

    def step(self, gradients: Sequence[Tensor], step: int, steps_per_epoch: int) -> None:
        remaining = iter(gradients)
        for group in self.groups:
            own = list(itertools.islice(remaining, len(group.parameters)))
            group.step(own, group.recipe.rate(step, steps_per_epoch))


class _GroupOptimizer:
    def __init__(self, parameters: list[Tensor], recipe: Recipe) -> None:
        self.parameters, self.recipe = parameters, recipe
        is_plain = all(own.is_cpu and own.is_contiguous() for own in parameters)
        self.is_fused = is_plain and sum(map(Tensor.numel, parameters)) >= MANY_VALUES
        names = ["momentum_buffer"] if recipe.momentum else []
        if recipe.optimizer != "sgd":
            names = ["step", "exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if recipe.optimizer == "amsgrad" else [])]
        # Under torch's names, a tensor for each parameter.
        self.state = {
            name: [torch.zeros(()) if name == "step" else torch.zeros_like(parameter) for parameter in parameters]
            for name in names
        }

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], lr: float) -> None:
        recipe, state = self.recipe, self.state
        shared: dict[str, Any] = {"lr": lr, "weight_decay": recipe.weight_decay, "maximize": False}
        if recipe.optimizer == "sgd":
            buffers: list[Any] = state.get("momentum_buffer", [])
            shared |= {"momentum": recipe.momentum, "dampening": 0.0, "nesterov": recipe.nesterov}
            if self.is_fused:  # it walks through memory in order, whatever a tensor's layout
                gradients, shared["fused"] = [own.contiguous() for own in gradients], True
            sgd(self.parameters, list(gradients), buffers, **shared)
        else:
            moments = state["exp_avg"], state["exp_avg_sq"], state.get("max_exp_avg_sq", [])
            shared |= {"beta1": recipe.beta1, "beta2": recipe.beta2, "eps": recipe.eps}
            update = adamw if recipe.optimizer == "adamw" else adam
            update(self.parameters, list(gradients), *moments, state["step"], amsgrad=bool(moments[2]), **shared)
