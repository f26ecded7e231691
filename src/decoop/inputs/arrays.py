"""The `X` and `y` that Python callers give. scikit-learn checks numeric arrays, and is imported only for those."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from decoop.errors import DecoopError
from decoop.inputs.images import ImageSource
from decoop.inputs.labels import Label

Inputs = list[ImageSource] | np.ndarray  # images, or embeddings [images, dim]

NOT_ARRAYS = (str, os.PathLike, bytes, Image.Image)


def labelled_inputs(X: Any, y: Any) -> tuple[Inputs, list[Label]]:
    if y is None or isinstance(y, str):
        raise DecoopError(f"This requires y to be passed, but the target y is {y!r}. Give a label for each image.")
    inputs, labels = as_inputs(X), as_labels(y)
    if len(inputs) != len(labels):
        raise DecoopError(f"There are {len(inputs)} images but {len(labels)} labels.")
    return inputs, labels


def as_inputs(X: Any) -> Inputs:
    X = _on_host(X)
    if hasattr(X, "__array__") and not isinstance(X, Image.Image):  # a DataFrame too
        X = np.asarray(X)
    if isinstance(X, NOT_ARRAYS) or (isinstance(X, np.ndarray) and X.ndim == 3 and X.shape[2] in (3, 4)):
        raise DecoopError("Give a list of images, even for one: [image].")
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OU" and any(map(_is_image, X[:1].flat)):
        if X.shape[1] > 1:
            raise DecoopError(f"The table has {X.shape[1]} columns. Give only the column of images.")
        X = X[:, 0]
    if hasattr(X, "toarray") or (isinstance(X, np.ndarray) and X.ndim == 2):  # the first is sparse, and refused
        return _embeddings(X)
    items = list(map(_on_host, X))
    if not items:
        raise DecoopError("There are no images.")
    if all(map(_is_image, items)):
        return items
    if any(map(_is_image, items)):
        other = next(index for index, item in enumerate(items) if not _is_image(item))
        raise DecoopError(f"Give only images or only embeddings. Item {other} is {items[other]!r:.60}.")
    return _embeddings(items)


def as_labels(y: Any) -> list[Label]:
    """As Python's own strings or numbers, and otherwise untouched."""
    if isinstance(y, str) or (not hasattr(y, "__iter__") and not hasattr(y, "__array__")):
        raise DecoopError(f"Classes are given as a list of names, not as {y!r:.80}.")
    y = _on_host(y)
    labels = y if hasattr(y, "__array__") else list(y)
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        from sklearn.utils import assert_all_finite, column_or_1d
        from sklearn.utils.multiclass import check_classification_targets

        with _as_bad_input():
            # As objects, or NumPy would make the 1 in ["a", 1] a string.
            labels = column_or_1d(
                np.asarray(labels, dtype=object) if isinstance(labels, list) else labels, warn=True
            ).tolist()
            if others := [label for label in labels if not isinstance(label, str)]:
                if len(others) < len(labels):
                    raise ValueError(f"Labels must be all strings or all numbers. Is {others[0]!r} a missing label?")
                assert_all_finite(others, input_name="y")
                check_classification_targets(others)
    return [plain(label) for label in labels]


def plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _on_host(value: Any) -> Any:
    """A tensor as an array."""
    if not hasattr(value, "detach"):
        return value
    return (value.float() if value.is_floating_point() else value).detach().cpu().numpy()


def _is_image(item: Any) -> bool:
    return isinstance(item, NOT_ARRAYS) or (isinstance(item, np.ndarray) and item.ndim > 1 and item.shape[:-1] != (1,))


def _embeddings(rows: Any) -> np.ndarray:
    from sklearn.utils import check_array

    with _as_bad_input():
        return check_array(rows, dtype=np.float32, input_name="X")


@contextlib.contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DecoopError(str(error)) from error
