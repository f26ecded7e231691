import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

from decoop.api import Classes, Shots, TrainingData
from decoop.methods.linear_probe import LinearProbe
from support import NAMES


def fitted(clip, classes, shots, **options):
    rng, labels = torch.Generator().manual_seed(0), torch.arange(classes * shots) % classes
    features = torch.randn(classes, 32, generator=rng)[labels] + 0.3 * torch.randn(len(labels), 32, generator=rng)
    own = Shots(F.normalize(features, dim=1).to(clip.device), labels.to(clip.device))
    return LinearProbe.fit(
        TrainingData(clip, Classes(tuple(NAMES[:classes])), own), LinearProbe.Options(**options)
    ), own


@pytest.mark.parametrize("classes", [2, 3])
def test_among_base_classes_it_is_logistic_regression(tiny_clip, classes):
    model, shots = fitted(tiny_clip, classes, 8, cs=[3.0])
    features = shots.features.cpu().double()
    expected = LogisticRegression(C=3).fit(features, shots.labels.cpu()).predict_log_proba(features)
    log_probs = model.scorer(tiny_clip, Classes(tuple(NAMES[:classes])))(shots.features).log_probs
    torch.testing.assert_close(log_probs.cpu(), torch.tensor(expected).float())


@pytest.mark.parametrize(("shots", "chosen"), [(1, 0.01), (2, 100.0), (8, 100.0)])
def test_the_penalty_is_chosen_on_withheld_shots_if_there_are_any(tiny_clip, shots, chosen):
    searched, fixed = (fitted(tiny_clip, 3, shots, cs=cs)[0] for cs in ([0.01, 100.0, 0.1], [chosen]))
    assert searched.probe.weight.equal(fixed.probe.weight)


@pytest.mark.parametrize("classes", [1, 3])
def test_zero_shot_picks_the_group_and_the_new_class(tiny_clip, classes):
    model, _ = fitted(tiny_clip, classes, 4)
    texts = tiny_clip.encode_names(model.template, NAMES)
    answers = model.scorer(tiny_clip, Classes(tuple(NAMES[:classes]), tuple(NAMES[classes:])))(texts).log_probs
    assert answers.argmax(dim=1).tolist() == [*model.probe(texts[:classes]).argmax(dim=1).tolist(), *range(classes, 6)]
