"""Against one short run of the DeCoOp authors' code (WNJXYK/DeCoOp at 96a8812), on the real ViT-B/32."""

import numpy as np
import pytest
import torch

from decoop.evaluation.metrics import compute_metrics, judge
from decoop.methods import decoop
from decoop.methods.base import Classes, Shots
from decoop.methods.prompts import Prompts
from decoop.methods.recipe import Recipe
from decoop.methods.training import Training
from support import DATA


def test_decoop_gives_the_authors_numbers(real_clip):
    run = np.load(DATA / "reference_run.npz")
    names, num_base = tuple(map(str, run["classnames"])), int(run["num_base"])
    classes = Classes(names[:num_base], names[num_base:])

    def tensor(key):
        return torch.from_numpy(run[key]).to(real_clip.device)

    model = decoop.fit(
        real_clip,
        classes.base,
        Training(Shots(tensor("train_features").float(), tensor("train_labels")), seed=0),
        detectors=tensor("detector_init"),
        classifiers=tensor("classifier_init"),
        margin=0.4,
        detector_recipe=Recipe(epochs=12, batch_size=80, lr=0.002),
        recipe=Recipe(epochs=12, batch_size=80, lr=0.002, schedule="cosine_per_batch"),
    )
    features = tensor("test_features").float()
    log_probs, base_score = (part.cpu().numpy() for part in model.scorer(real_clip, classes)(features))
    logits = features @ Prompts(real_clip, names, 16).weights(model.detectors)
    scores = decoop.detector_scores(logits, decoop.known_names(num_base, 3).to(logits.device))

    np.testing.assert_allclose(model.thresholds.cpu(), run["thresholds"], atol=1e-3, rtol=0)
    np.testing.assert_allclose(scores.T.cpu(), run["test_scores"], atol=1e-3, rtol=0)
    np.testing.assert_allclose(np.exp(log_probs), run["test_probabilities"], atol=1e-3, rtol=0)
    metrics = compute_metrics(judge(log_probs, base_score, run["test_labels"], num_base))
    for name in ("accuracy", "base", "new"):
        assert metrics[name] == pytest.approx(float(run[name]))
    # AUROC counts ordered pairs. In six of the 10,290 the authors' own scores are under 1e-4 apart (the
    # closest 2e-6), so rounding decides those. Every other pair has to be in the authors' order.
    theirs, is_base = run["test_scores"].max(axis=1), run["test_labels"] < num_base
    gaps, their_gaps = (score[is_base, None] - score[~is_base] for score in (base_score, theirs))
    decided = np.abs(their_gaps) >= 1e-4
    assert (~decided).sum() == 6
    np.testing.assert_array_equal(np.sign(gaps[decided]), np.sign(their_gaps[decided]))
    from_their_scores = compute_metrics(judge(log_probs, theirs, run["test_labels"], num_base))
    assert from_their_scores["auroc"] == pytest.approx(float(run["auroc"]))
