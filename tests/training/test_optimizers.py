"""The optimisers and Otsu's threshold, against the libraries that they stand in for."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.filters import threshold_otsu

from decoop.training.optimizers import Optimizer
from decoop.training.otsu import otsu_threshold
from decoop.training.recipe import Recipe

ADAM = {"betas": (0.8, 0.9), "eps": 1e-4}


@pytest.mark.parametrize(
    ("name", "torch_class", "options"),
    [
        ("sgd", torch.optim.SGD, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.9}),
        ("sgd", torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        ("adam", torch.optim.Adam, ADAM),
        ("amsgrad", torch.optim.Adam, ADAM | {"amsgrad": True}),
        ("adamw", torch.optim.AdamW, ADAM),
    ],
)
def test_steps_equal_torchs_bit_for_bit(tiny_clip, name, torch_class, options):
    rng = torch.Generator().manual_seed(0)

    def draw():
        return [torch.randn(shape, generator=rng).to(tiny_clip.device) for shape in ((3, 4), (5,))]

    ours = draw()
    theirs = [parameter.clone() for parameter in ours]
    momentum = options if name == "sgd" else {}
    optimizer = Optimizer(ours, Recipe(1, 1, 1, name, weight_decay=0.1, beta1=0.8, beta2=0.9, eps=1e-4, **momentum))
    reference = torch_class(theirs, 1, weight_decay=0.1, **options)
    for lr in (0.1, 0.05, 0.0, 0.2):
        gradients, reference.param_groups[0]["lr"] = draw(), lr
        for parameter, gradient in zip(theirs, gradients, strict=True):
            parameter.grad = gradient.clone()
        optimizer.groups[0].step(gradients, lr)
        reference.step()
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    for number, parameter in enumerate(theirs):  # checkpoints of 0.1.0 have torch's names
        for key, value in reference.state[parameter].items():
            assert optimizer.tensors[f"optimizer.{number}.{key}"].equal(value)


@pytest.mark.parametrize("options", [{"momentum": 0}, {"momentum": 0.9}, {"momentum": 0.9, "nesterov": True}])
def test_fused_steps_equal_plain_ones_for_gradients_of_any_layout(monkeypatch, options):
    start, *gradients = torch.randn(4, 20, 30, generator=torch.Generator().manual_seed(0))
    ends = {}
    for many in (1, 1000):
        monkeypatch.setattr("decoop.training.optimizers.MANY_VALUES", many)
        [group] = Optimizer([start.clone()], Recipe(1, 1, 1, "sgd", weight_decay=0.1, **options)).groups
        for gradient in gradients:
            group.step([gradient.T.contiguous().T], 0.1)
        ends[group.is_fused] = group.parameters
    torch.testing.assert_close(ends[True], ends[False])


@given(st.integers(0, 1000), st.integers(3, 8000))
def test_otsus_threshold_equals_scikit_images(seed, count):
    scores = np.random.default_rng(seed).beta(0.5, 0.5, count).astype(np.float32)
    assert otsu_threshold(scores) == threshold_otsu(scores)


@pytest.mark.parametrize("scores", [[0.5], [0.0, 0.0], [1.0, 1 - 6e-8, 1.0]])
def test_scores_too_alike_for_a_histogram_are_all_accepted(scores):
    scores = np.array(scores, np.float32)
    assert otsu_threshold(scores) == scores.min()
