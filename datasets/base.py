"""What every dataset has in common, in the form that Dassl expects."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from decoop.datasets.sampling import draw_base_classes, draw_shots, mix_base_and_new
from decoop.errors import DecoopError
from decoop.names import name_key

Row = tuple[str, int]  # an image's path from the image folder, and its label
VALIDATION_SHOTS = 4  # as in CoOp


class Datum(NamedTuple):
    impath: str
    label: int
    classname: str
    domain: int = 0


@dataclass(frozen=True)
class Splits:
    images: Path
    classnames: Sequence[str]
    train: Sequence[Row]
    test: Sequence[Row]
    val: Sequence[Row] = ()
    base: Sequence[int] | None = None  # labels, if the data itself says which classes are base


@dataclass
class DatasetView:
    """The attributes that Dassl reads."""

    classnames: list[str]
    train_x: list[Datum]
    test: list[Datum]
    val: list[Datum] | None = None
    train_u = None

    @property
    def num_classes(self) -> int:
        return len(self.classnames)

    @property
    def lab2cname(self) -> dict[int, str]:
        return dict(enumerate(self.classnames))


class Dataset(DatasetView):
    """A subclass gives a `name` and implements `read`."""

    name: ClassVar[str]
    template = "a photo of a {}."
    as_displayed = False  # see `decoop.inputs.images.read_image`

    def __init__(self, cfg: Any) -> None:
        options, seed = cfg.DATASET, cfg.SEED
        self.root = root_of(options)
        self.splits = splits = self.read()
        shots = options.NUM_SHOTS
        names = list(splits.classnames)
        train, test = self.items(splits.train, shots, seed), self.items(splits.test, -1, seed)
        val = self.items(splits.val, min(shots, VALIDATION_SHOTS), seed)
        # This part serves a host's trainers. Ours ask for all classes, and divide them in `Task`.
        if options.SUBSAMPLE_CLASSES != "all" or options.BASE_RATIO >= 0:
            base = choose_base(options, names, splits.base)
            test = mixed(test, base, options.BASE_RATIO, seed)
            kept = {"all": range(len(names)), "base": base, "new": others(base, len(names))}[options.SUBSAMPLE_CLASSES]
            names = [names[label] for label in kept]
            train, test, val = (relabelled(split, kept, splits.classnames) for split in (train, test, val))
        super().__init__(names, train, test, val or None)

    def read(self) -> Splits:
        raise NotImplementedError

    def items(self, rows: Sequence[Row], shots: int, seed: int) -> list[Datum]:
        chosen = rows if shots < 0 else [rows[i] for i in draw_shots((label for _, label in rows), shots, seed)]
        folder, names = str(self.splits.images), self.splits.classnames
        return [Datum(f"{folder}/{path}", label, names[label]) for path, label in chosen]

    @property
    def title(self) -> str:
        """As results and tables call it."""
        return self.name


def root_of(options: Any) -> Path:
    """Made absolute as CoOp does it, without following links."""
    return Path(os.path.abspath(Path(options.ROOT).expanduser()))  # noqa: PTH100


def choose_base(options: Any, classnames: Sequence[str], own: Sequence[int] | None) -> list[int]:
    """The base labels that the DATASET keys ask for, or else the dataset's `own`, or else the first half."""
    if options.BASE_CLASSES:
        return sorted({_label_of(given, classnames) for given in options.BASE_CLASSES})
    if own is not None and options.BASE_FRACTION < 0 and options.BASE_SEED < 0:
        return list(own)
    fraction = options.BASE_FRACTION if options.BASE_FRACTION > 0 else 0.5
    return draw_base_classes(len(classnames), fraction, options.BASE_SEED)


def others(labels: Sequence[int], num_classes: int) -> list[int]:
    return sorted(set(range(num_classes)).difference(labels))


def relabelled(items: Sequence[Any], kept: Sequence[int], classnames: Sequence[str]) -> list[Datum]:
    """The items of the `kept` labels, each labelled by its place in `kept`."""
    places = {label: place for place, label in enumerate(kept)}
    return [Datum(item.impath, places[item.label], classnames[item.label]) for item in items if item.label in places]


def mixed(items: Sequence[Any], base: Sequence[int], ratio: float, seed: int) -> list[Any]:
    if ratio < 0:
        return list(items)
    is_base = set(base).__contains__
    return [items[i] for i in mix_base_and_new([not is_base(item.label) for item in items], 1, ratio, seed)]


def _label_of(given: Any, classnames: Sequence[str]) -> int:
    if type(given) is int and 0 <= given < len(classnames):
        return given
    labels = [label for label, name in enumerate(classnames) if name_key(name) == name_key(str(given))]
    if len(labels) == 1:
        return labels[0]
    problem = f"is the name of labels {labels}: give the label" if labels else "is not a class of this dataset"
    raise DecoopError(f"{given!r} in DATASET.BASE_CLASSES {problem}.")
