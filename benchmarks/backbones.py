"""Accuracy, speed and size of the backbones, as the table of docs/reference/backbones.md."""

import time
from dataclasses import replace

import numpy as np
import torch
from photo_trials import Trial, Workbench, row

from decoop.backbone.clip import Backbone
from decoop.backbone.loading import names
from decoop.backbone.loading.weights import find_weights
from decoop.datasets.sampling import draw_shots
from decoop.methods.softdept.episodes import Episode, fit_weights
from decoop.methods.softdept.evidence import Evidence
from decoop.methods.softdept.method import PRIOR, SoftDePt
from decoop.methods.zeroshot import ZeroShot
from decoop.training.shots import Shots

BACKBONES = ("ViT-B/32", "ViT-B/16", "SigLIP2-B/16", "ViT-L/14")
TIMED_IMAGES = 16


def trials_of(backbone: str) -> list[Trial]:
    return [Trial(backbone, "cats", 8, 1), Trial(backbone, "groceries", 4, 1, {"every": 5})]


def accuracy(bench: Workbench) -> None:
    row("Backbone", "Cats, zero-shot", "SoftDePt", "Groceries, zero-shot", "SoftDePt")
    for backbone in BACKBONES:
        results = map(bench.measure, trials_of(backbone))
        row(backbone, *(result[key] for result in results for key in ("zero-shot", "accuracy")))


def prior(bench: Workbench) -> None:
    """SoftDePt's prior comes from ViT-B/32. Weights that are fitted to the test labels show what another could gain."""
    row("Backbone", "Set", "Zero-shot", "One shot, with the prior", "Best weights", "All shots", "Best weights")
    mean = torch.tensor(PRIOR)
    for backbone in ("ViT-B/32", "SigLIP2-B/16"):
        for trial in trials_of(backbone):
            data, task, test = bench.training_data(trial), bench.task(trial), bench.test_features(trial)
            first = draw_shots(data.shots.labels.tolist(), 1, trial.seed)
            cells = [task.measure(ZeroShot((task.template,)), data.clip, test)["accuracy"]]
            for shots in (Shots(data.shots.features[first], data.shots.labels[first]), data.shots):
                model = SoftDePt.fit(replace(data, shots=shots), SoftDePt.Options())
                new_texts = data.clip.encode_names(task.template, task.classes.new).cpu()
                terms = Evidence(model.base, new_texts, data.clip.logit_scale).terms(test).stacked()
                best = fit_weights([Episode(terms, task.test_labels, torch.ones(len(test)))], mean, mean.abs())
                cells += [
                    task.measure(own, data.clip, test)["accuracy"] for own in (model, replace(model, weights=best))
                ]
            row(backbone, trial.task, *cells)


def speed(bench: Workbench) -> None:
    row("Backbone", "Images in a second of one core", "Times open_clip's", "Largest difference", "Weights, GB")
    for backbone in BACKBONES:
        size = find_weights(names.resolve(backbone)).stat().st_size / 1e9
        row(backbone, *against_open_clip(bench.clip(backbone)), size)


@torch.no_grad()
def against_open_clip(clip: Backbone) -> tuple[float, str, str]:
    """In processor time, from the pixels on."""
    tower = clip.images
    pixels = np.random.RandomState(0).randint(256, size=(TIMED_IMAGES, *tower.size[::-1], 3), dtype=np.uint8)
    x = ((torch.from_numpy(pixels).to(clip.device) - tower.mean) / tower.std).permute(0, 3, 1, 2)
    tower(pixels[: tower.batch_size]), clip.model.encode_image(x[:1])  # the first calls pack and page in the weights
    start = time.process_time()
    ours = torch.cat([tower(pixels[i : i + tower.batch_size]) for i in range(0, len(pixels), tower.batch_size)])
    middle = time.process_time()
    plain = clip.model.encode_image(x, normalize=True).cpu()
    speed_up = (time.process_time() - middle) / (middle - start)
    return len(pixels) / (middle - start), f"{speed_up:.2f}", f"{(ours - plain).abs().max():.0e}"


PARTS = {part.__name__: part for part in (accuracy, prior, speed)}

if __name__ == "__main__":
    workbench, chosen = Workbench.from_arguments(__doc__, list(PARTS))
    for name in chosen:
        PARTS[name](workbench)
