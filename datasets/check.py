"""Finding every fault of a dataset at once."""

from decoop.datasets.base import Dataset
from decoop.datasets.benchmark import Benchmark
from decoop.datasets.embeddings import OpenWorldEmbeddings
from decoop.datasets.imagenet_variants import ImageNetVariant
from decoop.inputs.names import listing
from decoop.inputs.screening import copies_of, unreadable
from decoop.util.console import log


def find_faults(dataset: Dataset) -> list[str]:
    """For a dataset that was opened with all its training images. What it has `left_out` is no fault."""
    splits = dataset.splits
    tested = {item.label for item in dataset.test}
    faults = [f"class {name!r}: no test image" for label, name in enumerate(splits.classnames) if label not in tested]
    if isinstance(dataset, OpenWorldEmbeddings):
        return faults + _embedding_faults(dataset)
    train, test, val = (dataset.items(rows) for rows in (splits.train, splits.test, splits.val))
    if not isinstance(dataset, ImageNetVariant):
        expected = range(len(splits.classnames)) if splits.base is None else splits.base
        untrained = sorted(set(expected).difference(item.label for item in train))
        faults += [f"class {splits.classnames[label]!r}: no training image" for label in untrained]
    if dataset.is_users_own:
        return faults
    train_paths, test_paths = ([item.impath for item in split] for split in (train, test))
    in_both = set(train_paths) & set(test_paths)
    faults += [f"{path}: in both the train and the test split" for path in sorted(in_both)]
    only_tested = [path for path in test_paths if path not in in_both]
    copies = [f"{only_tested[row]}: {why}" for row, why in copies_of(train_paths, only_tested, "training").items()]
    if not isinstance(dataset, Benchmark):
        faults += copies
    elif copies:  # a published split has to stay as it is, or results could not be compared
        log.warning(f"{len(copies)} test image(s) have the content of a training image: {listing(copies)}.")
    paths = list(dict.fromkeys(item.impath for item in (*train, *val, *test)))
    reasons = unreadable(paths, as_displayed=dataset.as_displayed)
    return faults + [f"{paths[row]}: {why}" for row, why in reasons.items()]


def _embedding_faults(dataset: OpenWorldEmbeddings) -> list[str]:
    file = dataset.file
    rows = {features.tobytes(): row for row, features in enumerate(file.train_features)}
    twins = enumerate(rows.get(features.tobytes()) for features in file.test_features)
    faults = [f"test row {test}: a copy of training row {train}" for test, train in twins if train is not None]
    base = dataset.splits.base or range((len(file.classnames) + 1) // 2)
    untrained = sorted(set(base).difference(file.train_labels.tolist()))
    return faults + [f"class {file.classnames[label]!r}: no training image" for label in untrained]
