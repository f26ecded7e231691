"""Tasks like those that people bring to `decoop fit`, drawn at random from groups of embeddings."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from own_images import BROAD, Group

from decoop.datasets.embeddings import Embeddings

# For each subject, the others that are too near for their images to count as unrelated.
RELATED = {
    "cats": ["animal"],
    "butterflies": ["animal", "flowers", "plant"],
    "groceries": ["plant"],
    "flowers": ["plant", "butterflies"],
    "aerial": ["satellite", "building", "plant"],
    "satellite": ["aerial", "building", "plant"],
    "pages": [],
    "animal": ["cats", "butterflies"],
    "vehicle": [],
    "furniture": [],
    "person": [],
    "plant": ["flowers", "butterflies", "groceries", "aerial", "satellite"],
    "building": ["aerial", "satellite"],
}
EVERYDAY = {"cat": ["cats"], "butterfly": ["butterflies"], "flower": ["flowers"]}
UNRELATED = 240  # images in a task


@dataclass(frozen=True)
class Task:
    """`test` has all the classes, and `shots` those that have any."""

    shots: Group
    test: Group
    unrelated: np.ndarray  # [images, dim]; none where some class takes in everything

    @property
    def new(self) -> list[str]:
        return [name for name in self.test if name not in self.shots]

    def by_names(self) -> "Task":
        return replace(self, shots={})


def rows(group: Group) -> tuple[np.ndarray, list[str]]:
    return np.concatenate(list(group.values())), [name for name, images in group.items() for _ in images]


class Draws:
    def __init__(self, load: Callable[[str], Group], seed: int) -> None:
        self.load, self.rng = load, random.Random(seed)

    def some(self, images: np.ndarray, count: int | None = None) -> np.ndarray:
        return images[self.rng.sample(range(len(images)), min(count or len(images), len(images)))]

    def split(self, group: Group) -> tuple[Group, Group]:
        """Two thirds of each class, and the rest."""
        parts = {name: np.split(self.some(images), [2 * len(images) // 3]) for name, images in group.items()}
        return {name: own[0] for name, own in parts.items()}, {name: own[1] for name, own in parts.items()}

    def thinned(self, group: Group, share: Callable[[float], float]) -> Group:
        """Each class keeps the `share` for its place in a random order, which goes from 0 to 1."""
        names = enumerate(self.rng.sample(list(group), len(group)))
        return {name: group[name][: math.ceil(share(rank / len(group)) * len(group[name]))] for rank, name in names}

    def sample(self, group: Group, count: int) -> Group:
        counts = Counter(self.rng.sample(rows(group)[1], count))
        return {name: images[: counts[name]] for name, images in group.items()}

    def subject(self, name: str) -> Group:
        if name not in BROAD:
            return self.load(name)
        return {part: self.load("cifar")[part.replace("_", " ")] for part in BROAD[name].split()}

    def unrelated(self, *subjects: str) -> np.ndarray:
        near = {other for subject in subjects for other in (subject, *RELATED[subject])}
        far = [subject for subject in RELATED if subject not in near]
        return np.concatenate([self.some(rows(self.subject(name))[0], UNRELATED // len(far)) for name in far])

    def classes(self, group: Group, count: int, shots: Sequence[int], unrelated: np.ndarray) -> Task:
        """`shots` has a number for each class that has any. The other images are the test."""
        drawn = {name: self.some(group[name]) for name in self.rng.sample(sorted(group), count)}
        given = {name: images[:number] for (name, images), number in zip(drawn.items(), shots, strict=False)}
        return Task(given, {name: images[len(given.get(name, ())) :] for name, images in drawn.items()}, unrelated)

    def plain(self, subject: str, count: int, shots: Sequence[int] = ()) -> Task:
        return self.classes(self.load(subject), count, shots, self.unrelated(subject))

    def shifted(self, subject: str, shots: str, test: str, count: int, each: int) -> Task:
        """The shots and the test images come from different groups."""
        task = self.classes(self.load(shots), count, [each] * count, self.unrelated(subject))
        return replace(task, test={name: self.load(test)[name] for name in task.test})

    def wide(self, test: str) -> Task:
        task = self.classes(self.load("cats"), 12, [4] * 12, self.unrelated("cats", "aerial"))
        return replace(task, test=self.load(test))

    def mixed(self, shots: int) -> Task:
        """Eight breeds of cat, and the names of three quite different things."""
        task = self.classes(self.load("cats"), 8, [shots] * 8, self.unrelated("cats", "groceries", "vehicle"))
        strangers = self.load("groceries") | self.subject("vehicle")
        return replace(task, test=task.test | {name: strangers[name] for name in self.rng.sample(sorted(strangers), 3)})

    def cifar(self, count: int, shots: int) -> Task:
        unrelated = np.concatenate([self.some(rows(self.load(name))[0], 40) for name in ("pages", "aerial")])
        return self.classes(self.load("cifar"), count, [shots] * count, unrelated)

    def broad(self) -> Task:
        """Eight shots each of two narrow classes stand for a broad one, whose other classes are the test."""
        names = self.rng.sample(sorted(BROAD), 3)
        parts = {name: self.rng.sample(list(self.subject(name).values()), len(self.subject(name))) for name in names}
        shots = {name: np.concatenate([self.some(images, 8) for images in own[:2]]) for name, own in parts.items()}
        test = {name: self.some(np.concatenate(own[2:]), 48) for name, own in parts.items()}
        return Task(shots, test, self.unrelated(*names))

    def broad_photos(self) -> Task:
        """Cats stand for all animals, and two kinds of grocery for all food."""
        cats, butterflies, food = (self.load(name) for name in ("cats", "butterflies", "groceries"))
        food_parts = self.rng.sample(list(food.values()), len(food))
        shots = {"animal": self.some(rows(cats)[0], 16), "food": np.concatenate(food_parts[:2])}
        animals = [self.some(rows(group)[0], 30) for group in (butterflies, self.subject("animal"))]
        test = {"animal": np.concatenate(animals), "food": self.some(np.concatenate(food_parts[2:]), 60)}
        return Task(shots, test, self.unrelated("animal", "groceries", "flowers"))

    def merged(self, classes: dict[str, list[str]], shots: int, *, is_closed: bool = False) -> Task:
        """Each class is all of some subjects."""
        group = {
            name: np.concatenate([self.some(rows(self.subject(part))[0], 60 // len(parts)) for part in parts])
            for name, parts in classes.items()
        }
        subjects = [part for parts in classes.values() for part in parts]
        unrelated = rows(group)[0][:0] if is_closed else self.unrelated(*subjects)
        return self.classes(group, len(group), [shots] * len(group) if shots else [], unrelated)

    def with_other(self, shots: int) -> Task:
        rest = ["groceries", "aerial", "pages", "vehicle", "furniture", "person"]
        return self.merged({"cat": ["cats"], "butterfly": ["butterflies"], "other": rest}, shots, is_closed=True)

    def documents(self) -> Task:
        photos = ["cats", "butterflies", "groceries", "flowers", "aerial", "vehicle"]
        return self.merged({"document": ["pages"], "photo": photos}, 0, is_closed=True)

    def single(self, shots: int) -> Task:
        name, subject = self.rng.choice(list(EVERYDAY.items()))
        return self.merged({name: subject}, shots)

    def codes(self, subject: str, count: int, shots: int) -> Task:
        task = self.plain(subject, count, [shots] * count)
        coded = ({f"SKU-{1037 + n}": images for n, images in enumerate(g.values())} for g in (task.shots, task.test))
        return Task(*coded, task.unrelated)


TASKS: dict[str, Callable[[Draws], Task]] = {
    "12 cats, names": lambda draws: draws.plain("cats", 12),
    "12 cats, 1 shot": lambda draws: draws.plain("cats", 12, [1] * 12),
    "12 cats, 8 shots of 8": lambda draws: draws.plain("cats", 12, [8] * 8),
    "12 cats, 4 shots, at 4:1 on grey": lambda draws: draws.wide("cats on grey"),
    "12 cats, 4 shots, at 4:1 on farmland": lambda draws: draws.wide("cats on farmland"),
    "8 cats and 3 other things, names": lambda draws: draws.mixed(4).by_names(),
    "8 cats, 4 shots, and 3 other names": lambda draws: draws.mixed(4),
    "25 butterflies, names": lambda draws: draws.plain("butterflies", 25),
    "25 butterflies, 1 shot": lambda draws: draws.plain("butterflies", 25, [1] * 25),
    "25 butterflies, 1 shot of 12": lambda draws: draws.plain("butterflies", 25, [1] * 12),
    "25 butterflies, 4 shots of 12": lambda draws: draws.plain("butterflies", 25, [4] * 12),
    "25 butterflies, 8 shots to 1": lambda draws: draws.plain(
        "butterflies", 25, [max(1, 8 // n) for n in range(1, 26)]
    ),
    "30 groceries, names": lambda draws: draws.plain("groceries", 30),
    "25 groceries, catalogue picture": lambda draws: draws.shifted("groceries", "catalogue", "groceries", 25, 1),
    "30 groceries, 3 shots": lambda draws: draws.shifted("groceries", "other groceries", "groceries", 30, 3),
    "30 groceries, 1 shot of 20": lambda draws: draws.plain("groceries", 30, [1] * 20),
    "14 flowers, 2 shots of 7": lambda draws: draws.plain("flowers", 14, [2] * 7),
    "10 flowers under codes, 4 shots": lambda draws: draws.codes("flowers", 10, 4),
    "12 aerial, names": lambda draws: draws.plain("aerial", 12),
    "12 aerial, 2 shots": lambda draws: draws.plain("aerial", 12, [2] * 12),
    "10 satellite, names": lambda draws: draws.plain("satellite", 10),
    "10 satellite, 1 shot": lambda draws: draws.plain("satellite", 10, [1] * 10),
    "10 satellite, 10 shots": lambda draws: draws.plain("satellite", 10, [10] * 10),
    "30 of CIFAR, 1 shot": lambda draws: draws.cifar(30, 1),
    "3 broad, names": lambda draws: draws.broad().by_names(),
    "3 broad, narrow shots": Draws.broad,
    "animal and food, narrow shots": Draws.broad_photos,
    "cat, butterfly and other, names": lambda draws: draws.with_other(0),
    "cat, butterfly and other, 4 shots": lambda draws: draws.with_other(4),
    "document and photo, names": Draws.documents,
    "cat, butterfly and flower, names": lambda draws: draws.merged(EVERYDAY, 0),
    "1 class, name": lambda draws: draws.single(0),
    "1 class, 4 shots": lambda draws: draws.single(4),
}


def embedding_tasks(files: dict[str, Embeddings]) -> dict[str, dict[str, Callable[[Draws], Task]]]:
    """By backbone. Each task has at most 20 classes of one file, and the other files are unrelated to it."""
    groups = {
        name: {own: file.test_features[file.test_labels == label][:40] for label, own in enumerate(file.classnames)}
        for name, file in files.items()
    }

    def task(name: str, shots: int, share: float, draws: Draws) -> Task:
        unrelated = np.concatenate([draws.some(rows(groups[other])[0], 60) for other in groups if other != name])
        count = min(20, len(groups[name]))
        return draws.classes(groups[name], count, [shots] * int(share * count), unrelated)

    tasks: dict[str, dict[str, Callable[[Draws], Task]]] = {}
    for name, file in files.items():
        for title, shots, share in (("names", 0, 0), ("1 shot", 1, 1), ("8 shots of half", 8, 0.5)):
            tasks.setdefault(file.backbone, {})[f"{file.backbone} {name}, {title}"] = partial(task, name, shots, share)
    return tasks


# Each gives the good images and the junk of a pool, from a task whose test images are all that could be in it.
POOLS: dict[str, Callable[[Draws, Task], tuple[Group, np.ndarray]]] = {
    "Clean": lambda _, task: (task.test, task.unrelated[:0]),
    "Junk": lambda draws, task: (task.test, draws.some(task.unrelated, len(rows(task.test)[1]) // 3)),
    "Absent": lambda draws, task: (draws.thinned(task.test, lambda place: place < 0.5), task.unrelated[:0]),
    "Tail": lambda draws, task: (draws.thinned(task.test, lambda place: 0.05**place), task.unrelated[:0]),
    "30": lambda draws, task: (draws.sample(task.test, 30), task.unrelated[:0]),
}
