"""An open-world task: a dataset's classes and images, divided into base and new."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from decoop.datasets.sampling import draw_base_classes, mix_base_and_new
from decoop.errors import DecoopError
from decoop.inputs.classes import Classes
from decoop.inputs.names import check_class_count, listing, name_key
from decoop.util.console import log


class Datum(NamedTuple):
    impath: str
    label: int
    classname: str
    domain: int = 0


@dataclass(frozen=True)
class Task:
    classes: Classes
    base_labels: list[int]  # in the dataset's numbering; the items here count the base classes first
    shots: list[Datum]
    tested: Classes  # the names that a test image is classified among
    tested_labels: list[int]  # of those, in the dataset's numbering
    test: list[Datum]  # labelled by their place in `tested`

    @classmethod
    def of(cls, dataset: Any, cfg: Any, own: Sequence[int] | None, trained: Sequence[int] | None = None) -> "Task":
        """The base labels are those that a loaded model was `trained` on, or else as `choose_base` has them."""
        names, options, test = list(dataset.classnames), cfg.DATASET, dataset.test
        check_class_count(len(names))
        base = choose_base(options, names, own) if trained is None else list(trained)
        is_base = set(base).__contains__
        new = [label for label in range(len(names)) if not is_base(label)]
        classes = Classes(tuple(names[label] for label in base), tuple(names[label] for label in new))
        tested, kept = {
            "all": (classes, base + new),
            "base": (Classes(classes.base), base),
            "new": (Classes((), classes.new), new),
        }[options.SUBSAMPLE_CLASSES]
        if options.BASE_RATIO >= 0:
            groups = [not is_base(item.label) for item in test]
            test = [test[index] for index in mix_base_and_new(groups, 1, options.BASE_RATIO, cfg.SEED)]
        if not (test := relabelled(test, kept, names)):
            raise DecoopError(f"{dataset.title} has no test images of {options.SUBSAMPLE_CLASSES} classes.")
        return cls(classes, base, relabelled(dataset.train_x, base, names), tested, kept, test)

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


def choose_base(options: Any, classnames: Sequence[str], own: Sequence[int] | None) -> list[int]:
    """The base labels that the DATASET keys ask for, or else the dataset's `own`, or else the first half."""
    if options.BASE_CLASSES:
        return sorted({_label_of(given, classnames) for given in options.BASE_CLASSES})
    if own is not None and options.BASE_FRACTION < 0 and options.BASE_SEED < 0:
        return list(own)
    fraction = options.BASE_FRACTION if options.BASE_FRACTION > 0 else 0.5
    return draw_base_classes(len(classnames), fraction, options.BASE_SEED)


def relabelled(items: Sequence[Any], kept: Sequence[int], classnames: Sequence[str]) -> list[Datum]:
    """The items of the `kept` labels, each labelled by its place in `kept`."""
    places = {label: place for place, label in enumerate(kept)}
    return [Datum(item.impath, places[item.label], classnames[item.label]) for item in items if item.label in places]


def _label_of(given: Any, classnames: Sequence[str]) -> int:
    if type(given) is int and 0 <= given < len(classnames):
        return given
    labels = [label for label, name in enumerate(classnames) if name_key(name) == name_key(str(given))]
    if len(labels) == 1:
        return labels[0]
    problem = f"is the name of labels {labels}: give the label" if labels else "is not a class of this dataset"
    raise DecoopError(f"{given!r} in DATASET.BASE_CLASSES {problem}.")
