"""What every dataset has in common, in the form that Dassl expects."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from decoop.datasets.sampling import draw_shots
from decoop.datasets.task import Datum, Task, relabelled
from decoop.errors import DecoopError
from decoop.util.files import digest

PREFIX = "OpenWorld"  # Dassl's registries go by class name, and a checkout owns the plain ones
Row = tuple[str, int]  # an image's path from the image folder, and its label
VALIDATION_SHOTS = 4  # as in CoOp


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
    """A subclass implements `read`, which finds its files under `self.root`."""

    name: ClassVar[str]  # by default, the class's own in lower case
    template = "a photo of a {}."
    as_displayed = False  # see `decoop.inputs.images.read_image`
    is_users_own = False  # so that a fault in its split is theirs to mend
    base: Sequence[int] | None = None

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(self, cfg: Any) -> None:
        options, seed = cfg.DATASET, cfg.SEED
        self.root = root_of(options)
        self.splits = splits = self.read()
        self.base, names, shots = splits.base, list(splits.classnames), options.NUM_SHOTS
        val = self.items(splits.val, min(shots, VALIDATION_SHOTS), seed)
        test = self.items(splits.test)
        # Dassl needs training images even to test, so a test-only set lends its own, as CoOp's do.
        super().__init__(names, self.items(splits.train, shots, seed) or test, test, val or None)
        # This part serves a checkout's trainers. Ours ask for the whole dataset, and make the task themselves.
        if options.SUBSAMPLE_CLASSES != "all" or options.BASE_RATIO >= 0:
            task = Task.of(self, cfg, self.base)
            train, val = (relabelled(split, task.tested_labels, names) for split in (self.train_x, val))
            super().__init__(list(task.tested.names), train, task.test, val or None)

    def read(self) -> Splits:
        raise NotImplementedError

    def items(self, rows: Sequence[Row], shots: int = -1, seed: int = 0) -> list[Datum]:
        chosen = rows if shots < 0 else [rows[i] for i in draw_shots((label for _, label in rows), shots, seed)]
        folder, names = self.splits.images.as_posix(), self.splits.classnames
        return [Datum(f"{folder}/{path}", label, names[label]) for path, label in chosen]

    @property
    def title(self) -> str:
        """As results and tables call it."""
        return self.name

    def tested_on(self, split: str, val_shots: int) -> Self:
        """For our own runs: `test` becomes that split, and a test-only set has no training images."""
        if split == "test" and val_shots > 0:
            raise DecoopError("TEST.VAL_SHOTS needs TEST.SPLIT val.")
        view = copy.copy(self)
        view.train_x = [] if self.train_x is self.test else self.train_x
        if split == "val":
            val = sorted(self.whole_val(), key=lambda item: (item.label, item.impath))
            # CoOp's ImageNet gives its test images as the validation split too.
            if not val or not {item.impath for item in val}.isdisjoint(item.impath for item in self.test):
                raise DecoopError(
                    f"{self.title} has no validation split apart from its test images, for TEST.SPLIT val."
                )
            # The same for every seed, so that seeds can be averaged and paired.
            view.test = (
                val if val_shots < 0 else [val[i] for i in draw_shots((item.label for item in val), val_shots, 0)]
            )
        return view

    def whole_val(self) -> list[Datum]:
        """`val` itself is a few images of each class, as in CoOp."""
        return self.items(self.splits.val)

    def pool(self, labels: Sequence[int]) -> list[Datum]:
        """The images that those classes' shots are drawn from, if they are known."""
        wanted = set(labels)
        return self.items([row for row in self.splits.train if row[1] in wanted])

    def names_of(self, items: Sequence[Datum]) -> list[str]:
        """Paths that depend neither on where the data lies nor on the operating system."""
        root = f"{self.root.as_posix()}/"
        return [item.impath.replace(os.sep, "/").removeprefix(root) for item in items]

    def identity_of(self, items: Sequence[Datum]) -> str:
        """Of the class names and those images' names. Copies that only name their image folder otherwise agree."""
        tails = sorted((item.impath.replace(os.sep, "/").split("/")[-2:], item.label) for item in items)
        return digest([list(self.classnames), tails])


def root_of(options: Any) -> Path:
    """Made absolute as CoOp does it, without following links."""
    return Path(os.path.abspath(Path(options.ROOT).expanduser()))  # noqa: PTH100
