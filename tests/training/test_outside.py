"""Methods and datasets that users bring."""

import itertools
import json
import shutil
import subprocess
import sys
from importlib.metadata import EntryPoint

import numpy as np
import pytest
import torch

from decoop.api import Batch, Classes, DecoopError, Method, OpenWorldClassifier, TrainingData
from decoop.config import registry as methods
from decoop.model.model import Model
from decoop.training.shots import Shots
from decoop.util import outside
from support import NAMES, PROJECT, predictions_in, result_in

ADAPTER = """
import torch
import torch.nn.functional as F
from decoop.api import Field, Method, MethodOptions, Recipe, without_detector

class Adapter(Method):
    layer: dict

    recipe = Recipe(epochs=3, batch_size=4, lr=0.01, optimizer="adam")

    class Options(MethodOptions):
        share: float = Field(0.2, ge=0, le=1)

    @classmethod
    def fit(cls, data, options):
        layer = torch.nn.Linear(data.clip.dim, data.clip.dim, device=data.clip.device)
        model = cls(dict(layer.named_parameters()) | {"share": options.share})
        score = model.scorer(data.clip, data.classes)
        data.minimise("layer", lambda batch: F.nll_loss(score(batch.features)[0], batch.labels), [*layer.parameters()])
        return model

    def scorer(self, clip, classes):
        texts = clip.logit_scale * clip.encode_names("a {}.", classes.names).T
        layer = self.layer
        shift = lambda x: x + layer["share"] * F.linear(x, layer["weight"], layer["bias"])
        return lambda x: without_detector(shift(x) @ texts, len(classes.base))
"""
BIRDS = """
from decoop.api import Dataset, Splits

class Birds(Dataset):
    template = "a bird called {}."

    def read(self):
        rows = [(f"c{label}/{number}.jpg", label) for number in range(10) for label in range(4)]
        return Splits(self.root / "eurosat/2750", ["jay", "heron", "wren", "lark"], rows[:24], rows[24:])
"""


@pytest.fixture(autouse=True)
def forget(monkeypatch, tmp_path, forget_methods):
    """Makes the process forget the user's modules, as a new one would not know them."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine.py").write_text(ADAPTER + BIRDS)

    def forget():
        forget_methods()
        for name in ("mine", "prograd"):
            sys.modules.pop(name, None)

    yield forget
    forget()


def test_the_example_runs_in_a_sweep_outside_the_checkout(root, tiny, tmp_path):
    shutil.copy(PROJECT / "examples/prograd.py", tmp_path)
    source = (tmp_path / "prograd.py").read_text()
    assert len(source.splitlines()) < 60
    assert [line for line in source.splitlines() if "from decoop" in line and "decoop.api " not in line] == []
    words = ["sweep", "--trainers", "prograd:ProGrad", "CoOp", "DePt", "OPT", "--datasets", "eurosat", "--shots", "4"]
    words += ["--seeds", "1", "--root", root, "--backbone", tiny, "--gpus", "0", "--set", "OPTIM.MAX_EPOCH", "2"]
    words += ["TRAINER.PROGRAD.LAMBDA", "0.5", "TRAINER.DEPT.TUNED", "ProGrad", "TRAINER.OPT.TUNED", "ProGrad"]
    done = subprocess.run([sys.executable, "-P", "-m", "decoop", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"| {row} " in done.stdout for row in ("ProGrad", "CoOp", "DePt (ProGrad)", "OPT (ProGrad)"))
    own, wrapped = (result_in(next(tmp_path.glob(f"output/*/{name}/*/seed1"))) for name in ("ProGrad", "OPT_ProGrad"))
    assert own["settings"]["TRAINER.PROGRAD.LAMBDA"] == wrapped["settings"]["TRAINER.PROGRAD.LAMBDA"] == 0.5
    assert own["metrics"] == wrapped["metrics"]


def test_prograds_gradient_never_opposes_the_teachers(tiny_clip, monkeypatch):
    prograd, steps = methods.method_class(f"{PROJECT}/examples/prograd.py:ProGrad"), []
    monkeypatch.setattr(TrainingData, "minimise", lambda _, stage, step, *rest, **options: steps.append(step))
    texts = tiny_clip.encode_names("a photo of a {}.", NAMES[:3])
    data = TrainingData(tiny_clip, Classes(tuple(NAMES[:3])), Shots(texts, torch.arange(3)))
    model, other = (prograd.fit(data, prograd.Options(lambda_=share)) for share in (0, 1))
    for context in (model.context, other.context):
        context.requires_grad_()
    cosines = []
    for image, label in itertools.product(tiny_clip.encode_names("{}", NAMES)[:, None], range(3)):
        logits = image @ model.prompts(tiny_clip, data.classes.base).weights(model.context)[0]
        teacher = (tiny_clip.logit_scale * image @ texts.T).softmax(dim=1)
        (general,) = torch.autograd.grad(-(teacher * logits.log_softmax(dim=1)).sum(), model.context)
        batch = Batch(image, torch.tensor([label], device=image.device), torch.tensor([0]))
        (before, after), direction = (step(batch)[1][0] for step in steps), general / general.norm()
        along = (before * direction).sum()
        cosines.append(float(along / before.norm()))
        assert (after - (before - along.clamp(max=0) * direction)).norm() <= 1e-2 * before.norm()
    assert min(cosines) < -0.1 < 0.1 < max(cosines)  # both cases came up


def test_a_method_gets_its_keys_a_seed_and_a_model_file(train, forget, tmp_path):
    train("mine:Adapter", "run", "TRAINER.ADAPTER.SHARE", 0.5)
    train("mine:Adapter", "again", "TRAINER.ADAPTER.SHARE", 0.5)
    assert Model.load(tmp_path / "run").digest() == Model.load(tmp_path / "again").digest()
    assert Model.load(tmp_path / "run").method.layer["share"] == 0.5
    train("mine:Adapter", "bad", "TRAINER.ADAPTER.SHARE", 2, fails="SHARE cannot be '2': it must be less than")
    forget()
    train("DePt", "dept", "--model-dir", "run", "TRAINER.DEPT.TUNED", "mine:Adapter")
    assert result_in(tmp_path / "dept")["method"] == "DePt (Adapter)"
    assert Model.load(tmp_path / "dept").settings["TRAINER.DEPT.TUNED"] == "Adapter"


def test_a_changed_method_is_not_finished_already(train, forget, tmp_path):
    train("mine:Adapter", "run")
    forget()
    (tmp_path / "mine.py").write_text(f"# A comment\n{ADAPTER}{BIRDS}")
    assert "finished already" in train("mine:Adapter", "run").out
    forget()
    (tmp_path / "mine.py").write_text(ADAPTER.replace("a {}.", "the {}.") + BIRDS)
    train("mine:Adapter", "run", fails="SOURCE was")
    train("mine:Adapter", "again", "--model-dir", "run", "--eval-only")
    trained, again = (result_in(tmp_path / run)["settings"] for run in ("run", "again"))
    assert again["SOURCE"] == trained["SOURCE"] != again["TESTED_SOURCE"]


def test_loading_says_which_method_is_needed_and_imports_nothing(decoop, photos, tiny, forget, tmp_path):
    decoop("fit", photos, "--trainer", "mine:Adapter", "--backbone", tiny, "-o", "m.safetensors", "--no-estimate")
    model = Model.load(tmp_path / "m.safetensors")
    forget()
    decoop("predict", "m.safetensors", photos, fails="needs the method Adapter")
    assert "mine" not in sys.modules
    assert decoop("predict", "m.safetensors", photos, "--trainer", "mine:Adapter").out.count(".png") == 18

    (tmp_path / "mischief.py").write_text("open('ran', 'w')")
    Model("DePt", model.method, *list(vars(model).values())[2:5], {"TRAINER.DEPT.TUNED": "mischief:X"}).save(
        tmp_path / "bad"
    )
    with pytest.raises(DecoopError, match="names a module"):
        OpenWorldClassifier.load("bad")
    assert not (tmp_path / "ran").exists()


def test_installed_methods_and_datasets_go_by_name(decoop, root, tiny, forget, monkeypatch, tmp_path):
    entries = {"decoop.methods": ("adapter", "mine:Adapter"), "decoop.datasets": ("birds", "mine:Birds")}
    monkeypatch.setattr(outside, "installed", lambda group: {entries[group][0]: EntryPoint(*entries[group], group)})
    sys.path.append(str(tmp_path))
    decoop(
        "train", "--trainer", "adapter", "--dataset", "birds", "--root", root, "--backbone", tiny, "--output-dir", "run"
    )
    assert [result_in(tmp_path / "run")[key] for key in ("method", "dataset")] == ["Adapter", "birds"]
    forget()
    assert type(Model.load(tmp_path / "run").method).__name__ == "Adapter"


def test_a_dataset_from_a_module(decoop, root, tiny, tmp_path):
    decoop(
        "sweep", "--trainers", "SoftDePt", "--datasets", "mine:Birds", "--seeds", 1, "--root", root, "--backbone", tiny
    )
    (run,) = tmp_path.glob("output/birds/SoftDePt/*/seed1")
    assert predictions_in(run)["classnames"].tolist() == ["jay", "heron", "wren", "lark"]
    assert Model.load(run).method.template == "a bird called {}."


def test_a_split_file_is_a_dataset(train, root, tmp_path):
    split = shutil.copy(root / "eurosat/split_zhou_EuroSAT.json", root / "eurosat/birds.json")
    train("CoOp", "benchmark")
    train("CoOp", "own", "--dataset", split)
    assert result_in(tmp_path / "own")["dataset"] == "birds (split)"
    np.testing.assert_array_equal(*(predictions_in(tmp_path / run)["probability"] for run in ("own", "benchmark")))
    (root / "eurosat/resized").symlink_to(root / "eurosat/2750")
    train("CoOp", "x", "--dataset", split, fails="which is in each of")
    (root / "empty.json").write_text(json.dumps({"train": [], "test": [["a.jpg", 0, "a"]]}))
    train("CoOp", "x", "--dataset", root / "empty.json", fails="names a.jpg, which is neither in")


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ("absent:Adapter", "No module named 'absent'"),
        ("mine:Birds", "no subclass of decoop.api.Method called Birds"),
        ("json.py:Adapter", "already has a module called json"),
    ],
)
def test_a_class_that_cannot_be_had(train, trainer, message):
    train(trainer, "run", fails=message)


def test_a_class_that_could_not_be_saved_is_refused_before_training():
    with pytest.raises(DecoopError, match=r"cannot store Probe\.layer"):
        type("Probe", (Method,), {"__annotations__": {"layer": torch.nn.Linear}})
