"""The datasets, and how to find one by name. Listing them imports no torch."""

from pathlib import Path

from decoop.datasets.base import PREFIX, Dataset
from decoop.datasets.benchmarks import BENCHMARKS
from decoop.datasets.demo import OpenWorldDemo
from decoop.datasets.embeddings import OpenWorldEmbeddings
from decoop.datasets.folder import OpenWorldFolder
from decoop.datasets.imagenet_variants import IMAGENET_VARIANTS
from decoop.datasets.split_file import OpenWorldSplit
from decoop.errors import DecoopError
from decoop.util import outside

ENTRY_POINTS = "decoop.datasets"
_OTHERS: tuple[type[Dataset], ...] = (OpenWorldDemo, OpenWorldFolder, OpenWorldSplit, OpenWorldEmbeddings)
DATASETS = {dataset.name: dataset for dataset in BENCHMARKS + IMAGENET_VARIANTS + _OTHERS}


def dataset_names() -> list[str]:
    return [*DATASETS, *outside.installed(ENTRY_POINTS)]


def find_dataset(given: str) -> type[Dataset] | None:
    """By its config's name (dtd), CoOp's (DescribableTextures) or its class's. It imports no module that it spells."""
    wanted = given.removeprefix(PREFIX).lower()
    matches = (kind for name, kind in DATASETS.items() if wanted in (name, kind.__name__[len(PREFIX) :].lower()))
    return next(matches, None) or (outside.find_installed(ENTRY_POINTS, wanted) if wanted else None)


def dataset_class(given: str) -> type[Dataset]:
    """What a user means by a name or by module:Class."""
    if outside.names_a_class(given):
        return outside.import_class(given, Dataset)
    if found := find_dataset(given):
        return found
    problem = f"Unknown dataset {given!r}" if given else "Name a dataset with --dataset"
    raise DecoopError(f"{problem}. There are {', '.join(dataset_names())}; or give a path, or module:Class.")


def dataset_keys(given: str) -> dict[str, str]:
    """The config keys for a dataset's name, its module:Class, or the path of the user's own data."""
    if find_dataset(given) or not Path(given).exists():
        dataset_class(given)
        return {"DATASET.NAME": given}
    name = {".npz": "embeddings", ".json": "split"}.get(Path(given).suffix.lower(), "folder")
    return {"DATASET.NAME": name, "DATASET.ROOT": given}
