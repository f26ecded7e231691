"""Whole commands and API calls, as a user waits for them."""

import json
import os
import statistics

import numpy as np
from measuring import IMAGENET, Bench, decoop, process, random_features, seconds, show, write_copies, write_photos

from decoop.api import OpenWorldClassifier
from decoop.backbone.devices import choose_device
from decoop.backbone.loading import names
from decoop.datasets.benchmarks import BENCHMARKS

RUNS = 1000
SHOTS_RECORDED = 1500  # about the mean over the eleven benchmarks


def commands(bench: Bench) -> None:
    home, backbone = bench.scratch / "commands", bench.backbone_name()
    os.environ["DECOOP_CACHE"] = str(home / "cache")
    photos = write_photos(home / "photos", 200, classes=IMAGENET[:10])
    show("`decoop --help`; `decoop train --help`", f"{decoop('--help')[0]:.2f} s; {decoop('train', '--help')[0]:.2f} s")

    fit = ("fit", home / "photos", "--new", *IMAGENET[10:20], "--backbone", backbone, "-o", home / "model")
    show(
        "`fit` on 200 photos, with its estimate; again, from the cache",
        f"{decoop(*fit)[0]:.1f} s; {decoop(*fit)[0]:.1f} s",
    )
    model, weights, _ = names.resolve(backbone)
    load = f"import torch, open_clip; open_clip.create_model({model!r}, {weights!r}).visual"
    pairs = [
        (
            decoop("predict", home / "model", photos[0], "--no-cache")[0],
            process("-c", load)[0],
            process("-c", "import torch, open_clip")[0],
        )
        for _ in range(3)
    ]
    ours, loading, importing = map(statistics.median, zip(*pairs, strict=True))
    show(
        "`predict` on one image",
        f"{ours:.1f} s; importing torch and open_clip takes {importing:.1f} s, and with loading {loading:.1f} s",
    )
    os.environ["DECOOP_CACHE"] = str(home / "empty cache")
    elapsed = decoop("evaluate", home / "model", home / "photos", "--confusion", home / "confusion.png")[0]
    show(
        "`predict`; `evaluate` on 200 photos",
        f"{decoop('predict', home / 'model', home / 'photos', '--no-cache')[0]:.1f} s; {elapsed:.1f} s",
    )

    data = ("--dataset", "folder", "--root", home / "photos", "--backbone", backbone)
    decoop("train", "--trainer", "SoftDePt", *data, "--output-dir", home / "run")
    result = json.loads((home / "run/result.json").read_text())
    result["shots"]["images"] = [f"dataset/images/class/image_{number:08d}.jpg" for number in range(SHOTS_RECORDED)]
    for number in range(RUNS):
        (folder := home / "runs" / str(number)).mkdir(parents=True)
        place = {"dataset": BENCHMARKS[number // 5 % 11].name, "method": f"method {number // 55}", "seed": number % 5}
        (folder / "result.json").write_text(json.dumps(result | place, indent=1))
    show(f"`report --table all` on {RUNS:,} runs", f"{decoop('report', home / 'runs', '--table', 'all')[0]:.2f} s")


def photos(bench: Bench) -> None:
    """`predict` as a whole process, on as many photos as ImageNet's test set if there is a GPU."""
    home, count = bench.scratch / "many photos", 500 if choose_device().type == "cpu" else 50_000
    os.environ["DECOOP_CACHE"] = str(home / "cache")
    paths = write_photos(home / "photos", 200, classes=IMAGENET[:10])
    decoop("fit", home / "photos", "--backbone", bench.backbone_name(), "-o", home / "model")
    predict = ("predict", home / "model", write_copies(paths, home / "all", count), "--format", "csv")
    times = decoop(*predict, "--no-cache")[0], decoop(*predict)[0], decoop(*predict)[0]
    measured = "; ".join(f"{elapsed:.1f} s, or {count / elapsed:,.0f} a second" for elapsed in times)
    show(f"`predict` on {count:,} photos: without the cache; filling it; from it", measured)


def api(bench: Bench) -> None:
    clip, classes = bench.clip(), [f"{name} {number}" for number, name in enumerate(IMAGENET)]  # two names repeat
    texts = clip.encode_names("a photo of a {}.", classes)  # purely random embeddings would be refused as foreign
    labels = np.arange(16 * 500) // 16, np.arange(100_000) % len(classes)
    shots, images = ((texts[own] + random_features(len(own), clip)).cpu().numpy() for own in labels)
    classifier = OpenWorldClassifier(new_classes=classes[500:], backbone=clip.name)
    fit = seconds(lambda: classifier.fit(shots, np.repeat(classes[:500], 16)), 1)
    one, many = seconds(lambda: classifier.predict(images[:1]), 20), seconds(lambda: classifier.predict(images), 1)
    show(
        "The API at 1,000 classes: `fit`; `predict` on one embedding; on 100,000",
        f"{fit:.1f} s; {1000 * one:.1f} ms; {many:.1f} s",
    )
