"""A split file of the user's own, in CoOp's format, as a dataset."""

import dataclasses

from decoop.datasets.base import Dataset, Splits
from decoop.datasets.layouts import read_split_file
from decoop.errors import DecoopError
from decoop.inputs.names import listing


class OpenWorldSplit(Dataset):
    """Its paths start from the file's folder or, as in CoOp's layout, from one folder beside the file."""

    name = "split"
    as_displayed = is_users_own = True

    def read(self) -> Splits:
        if not self.root.is_file():
            raise DecoopError(f"There is no file {self.root}. For a split, --root is a JSON file in CoOp's format.")
        home = self.root.parent
        splits = read_split_file(self.root, home)
        first = [*splits.test, *splits.train, *splits.val][0][0]
        if (home / first).exists():
            return splits
        found = [folder for folder in sorted(home.iterdir()) if (folder / first).exists()]
        if len(found) != 1:
            where = f"in each of {listing(found)}" if found else f"neither in {home} nor in a folder of it"
            raise DecoopError(f"{self.root} names {first}, which is {where}. Give its paths from {home}.")
        return dataclasses.replace(splits, images=found[0])

    @property
    def title(self) -> str:
        return f"{self.root.stem} (split)"
