"""What bf16, int8 and the small export change in the default classifier's answers, also after a fit in another."""

import argparse
import functools
import random
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import torch
from own_images import GROUPS, Group, embedded

from decoop.api import OpenWorldClassifier
from decoop.backbone import precision
from decoop.backbone.clip import Backbone
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.inputs.reading import OWN
from decoop.model.listed import LISTED

BACKBONE, SHOTS, SEEDS = "SigLIP2-B/16", 4, 10
TEMPLATES = {"butterflies": "a photo of a {}, a type of butterfly.", "groceries": None, "cats": None}
COLUMNS = ("Accuracy", "Labels changed", "Listed, accepted", "Unlisted, refused", "Acceptance changed")


@functools.cache
def backbone(name: str) -> Backbone:
    """bf16 is as by default, with names in float32. It encodes each class's name once, for all trials."""
    return precision.backbone_on(BACKBONE, "cpu", name.replace("bf16", "auto")).remembering({})


def embeddings(name: str, group: str, data: Path, work: Path) -> Group:
    (folder := work / name).mkdir(parents=True, exist_ok=True)
    if name == "small" and not (file := folder / f"{group}.npz").exists():
        OpenWorldClassifier(["cat", "dog"], backbone=BACKBONE).fit().export(folder / "model.onnx", small=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        names, images = zip(*GROUPS[group](data), strict=True)
        pixels = ImageEncoder(backbone("fp32"), OWN).pixels(images)
        features = np.concatenate([session.run(["embedding"], {"pixels": image[None]})[0] for image in pixels])
        np.savez(file, **{own: features[np.array(names) == own] for own in sorted(set(names))})
    return embedded(group, backbone(name.replace("small", "fp32")), data, folder)


def trial(group: str, features: dict[str, Group], seed: int) -> dict[tuple[str, str], list[float]]:
    """Half of the classes have shots, and a fifth are unlisted. Gives `COLUMNS`, by where it fits and predicts."""
    rng = random.Random(seed)
    names = rng.sample(sorted(features["fp32"]), len(features["fp32"]))
    base, listed = names[: len(names) // 2], names[: round(0.8 * len(names))]
    rows = {name: rng.sample(range(len(own)), len(own)) for name, own in features["fp32"].items()}
    tested = {name: rows[name][SHOTS if name in base else 0 :] for name in names}
    truth = np.array([name for name in names for _ in tested[name]])
    is_listed, answers = np.isin(truth, listed), {}
    for fitted_in in (name for name in features if name != "small"):
        shots = np.concatenate([features[fitted_in][name][rows[name][:SHOTS]] for name in base])
        new, template = listed[len(base) :], TEMPLATES[group]
        classifier = OpenWorldClassifier(new, backbone=BACKBONE, template=template, device="cpu", precision=fitted_in)
        with mock.patch.object(precision, "load_backbone", return_value=backbone(fitted_in)):
            classifier.fit(shots, np.repeat(base, SHOTS))
        for run_in in features if fitted_in == "fp32" else (fitted_in, "fp32"):
            test = np.concatenate([features[run_in][name][tested[name]] for name in names])
            answers[fitted_in, run_in] = classifier.predict(test), classifier.listed_score(test) >= LISTED
    exact_labels, exactly_accepted = answers["fp32", "fp32"]
    return {
        pair: [
            100 * each.mean()
            for each in (
                (labels == truth)[is_listed],
                (labels != exact_labels)[is_listed],
                accepted[is_listed],
                ~accepted[~is_listed],
                accepted != exactly_accepted,
            )
        ]
        for pair, (labels, accepted) in answers.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that own_images.py describes")
    parser.add_argument("work", type=Path, help="keeps the embeddings")
    parser.add_argument("--groups", nargs="+", choices=TEMPLATES, default=TEMPLATES)
    parser.add_argument("--only", nargs="+", choices=("bf16", "int8", "small"), default=("bf16", "int8", "small"))
    args = parser.parse_args()
    if "bf16" in args.only and not precision.cpu_has_bf16():
        parser.error("This CPU has no bf16. Add --only int8 small.")
    print("| Photos | Fitted in | Run in | Cosine |", " | ".join(COLUMNS), "|")
    for group in args.groups:
        features = {name: embeddings(name, group, args.data, args.work) for name in ("fp32", *args.only)}
        stacked = {name: np.concatenate(list(own.values())) for name, own in features.items()}
        trials = [trial(group, features, seed) for seed in range(SEEDS)]
        for fitted_in, run_in in trials[0]:
            cosine = (stacked[run_in] * stacked["fp32"]).sum(axis=1).mean()
            means = " | ".join(f"{mean:.2f}" for mean in np.mean([own[fitted_in, run_in] for own in trials], axis=0))
            print(f"| {group} | {fitted_in} | {run_in} | {cosine:.5f} | {means} |", flush=True)


if __name__ == "__main__":
    main()
