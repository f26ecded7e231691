import itertools
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.base import clone

from decoop.api import Answer, OpenWorldClassifier
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.errors import DecoopError
from decoop.inputs.reading import Reading
from support import PROJECT, write_photos, write_picture


@pytest.fixture
def data(photos):
    paths = sorted(photos.rglob("*.png"))
    return paths, [path.parent.name for path in paths]


@pytest.fixture
def classifier(tiny):
    return OpenWorldClassifier(["lynx"], backbone=tiny)


def test_paths_images_and_embeddings_agree(classifier, tiny_clip, data):
    paths, labels = data
    expected = classifier.fit(paths, labels).predict_proba(paths)
    assert classifier.predict(paths).tolist() == classifier.classes_[expected.argmax(axis=1)].tolist()
    embeddings = ImageEncoder(tiny_clip, Reading())(paths)
    pixels = np.stack([Image.open(path) for path in paths])
    for inputs in (
        [Image.open(path) for path in paths],
        np.array(list(map(str, paths))),
        [path.read_bytes() for path in paths],
        pixels,
        list(pixels / 255),
        torch.from_numpy(pixels).permute(0, 3, 1, 2),
        pd.Series(paths, index=range(100, 118)),
        pd.DataFrame({"path": list(map(str, paths))}),
        pd.DataFrame(embeddings.numpy()),
        list(embeddings),
        3 * embeddings.numpy(),
        embeddings,
    ):
        np.testing.assert_allclose(
            clone(classifier).fit(inputs, np.array(labels)).predict_proba(inputs), expected, atol=1e-3
        )


def test_save_load_and_more_names(classifier, data):
    paths, labels = data
    classifier.fit(paths, labels).add_classes(["puma"]).save("model")
    loaded = OpenWorldClassifier.load("model")
    assert loaded.classes_.tolist() == ["blue jay", "green frog", "lynx", "puma", "red_fox"]
    np.testing.assert_array_equal(loaded.predict_proba(paths), classifier.predict_proba(paths))
    np.testing.assert_array_equal(loaded.base_score(paths), classifier.base_score(paths))
    np.testing.assert_allclose(
        loaded.fit(paths, labels).predict_proba(paths), classifier.predict_proba(paths), atol=1e-5
    )


def test_streaming_reads_no_further_than_it_must(classifier, data):
    answers = classifier.fit(*data).stream(itertools.cycle(data[0]))
    assert all(isinstance(answer, Answer) for answer in itertools.islice(answers, 100))


def test_a_transductive_model_streams_the_batch_as_a_whole(classifier, data):
    classifier.set_params(options={"TRAINER.SOFTDEPT.TRANSDUCTIVE": True}).fit(*data)
    batch = 20 * data[0]
    streamed = [answer.probabilities for answer in classifier.stream(batch)]
    np.testing.assert_allclose(streamed, classifier.predict_proba(batch), atol=1e-3)


def test_files_go_through_the_cache_and_pictures_in_memory_do_not(classifier, data, tmp_path, monkeypatch):
    classifier.fit(*data)
    files = sorted(write_photos(tmp_path / "unseen", numbers=range(20, 50)).rglob("*.png"))
    encoder, calls = type(classifier._fitted().encoder), []
    call = encoder.__call__
    monkeypatch.setattr(encoder, "__call__", lambda *given, cached: calls.append(cached) or call(*given, cached=cached))
    assert (classifier.predict(files) == classifier.predict([file.read_bytes() for file in files])).all()
    assert calls == [True, False]


def test_mistakes_are_explained(classifier, data):
    paths, labels = data
    for mistake, message in [
        (lambda: classifier.predict(paths), "not fitted"),
        (lambda: classifier.fit(paths, range(18)), "both strings, as 'lynx', and numbers"),
        (lambda: classifier.fit(paths, [*labels[1:], None]), "Is None a missing label"),
        (lambda: classifier.fit(paths, ["red_fox ", *labels[1:]]), "differ only in case or spacing"),
        (lambda: classifier.fit(18 * paths[:1], labels), "can be used"),
        (lambda: classifier.fit(pd.DataFrame({"a": paths, "b": labels}), labels), "only the column of images"),
        (lambda: OpenWorldClassifier().fit(np.ones((18, 512)), labels), "which backbone made these"),
        (lambda: classifier.fit(paths, labels[1:]), "18 images but 17 labels"),
        (lambda: classifier.fit(np.ones((18, 5)), labels), "X has 5 features"),
        (lambda: classifier.fit([*paths[1:], np.ones(32)], labels), "only images or only embeddings"),
        (lambda: classifier.fit(paths, labels).predict(paths[0]), "even for one"),
        (lambda: classifier.add_classes("puma"), "a list of names"),
    ]:
        with pytest.raises(DecoopError, match=message):
            mistake()


@pytest.mark.parametrize("page", ["README.md", "docs/guide/classifying.md"])
def test_the_docs_examples_run(page, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("decoop.backbone.loading.names.portable", lambda _: tiny)
    for label, breed in enumerate(["Bengal", "Birman"]):
        for number in range(4):
            write_picture(tmp_path / f"photos/{breed}/{number}.jpg", label, number)
    write_picture(tmp_path / "unsorted/cat.jpg", 0, 9)
    examples = re.findall(r"```python\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)
    names = {}
    exec("\n".join(examples), names)
    assert "Sphynx" in names["classifier"].classes_
