"""What every dataset has in common, in the form that Dassl expects."""

import copy
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, Self

from decoop.datasets.sampling import draw_shots
from decoop.datasets.task import Datum, Task, relabelled
from decoop.errors import DecoopError
from decoop.inputs import screening
from decoop.util.console import log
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
    as_displayed = False  # see `decoop.inputs.reading.Reading`
    is_users_own = False  # so that its bad images are left out. A published split has to stay as it is
    base: Sequence[int] | None = None

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(self, cfg: Any) -> None:
        options, seed = cfg.DATASET, cfg.SEED
        self.root = root_of(options)
        self.splits = splits = self.read()
        self.base, names, shots = splits.base, list(splits.classnames), options.NUM_SHOTS
        self.left_out: dict[str, str] = {}  # each image's path, with the reason
        self._find_copies(splits.val)
        train, test = self.items(splits.train, shots, seed), self.items(splits.test)
        val = self.items(splits.val, min(shots, VALIDATION_SHOTS), seed)
        self._report_left_out(splits.val)
        # Dassl needs training images even to test, so a test-only set lends its own, as CoOp's do.
        super().__init__(names, train or test, test, val or None)
        # This part serves a checkout's trainers. Ours ask for the whole dataset, and make the task themselves.
        if options.SUBSAMPLE_CLASSES != "all" or options.BASE_RATIO >= 0:
            task = Task.of(self, cfg, self.base)
            train, val = (relabelled(split, task.tested_labels, names) for split in (self.train_x, val))
            super().__init__(list(task.tested.names), train, task.test, val or None)

    def read(self) -> Splits:
        raise NotImplementedError

    def items(self, rows: Sequence[Row], shots: int = -1, seed: int = 0) -> list[Datum]:
        """`shots` of each class, or all. A user's bad images are left out, and others are drawn in their place."""
        items = self._drawn(rows, shots, seed)
        if not self.is_users_own or not items:
            return items
        usable = self._usable(items)
        if shots < 0 or all(usable):
            return list(compress(items, usable))
        # Only these classes are read whole: a few shots must not cost the decoding of a huge collection.
        spoiled = {item.label for item, is_usable in zip(items, usable, strict=True) if not is_usable}
        own = [row for row in rows if row[1] in spoiled]
        others = [row for row in rows if row[1] not in spoiled]
        return self._drawn([*others, *compress(own, self._usable(self._drawn(own)))], shots, seed)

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
            view._find_copies(rows := self.val_rows())
            val = sorted(view.items(rows), key=lambda item: (item.label, item.impath))
            view._report_left_out(rows)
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

    def val_rows(self) -> Sequence[Row]:
        """All of them. `val` itself is a few images of each class, as in CoOp."""
        return self.splits.val

    def without_tests(self, fitted_on: Sequence[bool]) -> Self:
        """Without the test images that a loaded model was `fitted_on`."""
        view = copy.copy(self)
        seen = {item.impath: "the model was fitted on it" for item in compress(self.test, fitted_on)}
        screening.refuse_too_many(seen, len(self.test))
        view.test, view.left_out = [item for item in self.test if item.impath not in seen], self.left_out | seen
        if seen:
            _warn_once(screening.left_out_notice(seen))
        return view

    def pool(self, labels: Sequence[int]) -> list[Datum]:
        """The images that those classes' shots are drawn from, if they are known."""
        wanted = set(labels)
        return self._drawn([row for row in self.splits.train if row[1] in wanted])

    def names_of(self, items: Sequence[Datum]) -> list[str]:
        """Paths that depend neither on where the data lies nor on the operating system."""
        root = f"{self.root.as_posix()}/"
        return [item.impath.replace(os.sep, "/").removeprefix(root) for item in items]

    def identity_of(self, items: Sequence[Datum]) -> str:
        """Of the class names and those images' names. Copies that only name their image folder otherwise agree."""
        tails = sorted((item.impath.replace(os.sep, "/").split("/")[-2:], item.label) for item in items)
        return digest([list(self.classnames), tails])

    def _drawn(self, rows: Sequence[Row], shots: int = -1, seed: int = 0) -> list[Datum]:
        chosen = rows if shots < 0 else [rows[i] for i in draw_shots((label for _, label in rows), shots, seed)]
        folder, names = self.splits.images.as_posix(), self.splits.classnames
        return [Datum(f"{folder}/{path}", label, names[label]) for path, label in chosen]

    def _find_copies(self, val_rows: Sequence[Row]) -> None:
        """Of a picture in two splits, the test image stays. Of one in two classes, no copy does."""
        if not self.is_users_own:
            return
        splits = [self._drawn(rows) for rows in (self.splits.test, self.splits.train, val_rows)]
        test, train, val = ([item.impath for item in split] for split in splits)
        self._leave_out(val, screening.copies_of(train, val, "training"))
        self._leave_out(train + val, screening.copies_of(test, train + val, "test"))
        paths, names = test + train + val, [item.classname for split in splits for item in split]
        self._leave_out(paths, screening.copies_across_classes(paths, names))

    def _usable(self, items: Sequence[Datum]) -> list[bool]:
        paths = [item.impath for item in items]
        self._leave_out(paths, screening.remembered_unreadable(paths, as_displayed=self.as_displayed))
        return [path not in self.left_out for path in paths]

    def _leave_out(self, paths: Sequence[str], reasons: screening.Reasons) -> None:
        self.left_out = self.left_out | {paths[row]: reason for row, reason in reasons.items()}

    def _report_left_out(self, val_rows: Sequence[Row]) -> None:
        if not self.left_out:
            return
        self.left_out = dict(sorted(self.left_out.items()))
        items = self._drawn([*self.splits.train, *self.splits.test, *val_rows])
        kept = {item.classname for item in items if item.impath not in self.left_out}
        screening.refuse_too_many(self.left_out, len(items), sorted({item.classname for item in items} - kept))
        _warn_once(screening.left_out_notice(self.left_out))


@functools.cache  # each run of a sweep opens the dataset
def _warn_once(message: str) -> None:
    log.warning(message)


def root_of(options: Any) -> Path:
    """Made absolute as CoOp does it, without following links."""
    return Path(os.path.abspath(Path(options.ROOT).expanduser()))  # noqa: PTH100
