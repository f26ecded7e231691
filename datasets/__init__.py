"""The table of datasets. Listing them imports no torch."""

from decoop.datasets.base import Dataset
from decoop.datasets.benchmarks import BENCHMARKS
from decoop.datasets.demo import OpenWorldDemo
from decoop.datasets.embeddings import OpenWorldEmbeddings
from decoop.datasets.folder import OpenWorldFolder
from decoop.errors import DecoopError
from decoop.trainers import PREFIX

_OTHERS: tuple[type[Dataset], ...] = (OpenWorldDemo, OpenWorldFolder, OpenWorldEmbeddings)
DATASETS = {dataset.name: dataset for dataset in BENCHMARKS + _OTHERS}


def find_dataset(given: str) -> type[Dataset] | None:
    """By its config's name (dtd), CoOp's (DescribableTextures) or its class's."""
    wanted = given.removeprefix(PREFIX).lower()
    matches = (kind for name, kind in DATASETS.items() if wanted in (name, kind.__name__[len(PREFIX) :].lower()))
    return next(matches, None)


def dataset_class(given: str) -> type[Dataset]:
    if found := find_dataset(given):
        return found
    problem = f"Unknown dataset {given!r}" if given else "Name a dataset with --dataset"
    raise DecoopError(f"{problem}. There are {', '.join(DATASETS)}.")
