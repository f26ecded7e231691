"""100,000 embeddings: memory among 10,000 classes, and the time of a fit in many classes and in two."""

import sys
import time
from pathlib import Path

import numpy as np
from measuring import Bench, decoop, process, show

from decoop.api import OpenWorldClassifier
from decoop.backbone.clip import load_backbone
from decoop.datasets.embeddings import Embeddings, unit_length

IMAGES, CLASSES = 100_000, 10_000
MEMORY_LIMIT = 3.0  # GB


def clusters(labels: np.ndarray, dim: int, seed: int) -> np.ndarray:
    """Stand-ins for embeddings, scattered around a random mean for each class."""
    features = np.random.default_rng(seed).standard_normal((len(labels), dim), np.float32)
    features += np.random.default_rng(0).standard_normal((CLASSES, dim), np.float32)[labels] / 2
    return unit_length(features)


def names(count: int) -> list[str]:
    return [f"item {label}" for label in range(count)]


def run_case(backbone: str, case: str, num_images: int, num_classes: int) -> float:
    """The seconds of `fit` on that many images, or of `predict` after a fit on two shots of half of the classes."""
    dim, labels = load_backbone(backbone).dim, np.arange(num_images) % num_classes
    features, every_name = clusters(labels, dim, 1), names(num_classes)
    if case == "fit":
        OpenWorldClassifier(backbone=backbone).fit(features[:2], every_name[:2])  # what only a first fit loads
        start = time.perf_counter()
        OpenWorldClassifier(backbone=backbone).fit(features, [every_name[label] for label in labels])
        return time.perf_counter() - start
    shots, options = np.arange(num_classes) // 2, {"TRAINER.SOFTDEPT.TRANSDUCTIVE": case == "transductive"}
    classifier = OpenWorldClassifier(every_name[num_classes // 2 :], backbone=backbone, options=options)
    classifier.fit(clusters(shots, dim, 2), [every_name[label] for label in shots])
    start = time.perf_counter()
    assert len(classifier.predict(features)) == num_images
    return time.perf_counter() - start


def write_embeddings(path: Path, backbone: str) -> None:
    dim, shots, tests = load_backbone(backbone).dim, np.arange(CLASSES) // 2, np.arange(IMAGES) % CLASSES
    splits = clusters(shots, dim, 2), shots, clusters(tests, dim, 1), tests
    Embeddings(backbone, "a photo of a {}.", names(CLASSES), *splits).save(path)


def many_images(bench: Bench) -> None:
    backbone, file = bench.backbone_name("ViT-B/32"), bench.scratch / "many.npz"
    write_embeddings(file, backbone)
    peaks = []
    for title, words in (("SoftDePt", ["SoftDePt"]), ("DePt around it", ["DePt", "TRAINER.DEPT.TUNED", "SoftDePt"])):
        elapsed, peak, _ = decoop(
            "train", "--dataset", file, "--output-dir", bench.scratch / title, "--trainer", *words
        )
        show(f"`train`, {IMAGES:,} embeddings among {CLASSES:,} classes, {title}", f"{elapsed:.0f} s, {peak:.1f} GB")
        peaks.append(peak)
    for case, num_classes, title in (("predict", CLASSES, ""), ("transductive", 2000, ", transductive at its limit")):
        _, peak, output = process(__file__, backbone, case, IMAGES, num_classes)
        work = f"`predict`, {IMAGES:,} embeddings among {num_classes:,} classes{title}"
        show(work, f"{float(output):.0f} s, {peak:.1f} GB")
        peaks += [peak] * (case == "predict")
    many, two = (float(process(__file__, backbone, "fit", IMAGES, count)[2]) for count in (1000, 2))
    show(f"SoftDePt's `fit` on {IMAGES:,} embeddings, in 1,000; 2 classes", f"{many:.1f} s; {two:.1f} s")
    assert max(peaks) < MEMORY_LIMIT, f"over {MEMORY_LIMIT} GB"


if __name__ == "__main__":
    print(run_case(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
