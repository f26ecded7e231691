"""decoop export, through the script that its docs give."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from shallow import SHALLOW

from decoop.api import Method, OpenWorldClassifier
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.classifier.export import _Network
from decoop.classifier.shrinking import shrink
from decoop.errors import DecoopError
from decoop.methods import BUILT_IN
from decoop.training.method import without_detector
from support import PROJECT, SHORT, picture, write_photos

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("float32")

PAGE = (PROJECT / "docs/guide/export.md").read_text(encoding="utf-8")
SCRIPT = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
PREPROCESSING = {"crop": {}, "stretch": {"resize_mode": "squash", "interpolation": "bilinear", "mean": [0.5] * 3}}


def with_preprocessing(tiny, **options):
    Path("weights").mkdir()
    Path("weights/open_clip_model.safetensors").symlink_to(Path(tiny, "open_clip_model.safetensors"))
    config = json.loads(Path(tiny, "open_clip_config.json").read_text()) | {"preprocess_cfg": options}
    Path("weights/open_clip_config.json").write_text(json.dumps(config))
    return Path("weights").absolute()


def fitted(photos, backbone, trainer="SoftDePt", new=("aardvark",), **options):
    paths, short = sorted(photos.rglob("*.png")), SHORT.get(trainer, [])
    options = dict(zip(short[::2], short[1::2], strict=True)) | options
    classifier = OpenWorldClassifier(new, backbone=str(backbone), trainer=trainer, options=options)
    return classifier.fit(paths, [path.parent.name for path in paths])


def awkward_images(folder):
    """Of listed classes and of others, with odd sizes, transparency, a palette, grey and a turn in their EXIF."""
    write_photos(folder, range(6), [20])
    for width, height in [(229, 224), (227, 224), (301, 457), (33, 20)]:  # margins of 2.5 and 1.5 round both ways
        picture(0, width, (width, height)).save(folder / f"{width}.jpg")
    exif, faint = Image.Exif(), picture(1, 30)
    exif[0x0112] = 6
    picture(2, 30).save(folder / "turned.jpg", exif=exif)
    faint.putalpha(150)
    faint.save(folder / "faint.png")
    picture(1, 31).convert("P").save(folder / "palette.gif")
    picture(1, 32).convert("L").save(folder / "grey.png")
    return sorted(folder.rglob("*.*"))


@pytest.mark.parametrize("geometry", PREPROCESSING)
def test_the_script_in_the_docs_gives_predicts_labels(decoop, tiny, photos, tmp_path, geometry):
    decoop("fit", photos, "--backbone", with_preprocessing(tiny, **PREPROCESSING[geometry]), "-o", "model")
    decoop("export", "model", "-o", "model.onnx")
    paths = awkward_images(tmp_path / "inbox")
    rows = json.loads(decoop("predict", "model", *paths, "--format", "json").out)
    assert len(SCRIPT.splitlines()) <= 11
    # One more line in its loop, to see that the pixels are right even where the label would not tell.
    more = '    print(session.run(["embedding"], {"pixels": pixels[None, :n, :n]})[0].tolist())'
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            f"{SCRIPT}{more}\nassert not {{'torch', 'decoop'}} & set(sys.modules)",
            "model.onnx",
            *paths,
        ],
        check=True,
        capture_output=True,
        text=True,
    )
    lines = done.stdout.splitlines()
    assert lines[::2] == [f"{row['path']}\t{row['label']}" for row in rows]
    assert "" in (labels := {row["label"] for row in rows}) and len(labels) > 2
    embeddings = np.concatenate([json.loads(line) for line in lines[1::2]])
    np.testing.assert_allclose(embeddings, OpenWorldClassifier.load("model").transform(paths), atol=2e-6)
    assert str(PROJECT).encode() not in Path("model.onnx").read_bytes()
    assert b"site-packages" not in Path("model.onnx").read_bytes()


def assert_same_answers(classifier, photos):
    classifier.export("model.onnx")
    paths, session = sorted(photos.rglob("*.png")), onnxruntime.InferenceSession("model.onnx")
    pixels = ImageEncoder(classifier._fitted().clip, classifier.model_.reading).pixels(paths)
    found = session.run(["probabilities", "base_score", "listed_score"], {"pixels": pixels})
    for values, method in zip(
        found, (classifier.predict_proba, classifier.base_score, classifier.listed_score), strict=True
    ):
        np.testing.assert_allclose(values, method(paths), atol=5e-4)
    about = json.loads(session.get_modelmeta().custom_metadata_map["decoop"])
    assert about["labels"] == classifier.classes_.tolist()


@pytest.mark.parametrize("trainer", ["DeCoOp", "DePt", "GMoP", "TipAdapter"])
def test_other_trainers(tiny, photos, trainer):
    assert_same_answers(fitted(photos, tiny, trainer), photos)


def test_an_adapted_tower(tiny, photos, monkeypatch):
    monkeypatch.setattr("decoop.classifier.fitting.with_unnamed", lambda data: data)  # the tiny CLIP reads no name
    adapted, paths = fitted(photos, tiny, **{"TRAINER.SOFTDEPT.ADAPT": True}), sorted(photos.rglob("*.png"))
    assert abs(adapted.transform(paths) - fitted(photos, tiny).transform(paths)).max() > 0.01
    assert_same_answers(adapted, photos)


def test_a_small_file_rounds_the_tower_alone(decoop, tiny, photos, monkeypatch):
    classifier, paths = fitted(photos, tiny, "GDA"), sorted(photos.rglob("*.png"))
    classifier.save("model")
    decoop("export", "model", "-o", "model.onnx", "--small")
    pixels = ImageEncoder(classifier._fitted().clip, classifier.model_.reading).pixels(paths)
    session = onnxruntime.InferenceSession("model.onnx")
    embeddings, probabilities = session.run(["embedding", "probabilities"], {"pixels": pixels})
    assert 1e-5 < abs(embeddings - classifier.transform(paths)).max() < 0.01
    np.testing.assert_allclose(probabilities, classifier.predict_proba(embeddings), atol=5e-4)
    stored = pytest.importorskip("onnx").load("model.onnx").graph.initializer
    matrices = [weight for weight in classifier._fitted().clip.images.as_module().parameters() if weight.ndim > 1]
    assert sum(len(t.raw_data) for t in stored if t.data_type == t.INT8) > 0.9 * sum(map(torch.numel, matrices))

    monkeypatch.setattr("decoop.classifier.export.LEAST_COSINE", 1.0)
    with pytest.raises(DecoopError, match="cannot be exported small"):
        classifier.export("other.onnx", small=True)
    assert not Path("other.onnx").exists()


def test_a_weight_is_made_small_before_it_is_split():
    """The exporter does such a split itself for the tiny CLIP, and leaves it in the file for a real one."""
    onnx = pytest.importorskip("onnx")
    nodes = [onnx.helper.make_node("Split", ["weight"], ["queries", "embedding"], num_outputs=2)]
    weight = onnx.numpy_helper.from_array(np.float32([[1, 0.25], [-200, 50]]), "weight")
    shrink(graph := onnx.helper.make_graph(nodes, "tower", [], [], [weight]), "embedding")
    assert onnx.numpy_helper.to_array(graph.initializer[0]).tolist() == [[127, 32], [-127, 32]]


def test_names_alone_and_a_second_export_over_the_first(tiny, photos):
    classifier = OpenWorldClassifier(["lynx", "puma"], backbone=tiny).fit()
    classifier.export("model.onnx")
    assert_same_answers(classifier.add_classes(["ocelot"]), photos)


@pytest.mark.parametrize("new", [(), ("lynx",)])
def test_every_scorer_but_cocoops_can_be_traced_for_any_batch(tiny, photos, new):
    """Only torch's first step, which is the quick one, and the one that a scorer's code can spoil."""

    class Scoring(torch.nn.Module):
        def forward(self, features):
            return tuple(network.answers(features).values())

    for trainer in sorted(BUILT_IN.keys() - {"CoCoOp", "OPT", "CLIP", "ZeroshotCLIP", *SHALLOW}):
        on_any_device = fitted(photos, tiny, trainer, new)._fitted()
        network = _Network(dataclasses.replace(on_any_device, hardware={"DEVICE": "cpu"}))
        torch.export.export(Scoring(), (torch.eye(2, 32),), dynamic_shapes=[{0: torch.export.Dim("images")}])


class Counting(Method):
    @classmethod
    def fit(cls, data, options):
        return cls()

    def scorer(self, clip, classes):
        return lambda x: without_detector(torch.ones(len(x), len(classes.names)), len(classes.base))


class Branching(Method):
    @classmethod
    def fit(cls, data, options):
        return cls()

    def scorer(self, clip, classes):
        count = len(classes.names)
        return lambda x: without_detector(x[:, :count] if x.sum() > 0 else -x[:, :count], len(classes.base))


@pytest.mark.parametrize(
    ("trainer", "options", "reason"),
    [
        ("CoCoOp", {}, "runs the text tower again for every image"),
        ("SoftDePt", {"TRAINER.SOFTDEPT.TRANSDUCTIVE": True}, "depends on all the others"),
        ("Counting", {}, "fixes the number of images"),
        ("Branching", {}, "Branching model cannot be exported: torch cannot write"),
    ],
)
def test_a_method_that_cannot_be_exported(tiny, photos, trainer, options, reason):
    with pytest.raises(DecoopError, match=reason):
        fitted(photos, tiny, trainer, **options).export("model.onnx")
    assert not Path("model.onnx").exists()


def test_a_backbone_that_cannot_be_exported(tiny, photos, monkeypatch):
    with pytest.raises(DecoopError, match="only cropping or stretching"):
        fitted(photos, with_preprocessing(tiny, resize_mode="longest")).export("model.onnx")
    monkeypatch.setattr("decoop.classifier.export.MAX_BYTES", 1000)
    with pytest.raises(DecoopError, match="one ONNX file holds"):
        fitted(photos, tiny).export("model.onnx")


def test_a_file_that_answers_differently_is_not_written(tiny, photos, monkeypatch):
    forward = _Network.forward
    monkeypatch.setattr(_Network, "forward", lambda self, pixels: forward(self, pixels.flip(3)))  # BGR
    with pytest.raises(DecoopError, match="would differ from torch's"):
        fitted(photos, tiny).export("model.onnx")
    assert not Path("model.onnx").exists()


def test_another_programs_file_is_kept(decoop):
    Path("theirs.onnx").write_bytes(b"\x08\x0a")
    decoop("export", "model", "-o", "theirs.onnx", fails="is not a decoop ONNX model")
    decoop("export", "model", "-o", "model.bin", fails="ends in .onnx")
