"""Finding every fault of a dataset at once."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from decoop.datasets.base import Dataset
from decoop.datasets.benchmark import Benchmark
from decoop.datasets.embeddings import OpenWorldEmbeddings
from decoop.datasets.folder import copies_between
from decoop.datasets.imagenet_variants import ImageNetVariant
from decoop.errors import DecoopError
from decoop.inputs.images import read_image
from decoop.inputs.names import listing
from decoop.util.console import log, progress

IMAGES_PER_ROUND = 1024


def find_faults(dataset: Dataset) -> list[str]:
    splits = dataset.splits
    in_both = {path for path, _ in splits.train} & {path for path, _ in splits.test}
    faults = [f"{splits.images / path}: in both the train and the test split" for path in sorted(in_both)]
    tested = {label for _, label in splits.test}
    faults += [f"class {name!r}: no test image" for label, name in enumerate(splits.classnames) if label not in tested]
    if isinstance(dataset, OpenWorldEmbeddings):
        return faults + _embedding_faults(dataset)
    copies = [f"{test}: a copy of {train}" for train, test in copies_between(splits) if train != test]
    if not isinstance(dataset, Benchmark):
        faults += copies
    elif copies:  # a published split has to stay as it is, or results could not be compared
        log.warning(f"{len(copies)} test image(s) have the content of a training image: {listing(copies)}.")
    trained = {label for _, label in splits.train}
    expected = range(len(splits.classnames)) if splits.base is None else splits.base
    if not isinstance(dataset, ImageNetVariant):
        faults += [
            f"class {splits.classnames[label]!r}: no training image" for label in expected if label not in trained
        ]

    def fault_of(path: str) -> str | None:
        try:
            read_image(splits.images / path, as_displayed=dataset.as_displayed)
        except DecoopError as error:
            return f"{splits.images / path}: {error}"
        return None

    paths = dict.fromkeys(path for split in (splits.train, splits.val, splits.test) for path, _ in split)
    remaining = iter(progress("Checking images", paths, unit="image"))
    with ThreadPoolExecutor() as pool:
        while batch := list(islice(remaining, IMAGES_PER_ROUND)):
            faults += filter(None, pool.map(fault_of, batch))
    return faults


def _embedding_faults(dataset: OpenWorldEmbeddings) -> list[str]:
    file = dataset.file
    rows = {features.tobytes(): row for row, features in enumerate(file.train_features)}
    twins = enumerate(rows.get(features.tobytes()) for features in file.test_features)
    faults = [f"test row {test}: a copy of training row {train}" for test, train in twins if train is not None]
    base = dataset.splits.base or range((len(file.classnames) + 1) // 2)
    untrained = sorted(set(base).difference(file.train_labels.tolist()))
    return faults + [f"class {file.classnames[label]!r}: no training image" for label in untrained]
