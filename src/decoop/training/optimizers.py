"""A recipe's optimiser, on torch's own update functions. Its optimiser classes import its compiler, which is slow."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from decoop.training.recipe import Recipe


class Optimizer:
    def __init__(self, parameters: Sequence[Tensor], recipe: Recipe) -> None:
        self.parameters, self.recipe = list(parameters), recipe
        if recipe.optimizer == "sgd":
            names = ["momentum_buffer"] if recipe.momentum else []
        else:
            names = ["step", "exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * (recipe.optimizer == "amsgrad")
        # Under torch's names, a tensor for each parameter.
        self.state = {
            name: [torch.zeros(()) if name == "step" else torch.zeros_like(parameter) for parameter in parameters]
            for name in names
        }

    @property
    def tensors(self) -> dict[str, Tensor]:
        """All that steps change, under the names that a checkpoint gives them."""
        named = {f"parameter.{number}": parameter.detach() for number, parameter in enumerate(self.parameters)}
        for name, tensors in self.state.items():
            named |= {f"optimizer.{number}.{name}": tensor for number, tensor in enumerate(tensors)}
        return named

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], lr: float) -> None:
        recipe, state = self.recipe, self.state
        shared: dict[str, Any] = {"lr": lr, "weight_decay": recipe.weight_decay, "maximize": False}
        if recipe.optimizer == "sgd":
            buffers: list[Any] = state.get("momentum_buffer", [])
            shared |= {"momentum": recipe.momentum, "dampening": 0.0, "nesterov": recipe.nesterov}
            sgd(self.parameters, list(gradients), buffers, **shared)
        else:
            moments = state["exp_avg"], state["exp_avg_sq"], state.get("max_exp_avg_sq", [])
            shared |= {"beta1": recipe.beta1, "beta2": recipe.beta2, "eps": recipe.eps}
            update = adamw if recipe.optimizer == "adamw" else adam
            update(self.parameters, list(gradients), *moments, state["step"], amsgrad=bool(moments[2]), **shared)
