"""An open-world task: any Dassl-protocol dataset, divided into base and new classes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from decoop.console import log
from decoop.datasets import find_dataset
from decoop.datasets.base import Dataset, Datum, choose_base, mixed, others, relabelled, root_of
from decoop.errors import DecoopError
from decoop.files import digest
from decoop.methods.base import Classes
from decoop.names import check_class_count, listing, name_key


@dataclass(frozen=True)
class Source:
    """What a task needs to know of its dataset, whether ours or a host's."""

    dataset: Any
    title: str
    root: Path
    template: str
    as_displayed: bool = False
    base: Sequence[int] | None = None

    @classmethod
    def of(cls, dataset: Any, options: Any) -> "Source":
        if isinstance(dataset, Dataset):
            own = (dataset.as_displayed, dataset.splits.base)
            return cls(dataset, dataset.title, dataset.root, options.TEMPLATE or dataset.template, *own)
        known = find_dataset(options.NAME)
        template = options.TEMPLATE or (known or Dataset).template
        return cls(dataset, known.name if known else options.NAME, root_of(options), template)

    def names_of(self, items: Sequence[Datum]) -> list[str]:
        """Paths that do not depend on where the data lies."""
        return [item.impath.removeprefix(f"{self.root}/") for item in items]

    @property
    def identity(self) -> str:
        """Of the classes and the whole test split. Copies that only name their image folder otherwise agree."""
        tails = sorted((item.impath.split("/")[-2:], item.label) for item in self.dataset.test)
        return digest([list(self.dataset.classnames), tails])


@dataclass(frozen=True)
class Task:
    classes: Classes
    base_labels: list[int]  # in the dataset's numbering; everything else here counts the base classes first
    shots: list[Datum]
    tested: Classes  # the names that a test image is classified among
    test: list[Datum]  # labelled by their place in `tested`

    @classmethod
    def of(cls, source: Source, options: Any, seed: int, base: Sequence[int] | None = None) -> "Task":
        names = list(source.dataset.classnames)
        check_class_count(len(names))
        base = list(choose_base(options, names, source.base) if base is None else base)
        new = others(base, len(names))
        classes = Classes(tuple(names[label] for label in base), tuple(names[label] for label in new))
        tested, kept = {
            "all": (classes, base + new),
            "base": (Classes(classes.base), base),
            "new": (Classes((), classes.new), new),
        }[options.SUBSAMPLE_CLASSES]
        test = relabelled(mixed(source.dataset.test, base, options.BASE_RATIO, seed), kept, names)
        if not test:
            raise DecoopError(f"{source.title} has no test images of {options.SUBSAMPLE_CLASSES} classes.")
        return cls(classes, base, relabelled(source.dataset.train_x, base, names), tested, test)

    def shot_counts(self) -> list[int]:
        counts = Counter(item.label for item in self.shots)
        return [counts[label] for label in range(len(self.classes.base))]

    def check_shots(self, wanted: int) -> None:
        counts = list(zip(self.classes.base, self.shot_counts(), strict=True))
        if empty := [name for name, count in counts if not count]:
            raise DecoopError(
                f"No training image for the base class(es) {listing(empty)}. Add images, or choose the base "
                "classes with DATASET.BASE_CLASSES."
            )
        if short := [f"{name} ({count})" for name, count in counts if count < wanted]:
            log.warning(f"Fewer than {wanted} training images, each used once: {listing(short)}.")

    def note_twins(self) -> None:
        if twins := [name for name, count in Counter(map(name_key, self.classes.names)).items() if count > 1]:
            log.warning(
                f"Several classes share the name(s) {listing(twins)}. They stay apart by label; where their "
                "scores tie, the first is predicted."
            )


def labels_named(wanted: Sequence[str], classnames: Sequence[str]) -> dict[int, str]:
    """The labels that bear the `wanted` names, in that order. A repeated name takes one label each time."""
    free = defaultdict(list)
    for label, name in enumerate(classnames):
        free[name_key(name)].append(label)
    return {free[name_key(name)].pop(0): name for name in wanted if free[name_key(name)]}
