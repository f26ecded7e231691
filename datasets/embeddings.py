"""A dataset that is already encoded: one .npz file."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import xxhash

from decoop.datasets.base import Dataset, Datum, Splits
from decoop.errors import DecoopError
from decoop.files import write_atomically


@dataclass(frozen=True)
class Embeddings:
    """The file's keys. Features are [images, dim], and labels count from 0 in `classnames`."""

    backbone: str
    template: str
    classnames: list[str]
    train_features: np.ndarray
    train_labels: np.ndarray
    test_features: np.ndarray
    test_labels: np.ndarray

    def save(self, path: Path) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **vars(self))
        write_atomically(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Embeddings":
        if not path.is_file():
            raise DecoopError(f"There is no file {path}. For embeddings, --root is an .npz as `decoop embed` writes.")
        try:
            with np.load(path) as file:
                if missing := [key for key in cls.__annotations__ if key not in file]:
                    raise ValueError(f"it lacks {', '.join(missing)}")
                texts = (str(file["backbone"].item()), str(file["template"].item()))
                names = [str(name) for name in file["classnames"].astype(str)]
                train, test = (_checked(file, split, len(names)) for split in ("train", "test"))
            if train[0].shape[1] != test[0].shape[1] or "{}" not in texts[1]:
                raise ValueError("both splits need features of one size, and the template needs {} for the name")
        except (ValueError, TypeError, EOFError, BadZipFile) as error:
            raise DecoopError(f"{path} is not an embeddings file: {error}") from error
        return cls(*texts, names, *train, *test)


class OpenWorldEmbeddings(Dataset):
    name = "embeddings"

    def read(self) -> Splits:
        self.file = file = Embeddings.load(self.root)
        self.template = file.template
        self.rows: dict[str, np.ndarray] = {}
        splits = []
        for split in ("train", "test"):
            features, labels = getattr(file, f"{split}_features"), getattr(file, f"{split}_labels")
            # A row's name includes its content, so a changed file cannot pass for the same data.
            version = xxhash.xxh32_hexdigest(features.tobytes())
            names = [f"{split}-{version}/{row:07d}" for row in range(len(labels))]
            self.rows |= {f"{self.root}/{name}": row for name, row in zip(names, features, strict=True)}
            splits.append(list(zip(names, labels.tolist(), strict=True)))
        trained = np.unique(file.train_labels).tolist()
        # A gap in the first half is a missing class, which has to be an error, and not a choice of base classes.
        is_choice = (len(file.classnames) + 1) // 2 <= len(trained) < len(file.classnames)
        return Splits(self.root, file.classnames, splits[0], splits[1], base=trained if is_choice else None)

    @property
    def title(self) -> str:
        return f"{self.root.stem} (embeddings)"

    def features(self, items: Sequence[Datum]) -> np.ndarray:
        return np.stack([self.rows[item.impath] for item in items])


def unit_length(features: np.ndarray) -> np.ndarray:
    """Float32 rows of length 1, or a ValueError."""
    features = np.ascontiguousarray(features, dtype=np.float32)
    if features.ndim != 2:
        raise DecoopError(f"embeddings must have the shape [images, dim], not {list(features.shape)}")
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    if len(bad := np.flatnonzero(~(np.isfinite(lengths) & (lengths > 0)))):
        raise DecoopError(f"embedding {bad[0]} is zero or not finite")
    return features / lengths


def _checked(file: np.lib.npyio.NpzFile, split: str, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    features, labels = unit_length(file[f"{split}_features"]), file[f"{split}_labels"]
    if labels.shape != (len(features),) or not np.isin(labels, np.arange(num_classes)).all():
        raise ValueError(f"{split}_labels needs one label from 0 to {num_classes - 1} for each row of {split}_features")
    return features, labels.astype(np.int64)
