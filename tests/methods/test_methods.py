import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from decoop.evaluation import theorem
from decoop.inputs.classes import Classes
from decoop.methods import decoop, dept, ship
from decoop.training import detectors
from decoop.training.data import TrainingData
from decoop.training.recipe import Recipe
from decoop.training.shots import Shots
from support import NAMES


def test_detectors_hold_out_every_third_class_and_are_topped_up_with_a_name():
    assert detectors.known_names(5, 3).int().tolist() == [[1, 1, 1, 0, 1], [1, 1, 1, 1, 0], [1, 1, 0, 1, 1]]
    assert detectors.known_names(6, 3).int().tolist() == [[0, 1, 1, 0, 1, 1], [1, 0, 1, 1, 0, 1], [1, 1, 0, 1, 1, 0]]
    assert detectors.held_out(torch.tensor([0, 3, 4]), 3).int().tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_a_batch_of_one_group_trains_without_nan(tiny_clip):
    features = tiny_clip.encode_names("{}", NAMES[:3])
    contexts = torch.zeros(3, 4, 32, device=features.device)
    shots = Shots(features, torch.arange(3, device=features.device))
    data = TrainingData(tiny_clip, Classes(tuple(NAMES[:3])), shots, seed=0, recipe=Recipe(2, 1, 0.002))
    decoop.train_detectors(data, contexts, decoop.DeCoOp.Options(detector_epochs=2))
    assert contexts.isfinite().all()
    assert contexts.flatten(1).any(dim=1).all()


def torch_rates(make_scheduler, steps):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.002)
    scheduler, rates = make_scheduler(optimizer), []
    for _ in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


def test_the_authors_cosine_steps_after_every_batch_and_rises_again():
    rates = [Recipe(100, 32, 0.002, schedule="cosine_per_batch").rate(step, 3) for step in range(300)]
    assert rates == pytest.approx(
        torch_rates(lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 100), 300), abs=1e-9
    )
    assert (rates[100], rates[200]) == pytest.approx((0, 0.002))


@pytest.mark.parametrize(
    ("options", "make_scheduler"),
    [
        ({"schedule": "cosine"}, lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 10)),
        ({"schedule": "single_step", "milestones": (3,)}, lambda o: torch.optim.lr_scheduler.StepLR(o, 3)),
        ({"schedule": "multi_step", "milestones": (2, 7)}, lambda o: torch.optim.lr_scheduler.MultiStepLR(o, [2, 7])),
    ],
)
def test_dassl_schedules_start_after_the_warm_up(options, make_scheduler):
    recipe = Recipe(10, 32, 0.002, warmup_epochs=1, **options)
    assert [recipe.rate(2 * epoch + 1, 2) for epoch in range(10)] == pytest.approx(
        [1e-5, *torch_rates(make_scheduler, 9)]
    )


def test_short_last_batch():
    assert Recipe(1, 32, 0.1).steps_per_epoch(80) == 3
    assert [Recipe(1, 32, 0.1, drop_last=True).steps_per_epoch(images) for images in (80, 5)] == [2, 1]


def test_dept_routes_by_the_best_or_the_summed_probability():
    zero_shot = torch.tensor([[0.3, 0.3, 0.4], [0.4, 0.2, 0.4], [0.1, 0.1, 0.8]]).log()
    tuned = torch.tensor([[0.1, 0.8, 0.1]] * 3).log()
    by_best, by_sum = (dept.route(tuned, zero_shot, 2, detector) for detector in ("max", "sum"))
    assert by_best.log_probs.argmax(dim=1).tolist() == [2, 1, 2]  # a tie goes to base
    assert by_sum.log_probs.argmax(dim=1).tolist() == [1, 1, 2]
    assert by_sum.base_score.tolist() == pytest.approx([0.6, 0.6, 0.2])
    assert dept.route(tuned, zero_shot, 3, "max").log_probs.equal(tuned)
    assert dept.route(tuned, zero_shot, 0, "sum").log_probs.equal(zero_shot)


def test_theorem_terms_by_hand():
    zero_shot = np.log([[0.3, 0.3, 0.2, 0.2], [0.1, 0.1, 0.6, 0.2]])
    tuned = np.log([[0.45, 0.05, 0.25, 0.25], [0.7, 0.1, 0.1, 0.1]])
    terms = theorem.measure(theorem.losses(zero_shot, tuned, np.array([0, 2]), 2), np.array([0, 2]) < 2)
    epsilon, delta, tuned_part = -math.log(0.6 * 0.8) / 2, math.log(2), -math.log(0.9)
    assert terms == pytest.approx(
        {
            "alpha": 0.5,
            "epsilon": epsilon,
            "delta": delta,
            "Delta": delta - tuned_part,
            "zero_shot_bound": epsilon + delta,
            "zero_shot_loss": -math.log(0.3 * 0.6) / 2,
            "dept_bound": epsilon + delta - (delta - tuned_part) / 2,
            "dept_loss": epsilon + (tuned_part - math.log(0.75)) / 2,
        }
    )


def test_ships_generator_learns_to_give_each_class_its_features(tiny_clip):
    classes, device = Classes(tuple(NAMES[:2])), tiny_clip.device
    centres = tiny_clip.encode_names("an odd sketch of a {}.", classes.base)
    labels = torch.arange(16, device=device) % 2
    latents = torch.randn(16, ship.LATENT, generator=torch.Generator().manual_seed(0)).to(device)

    def closeness(epochs):
        data = TrainingData(tiny_clip, classes, Shots(centres[labels], labels), seed=0, recipe=Recipe(1, 16, 1.0))
        generate = ship.fit_generator(data, ship.SHIP.Options(generator_epochs=epochs))
        return F.cosine_similarity(generate(latents, labels), centres[labels]).mean()

    assert 1 - closeness(40) < (1 - closeness(1)) / 2
