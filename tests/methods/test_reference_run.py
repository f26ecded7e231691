"""Against one short run of the DeCoOp authors' code (WNJXYK/DeCoOp at 96a8812), on the real ViT-B/32."""

import numpy as np
import pytest
import torch

from decoop.datasets.embeddings import Embeddings
from decoop.evaluation.metrics import compute_metrics, judge
from decoop.methods.decoop import DeCoOp
from decoop.model.model import Model
from decoop.training.detectors import detector_scores, known_names
from decoop.training.prompts import Prompts
from support import DATA, result_in


def test_the_trainer_gives_the_authors_numbers(decoop, real_clip, monkeypatch, tmp_path):
    run = np.load(DATA / "reference_run.npz")
    names, num_base = tuple(map(str, run["classnames"])), int(run["num_base"])

    def tensor(key):
        return torch.from_numpy(run[key]).to(real_clip.device)

    starts = iter([tensor("detector_init"), tensor("classifier_init")])
    monkeypatch.setattr(DeCoOp.Options, "start", lambda *_: next(starts))
    arrays = (run[f"{split}_{part}"] for split in ("train", "test") for part in ("features", "labels"))
    Embeddings("ViT-B/32", "{}", list(names), *arrays).save(tmp_path / "reference.npz")
    keys = ["OPTIM.MAX_EPOCH", 12, "TRAINER.DECOOP.DETECTOR_EPOCHS", 12, "DATALOADER.TRAIN_X.BATCH_SIZE", 80]
    decoop(
        "train",
        "--trainer",
        "DeCoOp",
        "--dataset",
        "reference.npz",
        "--output-dir",
        "run",
        "--precision",
        "fp32",
        *keys,
    )
    model = Model.load(tmp_path / "run")
    features = tensor("test_features").float()
    log_probs, base_score = (part.cpu().numpy() for part in model.scorer(real_clip, model.classes)(features))
    logits = features @ Prompts(real_clip, names, 16).weights(model.method.detectors.to(features.device))
    scores = detector_scores(logits, known_names(num_base, 3).to(logits.device))

    np.testing.assert_allclose(model.method.thresholds, run["thresholds"], atol=1e-3, rtol=0)
    np.testing.assert_allclose(scores.T.cpu(), run["test_scores"], atol=1e-3, rtol=0)
    np.testing.assert_allclose(np.exp(log_probs), run["test_probabilities"], atol=1e-3, rtol=0)
    metrics = result_in(tmp_path / "run")["metrics"]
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
