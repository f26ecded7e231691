from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from decoop.inputs.classes import Classes
from decoop.methods.softdept import method as softdept
from decoop.methods.softdept.batch import _cosine_without_self
from decoop.methods.softdept.episodes import Episode, fit_weights, rehearse
from decoop.methods.softdept.evidence import Evidence, Summary, Terms
from decoop.methods.zeroshot import ZeroShot
from decoop.training.data import PLAIN_TEMPLATE
from decoop.training.shots import Shots
from support import DATA, NAMES


class World:
    """Stands in for CLIP: the images of a class cluster around a point that its name only partly predicts."""

    logit_scale = 100.0

    def __init__(self, num_base=8, num_new=8, dim=128):
        self.generator = torch.Generator().manual_seed(0)
        self.dim, count = dim, num_base + num_new
        names = tuple(str(label) for label in range(count))
        self.classes = Classes(names[:num_base], names[num_base:])
        self.texts = F.normalize(self.noise(1) + 0.5 * self.noise(count), dim=1)
        self.means = self.noise(1) + 0.2 * self.texts + 0.3 * self.noise(count)

    def noise(self, rows):
        return torch.randn(rows, self.dim, generator=self.generator) / self.dim**0.5

    def encode_names(self, template, names):
        return self.texts[[int(name) for name in names]]

    def images(self, counts):
        """`counts[label]` images of each label."""
        labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
        return F.normalize(self.means[labels] + 0.6 * self.noise(len(labels)), dim=1), labels

    def shots(self, each=16):
        return Shots(*self.images([each] * len(self.classes.base)))

    def batch(self, each=40):
        return self.images([each] * len(self.classes.names))

    def fit(self, shots=None, classes=None, transductive=False, seed=1):
        shots, classes = shots or self.shots(), classes or self.classes
        return softdept.fit(self, shots, classes, template="{}", transductive=transductive, seed=seed)

    def predict(self, model, features, classes=None):
        return model.scorer(self, classes or self.classes)(features)

    def accuracy(self, model, features, labels):
        return 100 * float((self.predict(model, features).log_probs.argmax(dim=1) == labels).float().mean())


@pytest.fixture
def world():
    return World()


both_variants = pytest.mark.parametrize("transductive", [False, True])


def assert_valid(prediction, images, classes):
    log_probs, base_score = prediction
    assert log_probs.shape == (images, len(classes.names))
    assert log_probs.isfinite().all()
    assert_close(log_probs.exp().sum(dim=1), torch.ones(images))
    assert_close(base_score, log_probs[:, : len(classes.base)].exp().sum(dim=1))
    assert ((base_score >= 0) & (base_score <= 1)).all()


def test_it_beats_zero_shot_on_real_embeddings(real_clip):
    run = np.load(DATA / "reference_run.npz")
    names, num_base = tuple(map(str, run["classnames"])), int(run["num_base"])
    classes, template = Classes(names[:num_base], names[num_base:]), "a centered satellite photo of {}."
    train, test = (torch.tensor(run[f"{split}_features"]).float().to(real_clip.device) for split in ("train", "test"))
    shots = Shots(train, torch.tensor(run["train_labels"]).long().to(real_clip.device))
    model = softdept.fit(real_clip, shots, classes, template=template, transductive=False, seed=1)
    zero_shot, plain, transductive = (
        np.mean(method.scorer(real_clip, classes)(test).log_probs.argmax(dim=1).tolist() == run["test_labels"])
        for method in (ZeroShot((template,)), model, replace(model, transductive=True))
    )
    assert plain > zero_shot + 0.1
    assert transductive > plain + 0.05


def test_more_shots_help_and_one_beats_none(world):
    batch = world.batch()
    methods = [ZeroShot(("{}",)), *(world.fit(world.shots(each)) for each in (1, 16))]
    zero_shot, one_shot, sixteen_shots = (world.accuracy(method, *batch) for method in methods)
    assert zero_shot < one_shot < sixteen_shots


def test_the_gate_tells_base_from_new(world):
    features, labels = world.batch()
    score = world.predict(world.fit(), features).base_score
    assert (score[labels < 8, None] > score[labels >= 8]).float().mean() > 0.95


def test_fitting_ignores_the_new_names_and_follows_the_seed(world):
    shots = world.shots()
    model = world.fit(shots)
    without_new = world.fit(shots, Classes(world.classes.base))
    assert torch.equal(model.weights, without_new.weights)
    assert_close(vars(model.base), vars(without_new.base), rtol=0, atol=0)
    assert not torch.equal(model.weights, world.fit(shots, seed=2).weights)


@pytest.mark.parametrize(
    ("base", "new"), [(8, 0), (8, 3), (0, 8)], ids=["no new names", "fewer new names", "no base names"]
)
def test_the_odds_between_two_classes_do_not_depend_on_the_other_names(world, base, new):
    model, (features, _) = world.fit(), world.batch(2)
    classes = Classes(world.classes.base[:base], world.classes.new[:new])
    columns = [int(name) for name in classes.names]
    expected = world.predict(model, features).log_probs[:, columns].log_softmax(dim=1)
    assert_close(world.predict(model, features, classes).log_probs, expected, atol=1e-4, rtol=0)


def test_the_hub_penalty_falls_on_a_new_name_that_is_near_the_base_classes(world):
    world.texts[8] = F.normalize(world.texts[:8].mean(dim=0) + world.texts[0], dim=0)
    plain, (images, _) = world.fit(), world.batch(2)
    before, after = (world.predict(own, images).log_probs for own in (plain, replace(plain, hub_penalty=0.15)))
    change = after - before - (after - before)[:, :1]
    assert_close(change[:, :8], torch.zeros(len(images), 8), atol=1e-3, rtol=0)
    assert (change.argmin(dim=1) == 8).all()


def test_only_the_transductive_variant_looks_at_other_images(world):
    plain, (features, _) = world.fit(), world.batch()
    transductive = replace(plain, transductive=True)
    assert (plain.needs_whole_batch, transductive.needs_whole_batch) == (False, True)
    alone = torch.cat([world.predict(plain, image[None]).log_probs for image in features[:5]])
    assert_close(world.predict(plain, features).log_probs[:5], alone, atol=1e-4, rtol=0)
    assert_close(world.predict(transductive, features[:1]).log_probs, alone[:1])
    assert not torch.allclose(world.predict(transductive, features).log_probs[:5], alone, atol=0.1)


def test_the_order_of_a_batch_tells_nothing(world):
    model, (features, _) = world.fit(transductive=True), world.batch()
    order = torch.randperm(len(features), generator=world.generator)
    expected = world.predict(model, features).log_probs[order]
    assert_close(world.predict(model, features[order]).log_probs, expected, atol=1e-3, rtol=0)


def test_a_large_batch_helps(world):
    model, batch = world.fit(), world.batch()
    assert world.accuracy(replace(model, transductive=True), *batch) > world.accuracy(model, *batch) + 5


@pytest.mark.parametrize(
    "batches",
    [
        8 * [16 * [3]],
        [8 * [40]],
        [8 * [0] + 8 * [40]],
        [label * [0] + [40] for label in range(16)],
    ],
    ids=["small", "all base", "all new", "one class"],
)
def test_a_small_or_lopsided_batch_does_no_harm(world, batches):
    plain = world.fit()
    transductive = replace(plain, transductive=True)
    drawn = [world.images(counts) for counts in batches]
    assert np.mean([world.accuracy(transductive, *b) - world.accuracy(plain, *b) for b in drawn]) > -0.5


@both_variants
@pytest.mark.parametrize("num_new", [0, 1, 3])
@pytest.mark.parametrize("counts", [[1], [9], [1, 1], [2, 2], [1, 1, 1, 1, 1], [1, 200, 2, 1, 7]], ids=str)
def test_few_or_uneven_shots(counts, num_new, transductive):
    world = World(len(counts), num_new)
    shots = Shots(*world.images(counts))
    model = world.fit(shots, transductive=transductive)
    features, _ = world.batch(4)
    assert_valid(world.predict(model, features), len(features), world.classes)
    assert world.accuracy(replace(model, transductive=False), shots.features, shots.labels) > 90


@both_variants
@pytest.mark.parametrize("images", [0, 1, 2, 30])
def test_any_batch_size_with_either_group_absent(world, images, transductive):
    model, features = world.fit(transductive=transductive), world.batch(2)[0][:images]
    for classes in (world.classes, Classes(world.classes.base), Classes((), world.classes.new)):
        assert_valid(world.predict(model, features, classes), images, classes)


@both_variants
def test_identical_images_and_names_give_even_odds(world, transductive):
    world.texts[:] = world.texts[0].clone()
    features = world.batch(1)[0][:1].repeat(24, 1)
    model = world.fit(Shots(features, torch.arange(8).repeat(3)), transductive=transductive)
    prediction = world.predict(model, features)
    assert_valid(prediction, 24, world.classes)
    assert_close(prediction.log_probs[:, :8].softmax(dim=1), torch.full((24, 8), 1 / 8))


@pytest.mark.parametrize("jitter", [0, 0.05])
@pytest.mark.parametrize(("each", "copies"), [(6, 3), (2, 600)])
def test_copies_of_an_image_count_once(world, each, copies, jitter):
    shots = world.shots(each)
    extra = shots.features.repeat(copies, 1)
    features = torch.cat([shots.features, F.normalize(extra + jitter * world.noise(len(extra)), dim=1)])
    once, repeated = world.fit(shots), world.fit(Shots(features, shots.labels.repeat(copies + 1)))
    assert repeated.base.counts.tolist() == 8 * [each]
    assert torch.equal(once.weights, repeated.weights)


def test_rehearsal_learns_to_distrust_misleading_names():
    world = World(num_base=40)
    shots, name = world.shots(), Terms._fields.index("name")
    truthful = world.fit(shots)
    misleading = world.fit(shots, Classes(world.classes.base[::-1]))
    assert misleading.weights[name] < 0.7 * truthful.weights[name]


def test_one_shot_leaves_the_prior(world):
    assert world.fit(world.shots(1)).weights.tolist() == pytest.approx(softdept.PRIOR)


def test_a_rehearsed_image_is_never_among_the_shots_that_judge_it(world):
    """With labels drawn at random, only such a leak could make the right class look nearer than the others."""
    features = world.images([400])[0]
    episodes = rehearse(features, torch.arange(40).repeat(10), F.normalize(world.noise(40), dim=1), 100, seed=1)
    look = torch.cat([episode.terms[:, :, Terms._fields.index("look")] for episode in episodes])
    labels = torch.cat([episode.labels for episode in episodes])
    assert len(labels) > 1000
    assert (look.argmax(dim=1) == labels).float().mean() < 2 / 40


def test_newton_agrees_with_autograd(world):
    terms = 3 * torch.randn(60, 5, 3, generator=world.generator)
    labels = (terms.sum(dim=2) + torch.randn(60, 5, generator=world.generator)).argmax(dim=1)
    importance = torch.rand(60, generator=world.generator)
    mean, deviation = torch.tensor([-4.0, 0.5, 1.0]), torch.tensor([4.0, 0.5, 0.0])
    found = fit_weights([Episode(terms, labels, importance)], mean, deviation)

    shift = torch.zeros(3, requires_grad=True)
    optimiser = torch.optim.LBFGS([shift], max_iter=100, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        errors = F.cross_entropy(terms @ (mean + deviation * shift), labels, reduction="none")
        total = importance @ errors + shift @ shift / 2
        total.backward()
        return total

    optimiser.step(loss)
    assert_close(found, mean + deviation * shift.detach(), atol=5e-3, rtol=0)
    assert found[2] == 1


def test_scoring_weighs_the_terms_that_rehearsal_saw(world):
    shots, weights = world.shots(), torch.tensor(softdept.PRIOR)
    base = Summary.of(shots.features, shots.labels, world.texts[:8])
    terms = Evidence(base, world.texts[8:], 100).terms(world.batch(1)[0])
    assert_close(terms.logits(weights), terms.stacked() @ weights)


def test_the_cosine_without_self_is_that_to_a_mean_without_the_image(world):
    images, means, shares = world.noise(6), world.noise(4), torch.rand(6, 4, generator=world.generator)
    expected = F.cosine_similarity(images[:, None], means - shares[:, :, None] * images[:, None], dim=2)
    assert_close(_cosine_without_self(images, means, shares), expected)


def test_the_model_is_linear_in_classes_and_keeps_no_shot():
    def size(num_base, each):
        world = World(num_base)
        return sum(tensor.numel() for tensor in vars(world.fit(world.shots(each)).base).values())

    assert size(10, 2) == size(10, 30)
    assert size(30, 2) - size(20, 2) == size(20, 2) - size(10, 2)


@both_variants
def test_it_runs_on_an_open_clip_model_of_another_size(tiny_clip, transductive):
    classes = Classes(tuple(NAMES[:3]), tuple(NAMES[3:]))
    features, labels = World(3, 0, dim=tiny_clip.dim).batch(8)
    shots = Shots(features.to(tiny_clip.device), labels.to(tiny_clip.device))
    model = softdept.fit(tiny_clip, shots, classes, template=PLAIN_TEMPLATE, transductive=transductive, seed=1)
    prediction = model.scorer(tiny_clip, classes)(shots.features)
    assert {part.device for part in prediction} == {shots.features.device}
    assert_valid([part.cpu() for part in prediction], 24, classes)
