"""Readers for the benchmarks' files, as CoOp lays them out."""

import json
import os
from pathlib import Path

from decoop.datasets.base import Row, Splits
from decoop.errors import DecoopError
from decoop.inputs.folders import is_clutter, is_image
from decoop.inputs.names import listing, tidy
from decoop.util.files import read_text

SPLITS = ("train", "test", "val")


def read_split_file(path: Path, images: Path, /) -> Splits:
    """JSON with a list of [path, label, class name] for each split."""
    try:
        content = json.loads(path.read_bytes())
        entries = [content["train"], content["test"], content.get("val", [])]
        train, test, val = ([(_posix(image), int(label)) for image, label, _ in split] for split in entries)
        named = {(int(label), str(name)) for split in entries for _, label, name in split}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DecoopError(
            f"{path} is not a split file ({type(error).__name__}: {error}). It should be JSON with lists of "
            '[path, label, class name] under "train" and "test".'
        ) from error
    names = dict(named)
    if clashes := sorted({label for label, name in named if names[label] != name}):
        raise DecoopError(f"{path} gives more than one name to the label(s) {listing(clashes)}.")
    if not names or set(names) != set(range(len(names))):
        raise DecoopError(f"The labels in {path} must run from 0 without gaps.")
    return Splits(images, [names[label] for label in range(len(names))], train, test, val)


def read_aircraft(variants: Path, images: Path) -> Splits:
    names = _lines(variants)
    labels = {name: label for label, name in enumerate(names)}

    def rows(path: Path) -> list[Row]:
        entries = _keyed_lines(path)
        if unknown := sorted({name for _, name in entries} - labels.keys()):
            raise DecoopError(f"{path} names variants that are not in {variants.name}: {listing(unknown)}.")
        return [(f"{image}.jpg", labels[name]) for image, name in entries]

    train, test, val = (rows(variants.with_name(f"images_variant_{split}.txt")) for split in SPLITS)
    return Splits(images, names, train, test, val)


def read_imagenet(classnames: Path, images: Path) -> Splits:
    """Labels follow the sorted folders, and `val` is the test set."""
    names = dict(_keyed_lines(classnames))
    if unknown := [entry.name for entry in _visible(images / "train") if entry.is_dir() and entry.name not in names]:
        raise DecoopError(f"{classnames} has no name for the folder(s) {listing(sorted(unknown))}.")
    folders = sorted(names)

    def rows(split: str) -> list[Row]:
        advice = f"To use fewer classes, remove their lines from {classnames.name}."
        return [(f"{split}/{path}", label) for path, label in _rows_in(images / split, folders, advice)]

    return Splits(images, [names[folder] for folder in folders], rows("train"), rows("val"))


def _image_names(folder: Path) -> list[str]:
    found = _visible(folder) if folder.is_dir() else []
    # The first test only saves time: ImageNet has 1.3 million files.
    return sorted(entry.name for entry in found if entry.name.endswith(".JPEG") or is_image(Path(entry)))


def read_imagenet_variant(classnames: Path, images: Path, numbered: bool = False, subset: bool = False) -> Splits:
    """Test images alone, in a folder for each of ImageNet's classes or, for a `subset`, for some of them.

    A folder bears its class's ID or, if they are `numbered`, its label in ImageNet.
    """
    ids = sorted(_keyed_lines(classnames))
    names = {str(label): name for label, (_, name) in enumerate(ids)} if numbered else dict(ids)
    present = {entry.name for entry in _visible(images) if entry.is_dir()}
    if unknown := sorted(present - names.keys()):
        raise DecoopError(f"{classnames} has no name for the folder(s) {listing(unknown)}.")
    folders = [folder for folder in names if folder in present] if subset and present else list(names)
    return Splits(images, [names[folder] for folder in folders], [], _rows_in(images, folders))


def _rows_in(images: Path, folders: list[str], advice: str = "") -> list[Row]:
    files = {folder: _image_names(images / folder) for folder in folders}
    # Leaving a class out would renumber the later ones, and move the border between base and new.
    if empty := [folder for folder in folders if not files[folder]]:
        raise DecoopError(
            f"{images} needs a folder of images for each class, and has none for {listing(empty)}. Unpack any .tar "
            f"files. {advice}".strip()
        )
    return [(f"{folder}/{name}", label) for label, folder in enumerate(folders) for name in files[folder]]


def _posix(path: str) -> str:
    return path.replace("\\", "/")


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    return [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]


def _lines(path: Path) -> list[str]:
    return [tidy(line) for line in read_text(path).splitlines() if line.strip()]


def _keyed_lines(path: Path) -> list[tuple[str, str]]:
    """Lines of `ID name`."""
    entries = [line.split(maxsplit=1) for line in _lines(path)]
    if bad := [entry[0] for entry in entries if len(entry) < 2]:
        raise DecoopError(f"{path} should hold lines of `ID name`, not {bad[0][:80]!r}.")
    return [(key, name) for key, name in entries]
