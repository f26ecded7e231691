"""`decoop fit` with its default settings on tasks like people's own, against names alone and logistic regression.

python benchmarks/own_tasks.py DATA WORK EMBEDDINGS [--only SECTION...]
"""

import argparse
import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from own_draws import POOLS, TASKS, Draws, Task, embedding_tasks, rows
from own_images import Group, embedded
from sklearn.linear_model import LogisticRegression
from softdept_tasks import load_folder
from tabulate import tabulate
from torch import Tensor
from torch.nn import functional

from decoop.api import OpenWorldClassifier
from decoop.backbone.clip import load_backbone
from decoop.classifier import examples, fitting
from decoop.classifier.settings import BEST_BACKBONE
from decoop.model.listed import LISTED, KindDetector, NameTerms, ShotTerms
from decoop.training.data import PLAIN_TEMPLATE
from decoop.util.console import log

DESIGN_SEEDS, SEEDS, POOL_SEEDS = range(4), range(10, 18), range(10, 14)
SURE = 0.9
REJECTION_COST = 15  # of a good image, in unrelated images that pass: enough to catch just over 85% of those
POOL_TASKS = ("names", "butterflies, 1 shot of 12", "8 shots of half")  # how their titles end


class Bench:
    def __init__(self, data: Path, work: Path, embeddings: Path) -> None:
        self.data, self.work, self.files = data, work, load_folder(embeddings)

    def tasks(self, seeds: range, wanted: Callable[[str], bool] = bool) -> Iterator[tuple[str, list[Task]]]:
        """While a task is out, `self.clip` is its backbone, which encodes each text once for all runs."""
        for backbone, tasks in {BEST_BACKBONE: TASKS, **embedding_tasks(self.files)}.items():
            file = self.work / f"texts of {backbone.replace('/', '')}.pt"
            known = torch.load(file) if file.exists() else {}
            self.clip = load_backbone(backbone, torch.device("cpu")).remembering(known)
            self.load = functools.cache(lambda group: embedded(group, self.clip, self.data, self.work))
            with (
                mock.patch.object(fitting, "open_backbone", return_value=self.clip),
                mock.patch.object(examples, "check_embeddings"),  # it would encode images for each fit
            ):
                for title in filter(wanted, tasks):
                    yield title, [tasks[title](Draws(self.load, seed)) for seed in seeds]
            torch.save(known, file)

    def fit(self, task: Task, **more: np.ndarray) -> OpenWorldClassifier:
        classifier = OpenWorldClassifier(task.new, backbone=self.clip.name, device="cpu", precision="fp32")
        return classifier.fit(*(rows(task.shots) if task.shots else ()), **more)

    def answers(self, classifier: OpenWorldClassifier, test: Group) -> np.ndarray:
        """Counts: of images, those labelled right, those rejected, the sure answers, and the right ones among those."""
        images, labels = rows(test)
        probabilities, listed = classifier.predict_proba(images), classifier.listed_score(images) >= LISTED
        right = listed & (classifier.classes_[probabilities.argmax(axis=1)] == labels)
        sure = listed & (probabilities.max(axis=1) > SURE)
        return np.array([len(labels), right.sum(), (~listed).sum(), sure.sum(), (sure & right).sum()])

    def rivals(self, task: Task) -> list[float]:
        """The accuracy by names alone, and by logistic regression with the better of two penalties."""
        (images, labels), names = rows(task.test), np.array(list(task.test))
        answers = [names[(images @ self.clip.encode_names(PLAIN_TEMPLATE, list(task.test)).numpy().T).argmax(axis=1)]]
        if len(task.shots) > 1:
            shots, classes = rows(task.shots)
            basis = np.linalg.qr(shots.T)[0]  # the same regression in far fewer dimensions
            models = (LogisticRegression(C=c, max_iter=1000).fit(shots @ basis, classes) for c in (1, 100))
            answers += [model.predict(images @ basis) for model in models]
        return [100 * (own == labels).mean() for own in answers] + [np.nan] * (3 - len(answers))

    def defaults(self) -> None:
        table = []
        for title, tasks in self.tasks(SEEDS):
            counts, caught = np.zeros(5), []
            for task in tasks:
                counts += self.answers(classifier := self.fit(task), task.test)
                caught += [*(classifier.listed_score(task.unrelated) < LISTED)] if len(task.unrelated) else []
            names, *regressions = np.mean([self.rivals(task) for task in tasks], axis=0)
            (images, right, rejected, sure, sure_right), regression = counts, max(regressions)
            shares = [right / images, rejected / images, np.mean(caught or np.nan), sure_right / (sure or np.nan)]
            ours, *others = 100 * np.array(shares)
            table.append([title, names, regression, ours, ours - np.fmax(names, regression), *others])
        show(table, "Names", "Regression", "decoop", "Lead", "Rejected", "Unrelated caught", "Sure and right")

    def pools(self) -> None:
        """Each cell is the gain on the pool's own good images, and then on other images of all classes."""
        table = []
        for title, tasks in self.tasks(POOL_SEEDS, lambda title: title.endswith(POOL_TASKS) and "shots," not in title):
            counts = np.zeros((len(POOLS), 2, 2, 5))  # by pool, without and with it, on it and on others
            for seed, task in zip(POOL_SEEDS, tasks, strict=True):
                draws, plain = Draws(self.load, seed), self.fit(task)
                pool, later = draws.split(task.test)
                for row, change in enumerate(POOLS.values()):
                    good, junk = change(draws, replace(task, test=pool))
                    learned = self.fit(task, unlabelled=np.concatenate([rows(good)[0], junk]))
                    counts[row] += [[self.answers(own, test) for test in (good, later)] for own in (plain, learned)]
            accuracy = 100 * counts[..., 1] / counts[..., 0]
            sure = counts[0, 1].sum(axis=0)
            gains = (accuracy[:, 1] - accuracy[:, 0]).flatten()
            table.append([title, accuracy[0, 0, 0], *gains, 100 * sure[4] / (sure[3] or np.nan)])
        show(table, "Without", *(f"{pool}{end}" for pool in POOLS for end in ("", ", later")), "Sure and right")

    def weights(self) -> None:
        """The detector's weights from all tasks. Then each backbone's tasks, with weights from the other's alone."""
        groups: dict[str, list[tuple[Tensor, Tensor, bool]]] = {}
        # A class that takes in everything has nothing unrelated, and farmland is unrelated in the other tasks.
        for _, tasks in self.tasks(DESIGN_SEEDS, lambda title: "farmland" not in title):
            for task in (task for task in tasks if len(task.unrelated)):
                detector = self.fit(task).model_.listed
                assert isinstance(detector, KindDetector)
                for images, is_good in ((rows(task.test)[0], True), (task.unrelated, False)):
                    some = torch.from_numpy(np.random.default_rng(0).permutation(images)[:80])
                    terms = (torch.stack(torch.broadcast_tensors(*own), dim=2) for own in detector.terms()(some))
                    groups.setdefault(self.clip.name, []).append((next(terms), next(terms), is_good))
        weights = fit_weights([group for own in groups.values() for group in own])
        print(*(f"{name} = {tuple(round(x, 2) for x in part.tolist())}" for name, part in weights.items()), sep="\n")
        table = []
        for name, own in groups.items():
            elsewhere = fit_weights([group for other in groups.keys() - {name} for group in groups[other]])
            for source, used in (("all", weights), ("the others", elsewhere)):
                below = np.array([100 * float((margins(*terms, used) < 0).float().mean()) for *terms, _ in own])
                table.append([f"{name}, weights from {source}", below[::2].mean(), below[1::2].mean()])
        show(table, "Rejected", "Unrelated caught")


def margins(by_names: Tensor, by_shots: Tensor, weights: dict[str, Tensor]) -> Tensor:
    """[images], from the stacked terms."""
    return torch.cat([by_names @ weights["NAME_WEIGHTS"], by_shots @ weights["SHOT_WEIGHTS"]], dim=1).logsumexp(dim=1)


def fit_weights(groups: list[tuple[Tensor, Tensor, bool]]) -> dict[str, Tensor]:
    """Logistic regression through the sum of odds. It starts with both routes in use, or one would stay idle."""
    weights = {"NAME_WEIGHTS": torch.zeros(len(NameTerms._fields)), "SHOT_WEIGHTS": torch.zeros(len(ShotTerms._fields))}
    weights["NAME_WEIGHTS"][:2], weights["SHOT_WEIGHTS"][:2] = torch.tensor([-3, 1.5]), torch.tensor([-12, -10])
    parameters = [own.requires_grad_() for own in weights.values()]
    optimizer = torch.optim.LBFGS(parameters, max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        losses = [
            REJECTION_COST * functional.softplus(-own).mean() if is_good else functional.softplus(own).mean()
            for own, is_good in ((margins(*terms, weights), is_good) for *terms, is_good in groups)
        ]
        (total := torch.stack(losses).mean()).backward()
        return total

    optimizer.step(loss)
    return {name: own.detach() for name, own in weights.items()}


def show(table: list[list], *headers: str) -> None:
    figures = np.ma.masked_invalid([row[1:] for row in table])
    cells = [[row[0], *own] for row, own in zip(table, figures.tolist(), strict=True)]
    print(tabulate([*cells, ["Mean", *figures.mean(axis=0)]], ["", *headers], "github", ".1f"), end="\n\n", flush=True)


def main() -> None:
    sections = ["defaults", "pools", "weights"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that own_images.py describes")
    parser.add_argument("work", type=Path, help="keeps the features, so that a stopped run goes on")
    parser.add_argument("embeddings", type=Path, help="holds two or more .npz files, as `decoop embed` writes them")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    args = parser.parse_args()
    log.setLevel(logging.ERROR)
    args.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.data, args.work, args.embeddings)
    for section in args.only:
        getattr(bench, section)()


if __name__ == "__main__":
    main()
