"""Labelled images, from a folder per class or from a table."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from decoop.errors import DecoopError
from decoop.inputs.folders import entries, find_images, is_image, report_others
from decoop.inputs.names import DOUBTFUL_FOLDER, listing, name_key, respellings
from decoop.inputs.sorted_folder import folder_label
from decoop.inputs.tables import read_label_table
from decoop.util.console import log

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True)
class Labelled:
    paths: list[Path]
    labels: list[str]
    empty: list[str] = field(default_factory=list)  # classes whose folder holds no image

    def refuse_empty_classes(self, allowed: Collection[str] = ()) -> None:
        keys = set(map(name_key, allowed))
        if empty := [name for name in self.empty if name_key(name) not in keys]:
            raise DecoopError(
                f"No images in the folder(s) of {listing(empty)}. Add some, or remove the folder. To `decoop "
                "fit`, a class without images is given with --new."
            )


def read_labelled(path: Path, known: Collection[str] = ()) -> Labelled:
    """A label that reads like one of the `known` names takes that name's spelling."""
    if path.is_dir():
        found = read_folder(path, set(map(name_key, known)))
    elif path.exists():
        found = Labelled(*read_label_table(path))
    else:
        raise DecoopError(f"There is no folder or file {path}.")
    if not found.paths:
        raise DecoopError(f"No labelled images in {path}. It needs a folder of images for each class.")
    respelled = respellings(found.labels, known)
    return Labelled(found.paths, [respelled[label] for label in found.labels], found.empty)


def read_folder(root: Path, known: Collection[str]) -> Labelled:
    folders, loose = _contents(root)
    if loose:
        raise DecoopError(
            f"{root} holds images outside any class folder, such as {loose[0].name}. Move each into a folder "
            "named for its class, or give a CSV file of paths and labels."
        )
    if len(folders) == 1 and name_key(folders[0].name) not in known:
        inner, images = _contents(folders[0])
        if len(inner) > 1 and not images:  # the extra level that unzipping leaves
            return read_folder(folders[0], known)
    if len(folders) > 1 and {folder.name.lower() for folder in folders} <= SPLIT_NAMES:
        names = listing([folder.name for folder in folders])
        raise DecoopError(f"{root} holds splits ({names}), not classes. Give one of those folders.")
    found = Labelled([], [])
    others: Counter[str] = Counter()
    for folder in folders:
        if folder.name == DOUBTFUL_FOLDER:
            log.info(f"Passed over {folder}, whose images have no label.")
            continue
        images = list(find_images(folder, seen={root.resolve()}, others=others))
        found.paths.extend(images)
        found.labels.extend([folder_label(folder)] * len(images))
        if not images:
            found.empty.append(folder_label(folder))
    report_others(others)
    return found


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its folders, and its images."""
    paths = list(entries(folder))
    if broken := [path for path in paths if path.is_symlink() and not path.exists()]:
        raise DecoopError(f"{broken[0]} is a link to something that is not there.")
    return [path for path in paths if path.is_dir()], [path for path in paths if not path.is_dir() and is_image(path)]
