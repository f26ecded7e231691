"""The user's own images as a dataset: a folder per class, or a CSV of paths and labels."""

import os
from pathlib import Path

from decoop.datasets.base import Dataset, Row, Splits
from decoop.datasets.sampling import by_class
from decoop.errors import DecoopError
from decoop.inputs.content import content_keys
from decoop.inputs.labelled import Labelled, read_labelled
from decoop.inputs.names import listing, name_key

TEST_EVERY = 3


class OpenWorldFolder(Dataset):
    """With train/ and test/ under the root, those are the splits, and the classes in train/ are base.

    Otherwise a third of each class is the test set, the same for every seed.
    """

    name = "folder"
    as_displayed = is_users_own = True

    def read(self) -> Splits:
        held_out = [self.root / name for name in ("test", "val") if (self.root / name).is_dir()]
        if not ((self.root / "train").is_dir() and held_out):
            images = read_labelled(self.root)
            images.refuse_empty_classes()
            names = sorted(set(images.labels))
            return Splits(self._home(), names, *_divided(self._rows(images, names), self._home()))
        train = read_labelled(self.root / "train")
        train.refuse_empty_classes()
        test, base = read_labelled(held_out[0], known=train.labels), sorted(set(train.labels))
        names = base + sorted(set(test.labels) - set(base))
        own = range(len(base)) if len(base) < len(names) else None
        return Splits(self.root, names, self._rows(train, names), self._rows(test, names), base=own)

    def val_rows(self) -> list[Row]:
        """val/ is read only when it is asked for. Without test/ beside it, it is the test set."""
        if not all((self.root / name).is_dir() for name in ("train", "val", "test")):
            return []
        val = read_labelled(self.root / "val", known=self.classnames)
        if unknown := sorted(set(val.labels).difference(self.classnames)):
            raise DecoopError(f"{self.root / 'val'} has classes that are not in train or test: {listing(unknown)}.")
        return self._rows(val, self.classnames)

    @property
    def title(self) -> str:
        return f"{self.root.name} (folder)"

    def _home(self) -> Path:
        return self.root if self.root.is_dir() else self.root.parent

    def _rows(self, images: Labelled, names: list[str]) -> list[Row]:
        labels, home = {name_key(name): label for label, name in enumerate(names)}, self._home()
        paths = (os.path.relpath(path, home) for path in images.paths)
        return [(path, labels[name_key(label)]) for path, label in zip(paths, images.labels, strict=True)]


def _divided(rows: list[Row], home: Path) -> tuple[list[Row], list[Row]]:
    """In the order of the files' contents, so that renaming moves no image and copies count once."""
    unique: dict[tuple[bytes, int], Row] = {}
    missing = []  # they stand among the test images, which are all checked
    for row, key in zip(rows, content_keys([home / path for path, _ in rows]), strict=True):
        if isinstance(key, bytes):
            unique.setdefault((key, row[1]), row)
        else:
            missing.append(row)
    ordered = [unique[key] for key in sorted(unique)]
    tested = {i for group in by_class(label for _, label in ordered).values() for i in group[1::TEST_EVERY]}
    train = [row for i, row in enumerate(ordered) if i not in tested]
    return train, [ordered[i] for i in sorted(tested)] + missing
