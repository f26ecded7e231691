"""What a method's author may get wrong ends in the right number or in an error, never in a wrong number."""

import logging
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from decoop.api import CoOp, DecoopError, Group, Method, OpenWorldClassifier, Prediction, Recipe, without_detector
from decoop.backbone.clip import load_backbone
from decoop.config.config import Config
from decoop.model.model import Model
from decoop.runs import checkpoints
from support import NAMES, PROJECT, picture, predictions_in, result_in

IMAGES, LABELS = [picture(n % 3, n) for n in range(12)], NAMES[:3] * 4
PROGRAD = f"{PROJECT}/examples/prograd.py:ProGrad"
CROPS = ("random_resized_crop", "normalize")


class Shift(Method):
    """The methods below differ from it in `train` or in `answer`."""

    shift: Tensor

    recipe = Recipe(epochs=4, batch_size=4, lr=0.01, momentum=0.9)
    any_backbone = True

    @classmethod
    def fit(cls, data, options):
        model, texts = (
            cls(torch.zeros(data.clip.dim, device=data.clip.device)),
            data.clip.encode_names("{}", data.classes.base),
        )
        return (
            model.train(
                data, lambda batch: F.cross_entropy(10 * (batch.features + model.shift) @ texts.T, batch.labels)
            )
            or model
        )

    def train(self, data, loss):
        data.minimise("shift", loss, [self.shift], model=self)

    def answer(self, logits, num_base):
        return without_detector(logits, num_base)

    def scorer(self, clip, classes):
        texts = clip.encode_names("{}", classes.names)
        return lambda features: self.answer(10 * (features + self.shift) @ texts.T, len(classes.base))


def shift_in(folder):
    return Model.load(folder).method.shift


@pytest.fixture
def sweep(decoop, root, tiny):
    flags = ["--datasets", "eurosat", "--shots", 4, "--root", root, "--backbone", tiny]
    return lambda *words, **expected: decoop("sweep", *flags, "--seeds", 1, *words, **expected)


@pytest.fixture
def kill(monkeypatch):
    """The next run saves a checkpoint after each step, and dies after the given number of steps."""

    def after(count):
        steps, left = checkpoints.Checkpoints.steps, [count]

        def dying(*arguments):
            for step in steps(*arguments):
                left[0] -= 1
                if left[0] == -1:
                    raise KeyboardInterrupt
                yield step

        monkeypatch.setattr(checkpoints, "SECONDS_PER_CHECKPOINT", 0)
        monkeypatch.setattr(checkpoints.Checkpoints, "steps", dying)

    return after


def test_a_subclass_takes_its_parents_keys_unless_it_has_its_own(sweep, tmp_path):
    (tmp_path / "shared.yaml").write_text("TRAINER: {COOP: {CTX_INIT: a photo of a}}\nOPTIM: {MAX_EPOCH: 1}")
    done = sweep("--trainers", "CoOp", PROGRAD, "GMoP", "--cfg", "shared.yaml")
    runs = {name: result_in(next(tmp_path.glob(f"output/*/{name}/*/seed1"))) for name in ("ProGrad", "GMoP")}
    assert runs["ProGrad"]["settings"]["TRAINER.PROGRAD.CTX_INIT"] == "a photo of a"
    assert (runs["ProGrad"]["ignored"], runs["GMoP"]["ignored"]) == ([], ["TRAINER.COOP.CTX_INIT"])
    assert "TRAINER.COOP.CTX" in done.out
    own = Config({"TRAINER.NAME": PROGRAD, "TRAINER.COOP.N_CTX": 8}, {"TRAINER.PROGRAD.N_CTX": 2})
    assert (own.options().n_ctx, own.unused()) == (2, ["TRAINER.COOP.N_CTX"])
    sweep(
        "--trainers", PROGRAD, "--vary", "TRAINER.COOP.N_CTX", 2, 3, "--output", "varied", "--set", "OPTIM.MAX_EPOCH", 1
    )
    assert [Model.load(run).method.context.shape[1] for run in sorted(tmp_path.glob("varied/*/*/*/seed1"))] == [2, 3]


def test_each_call_of_a_stage_trains_on_other_batches_and_resumes(train, kill, tmp_path):
    rows = []

    class Epochs(Shift):
        def train(self, data, loss):
            for _ in range(3):
                data.minimise("shift", loss, [self.shift], Recipe(1, 4, 0.01))
                rows.append(self.shift.clone())

    train("Epochs", "whole")
    assert not rows[0].equal(rows[1]) and not rows[1].equal(rows[2])
    kill(4)
    train("Epochs", "broken", status=130)
    assert "Resuming the shift (2) after step 1" in train("Epochs", "broken").out
    assert shift_in(tmp_path / "broken").equal(rows[2].cpu())


@pytest.mark.parametrize("kind", ["registered", "in place", "rebound", "counter"])
def test_a_moving_average_survives_a_kill(train, kill, tmp_path, kind):
    class Averaged(Shift):
        def train(self, data, loss):
            average, calls = torch.zeros_like(self.shift), 0

            def averaging(batch):
                nonlocal average, calls
                calls += kind == "counter"
                if kind == "rebound":
                    average = average.lerp(self.shift.detach(), 0.1)
                elif kind != "counter":
                    average.lerp_(self.shift.detach(), 0.1)
                return loss(batch) * (1 + calls) * F.dropout(torch.ones(()), 0.5)

            data.minimise("shift", averaging, [self.shift], state=[average] if kind == "registered" else [])
            self.shift += average

    train("Averaged", "whole")
    kill(7)
    train("Averaged", "broken", status=130)
    log = train("Averaged", "broken").out
    assert shift_in(tmp_path / "broken").equal(shift_in(tmp_path / "whole"))
    assert ("after step 7" in log) == (kind == "registered") != ("keeps state that" in log)


PARENT = """
from decoop.api import CoOp
from helpers.numbers import EPOCHS
class Parent(CoOp):
    pass
"""


def test_a_runs_identity_covers_the_users_other_modules(sweep, decoop, forget_methods, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "helpers").mkdir()
    (tmp_path / "parent.py").write_text(PARENT)
    (tmp_path / "child.py").write_text("import parent\nclass Child(parent.Parent): pass")
    for seed in (1, 2):
        (tmp_path / "helpers/numbers.py").write_text(f"EPOCHS = {seed}")
        sweep("--trainers", "child:Child", "--seeds", seed, "--set", "OPTIM.MAX_EPOCH", 1)
        forget_methods()
        del sys.modules["helpers"], sys.modules["helpers.numbers"]
    rows = [line.split("|") for line in decoop("report", "output").out.splitlines() if line.startswith("| Child")]
    assert [row[3].split()[0] for row in rows] == ["1", "1"]
    sweep("--trainers", "child:Child", "--set", "OPTIM.MAX_EPOCH", 1, fails="IMPORTS was", status=1)
    del sys.modules["helpers"], sys.modules["helpers.numbers"]


def test_test_images_come_in_an_order_that_the_seed_decides(train, tmp_path):
    class ByPlace(Shift):
        def answer(self, logits, num_base):
            return Prediction(logits.log_softmax(dim=1), torch.arange(len(logits)).to(logits) / 100)

    places = []
    for run, seed in (("first", 1), ("again", 1), ("other", 2)):
        train("ByPlace", run, "--seed", seed)
        saved = predictions_in(tmp_path / run)
        assert (np.diff(saved["labels"]) >= 0).all()
        places.append(saved["base_score"].argsort().tolist())
    assert places[0] == places[1] != places[2]
    assert abs(np.corrcoef(places[0], range(24))[0, 1]) < 0.6


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda logits: without_detector(logits[:, :2], 2), "must answer for all"),
        (lambda logits: Prediction(logits, logits[:, 0]), "do not sum to 1"),
        (lambda logits: without_detector(logits * torch.nan, 3), "NaN"),
        (lambda logits: Prediction(logits.log_softmax(dim=1), logits[:, 0] * torch.nan), "NaN"),
        (lambda logits: logits, "must return a Prediction"),
    ],
)
def test_a_scorers_answers_are_checked(train, tiny, spoil, message):
    class Spoiled(Shift):
        def answer(self, logits, num_base):
            return spoil(logits)

    train("Spoiled", "run", fails=message)
    train("DePt", "dept", "TRAINER.DEPT.TUNED", "Spoiled", fails=message)
    with pytest.raises(DecoopError, match=message):
        OpenWorldClassifier(trainer=Spoiled, backbone=tiny).fit(IMAGES, LABELS).predict(IMAGES)


def test_a_stages_own_crops_apply(train):
    differences = []

    class Cropping(Shift):
        def train(self, data, loss):
            def noting(batch):
                differences.append(float((batch.features - data.shots.features[batch.rows]).abs().max()))
                return loss(batch)

            data.minimise("plain", noting, [self.shift], Recipe(1, 12, 0.01))
            data.minimise("cropped", noting, [self.shift], Recipe(1, 12, 0.01, transforms=CROPS))

    train("Cropping", "run")
    assert differences[0] == 0 and differences[1] > 0.01


@pytest.mark.parametrize(
    ("fail", "shown"), [(lambda: sys.exit(0), "sys.exit"), (lambda: Path("absent").read_text(), "FileNotFoundError")]
)
def test_an_error_in_a_users_code_has_a_traceback_at_once_and_in_the_log(root, tiny, capsys, tmp_path, fail, shown):
    from decoop.cli.main import main

    class Failing(Shift):
        def train(self, data, loss):
            fail()

    flags = ["--root", str(root), "--backbone", tiny]
    assert main(["sweep", "--trainers", "Failing", "CLIP", "--datasets", "eurosat", "--seeds", "1", *flags]) == 1
    for text in (
        capsys.readouterr().err.partition("[2/2]")[0],
        next(tmp_path.glob("output/*/Failing/*/*/log.txt")).read_text(),
    ):
        assert "Traceback" in text and shown in text and "in train\n" in text
    with pytest.raises((RuntimeError, FileNotFoundError)):
        main(["train", "--trainer", "Failing", "--dataset", "eurosat", *flags])


@pytest.mark.parametrize(
    ("trainer", "chosen"), [("GDA", ["base_alpha", "new_alpha"]), ("TipAdapter", ["closed", "open"])]
)
def test_weights_are_chosen_on_features_from_before_the_adapting(train, tmp_path, trainer, chosen):
    train(trainer, "frozen")
    train(trainer, "adapted", f"TRAINER.{trainer.upper()}.ADAPT", True)
    frozen, adapted = (vars(Model.load(tmp_path / run).method) for run in ("frozen", "adapted"))
    assert [adapted[name] for name in chosen] == [frozen[name] for name in chosen]


def test_the_log_has_named_terms_and_what_a_method_says(train, tmp_path):
    class Talking(Shift):
        def train(self, data, loss):
            print("printed")
            logging.getLogger("mine").info("logged")
            data.minimise(
                "shift", lambda batch: {"fit": 0 * loss(batch) + 2, "size": self.shift.sum() * 0 + 1}, [self.shift]
            )

    shown = train("Talking", "run").out
    for text in (shown, (tmp_path / "run/log.txt").read_text()):
        assert [
            text.count(f"{line}\n") for line in ("printed", "logged", "4/4, loss 3.0000, fit 2.0000, size 1.0000")
        ] == [1] * 3
    events = b"".join(path.read_bytes() for path in (tmp_path / "run/tensorboard").iterdir())
    assert b"train/size/shift" in events


def test_groups_have_their_own_rates(train, tmp_path):
    class Grouped(Shift):
        def train(self, data, loss):
            one, other = (torch.zeros((), device=data.clip.device) for _ in range(2))
            data.minimise("shift", lambda _: one + other, [one, Group([other], lr=0.5)], Recipe(1, 12, 0.01))
            self.shift[:2] = torch.stack([one, other])

    train("Grouped", "run")
    assert shift_in(tmp_path / "run")[:2].tolist() == pytest.approx([-0.01, -0.5])
    assert result_in(tmp_path / "run")["cost"]["parameters"] == 2


def test_the_best_epoch_on_the_validation_images_is_kept(train, kill, monkeypatch, tmp_path):
    seen = []

    class Watched(Shift):
        def train(self, data, loss):
            assert [path.rpartition("/")[2] for path in data.validation.images] == ["6.jpg"] * 3
            assert data.validation.features.shape == (3, data.clip.dim) and data.validation.labels.tolist() == [0, 1, 2]
            data.minimise("shift", loss, [self.shift], model=self)

    assert "val_accuracy" in train("Watched", "real", "TEST.FINAL_MODEL", "best_val").out
    accuracies = iter([10, 30, 30, 20] * 2)
    monkeypatch.setattr(
        "decoop.model.fitting._validation_accuracy",
        lambda _, own: seen.append(own.shift.detach().cpu().clone()) or next(accuracies),
    )
    train("Watched", "best", "TEST.FINAL_MODEL", "best_val")
    kill(7)
    train("Watched", "broken", "TEST.FINAL_MODEL", "best_val", status=130)
    train("Watched", "broken", "TEST.FINAL_MODEL", "best_val")
    assert shift_in(tmp_path / "best").equal(seen[1]) and shift_in(tmp_path / "broken").equal(seen[1])
    train(
        "Shift", "leak", "TEST.FINAL_MODEL", "best_val", "TEST.SPLIT", "val", fails="apart from those that are tested"
    )
    train(
        PROGRAD,
        "unsaid",
        "TEST.FINAL_MODEL",
        "best_val",
        "OPTIM.MAX_EPOCH",
        1,
        fails="must give `minimise` its `model`",
    )


def test_predictions_hold_enough_for_another_metric(train, monkeypatch, tmp_path):
    train("CLIP", "all")
    monkeypatch.setattr("decoop.runs.testing.KEPT_SCORES", 0)
    monkeypatch.setattr("decoop.runs.testing.FEWEST_KEPT", 2)
    train("CLIP", "two")
    whole, two = predictions_in(tmp_path / "all"), predictions_in(tmp_path / "two")
    np.testing.assert_allclose(np.exp(whole["top_log_probs"]).sum(axis=1), 1, atol=1e-5)
    is_label = whole["top_labels"] == whole["labels"][:, None]
    assert two["top_labels"].shape == (24, 2) and (two["top_labels"][:, 0] == two["predicted"]).all()
    assert (two["label_rank"] == 1 + is_label.argmax(axis=1)).all()
    np.testing.assert_array_equal(two["label_log_prob"], whole["top_log_probs"][is_label])


def test_a_run_records_its_cost(train, tmp_path):
    train("CoOp", "cold")
    train("CoOp", "warm")
    cold, warm = (result_in(tmp_path / run)["cost"] for run in ("cold", "warm"))
    assert cold["parameters"] == 16 * 32 and cold["images_per_second"] > 0 and "images_per_second" not in warm


def train_a_norm(clip, data, loss):
    data.minimise("norm", loss, [clip.model.ln_final.weight])


EDITS = {
    "trained": train_a_norm,
    "merged": lambda clip, *_: clip.model.visual.transformer.resblocks[0].attn.in_proj_weight.data.add_(0.1),
    "hooked": lambda clip, *_: clip.model.visual.ln_post.register_forward_hook(lambda *call: 2 * call[2]),
    "replaced": lambda clip, *_: setattr(clip.model.visual, "ln_post", torch.nn.Identity()),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("place", ["fit", "scorer"])
def test_an_edit_of_the_backbone_stops_that_run_and_reaches_no_other(train, monkeypatch, tmp_path, edit, place):
    class Editing(Shift):
        def train(self, data, loss):
            if place == "fit" or edit == "trained":
                EDITS[edit](data.clip, data, loss)
                data.views(1, (0.5, 1.0))

        def scorer(self, clip, classes):
            EDITS[edit](clip)
            return super().scorer(clip, classes)

    train("CLIP", "before")
    monkeypatch.setenv("DECOOP_CACHE", str(tmp_path / "cold"))
    train("Editing", "run", fails="make the method a `Tuning`")
    train("CLIP", "after")
    np.testing.assert_array_equal(*(predictions_in(tmp_path / run)["probability"] for run in ("before", "after")))


MINE = """
from decoop.api import Method, without_detector
class Mine(Method):
    any_backbone = True
    @classmethod
    def fit(cls, data, options):
        return cls()
    def scorer(self, clip, classes):
        return lambda x: without_detector(x[:, {} :][:, : len(classes.names)], len(classes.base))
"""


def test_two_classes_of_one_name_stay_two(sweep, tiny, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path[:])
    for number in (1, 2):
        (tmp_path / f"v{number}.py").write_text(MINE.format(number))
    sweep("--trainers", "v1:Mine", "v2:Mine", fails="Two methods are called Mine: v1:Mine and v2:Mine")
    for kind in (sys.modules["v1"].Mine, sys.modules["v2"].Mine):
        classifier = OpenWorldClassifier(trainer=kind, backbone=tiny).fit(IMAGES, LABELS)
        classifier.save("model.safetensors")
        loaded = OpenWorldClassifier.load("model.safetensors")
        assert {type(own.model_.method) for own in (classifier, loaded)} == {
            type(loaded.fit(IMAGES, LABELS).model_.method),
            kind,
        }


def test_a_users_class_may_have_the_name_of_a_later_built_in_method(train, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "probe.py").write_text(MINE.format(0).replace("Mine", "LinearProbe"))
    train("probe:LinearProbe", "run")
    train("OPT", "again", "--model-dir", "run", "TRAINER.OPT.TUNED", "probe:LinearProbe")
    assert type(Model.load(tmp_path / "again").method).__module__ == "probe"
    assert result_in(tmp_path / "again")["metrics"] == result_in(tmp_path / "run")["metrics"]


@pytest.mark.usefixtures("float32")
def test_a_dept_run_with_descriptions_reports_on_the_model_that_it_saves(train, root, tmp_path):
    (tmp_path / "texts.csv").write_text(
        "label,description\n" + "".join(f"{name},thing {n}\n" for n, name in enumerate(NAMES))
    )
    train("DePt", "run", "DATASET.DESCRIPTIONS", "texts.csv")
    saved, classifier = predictions_in(tmp_path / "run"), OpenWorldClassifier.load("run")
    paths = [root / name for name in saved["images"]]
    assert classifier.predict(paths).tolist() == saved["classnames"][saved["predicted"]].tolist()
    np.testing.assert_allclose(classifier.base_score(paths), saved["base_score"], atol=1e-4)


def test_descriptions_stay_with_their_classifier_and_out_of_the_cache(tiny):
    from decoop.backbone.vocabulary import TEMPLATE, encode_vocabulary, general_words

    word, clip = general_words()[5], load_backbone(tiny)
    classifier = OpenWorldClassifier(backbone=tiny, descriptions={word: ["a pink bird"]}).fit(IMAGES, LABELS)
    torch.testing.assert_close(
        encode_vocabulary(clip)[5], clip.encode_names(TEMPLATE, [word])[0].cpu(), atol=2e-3, rtol=0
    )
    added = classifier.add_classes(descriptions={"SKU-7": ["a grey heron"]}).model_.descriptions
    assert classifier.fit(IMAGES, LABELS).model_.descriptions == added and len(added) == 2


def test_a_loaded_coop_with_initial_words_can_be_fitted_again(tiny):
    options = {"TRAINER.COOP.CTX_INIT": "a photo of a", "OPTIM.MAX_EPOCH": 1}
    first = OpenWorldClassifier(trainer=CoOp, backbone=tiny, options=options).fit(IMAGES, LABELS)
    first.save("model.safetensors")
    assert OpenWorldClassifier.load("model.safetensors").fit(IMAGES, LABELS).model_.digest() == first.model_.digest()


def test_words_does_not_take_gdas_images_for_a_context(train, decoop):
    train("GDA", "run")
    decoop("words", "run", fails="has no learned context")
