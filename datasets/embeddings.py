"""A dataset that is already encoded: one .npz file."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import xxhash

from decoop.datasets.base import Dataset, Datum, Splits
from decoop.errors import DecoopError
from decoop.util.outputs import EMBEDDINGS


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
    base_labels: np.ndarray | None = None  # if the file says which classes are base

    def save(self, path: Path) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **{key: value for key, value in vars(self).items() if value is not None})
        with ZipFile(buffer, "a") as archive:
            archive.comment = EMBEDDINGS.mark.encode()
        EMBEDDINGS.write(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Embeddings":
        if not path.is_file():
            raise DecoopError(f"There is no file {path}. For embeddings, --root is an .npz as `decoop embed` writes.")
        try:
            with np.load(path) as file:
                if missing := [key for key in cls.__annotations__ if key not in (*file, "base_labels")]:
                    raise ValueError(f"it lacks {', '.join(missing)}")
                texts = (str(file["backbone"].item()), str(file["template"].item()))
                names = [str(name) for name in file["classnames"].astype(str)]
                train, test = (_checked(file, split, len(names)) for split in ("train", "test"))
                base = np.unique(file["base_labels"]) if "base_labels" in file else None
            if base is not None and not (base.size and np.isin(base, train[1]).all()):
                raise ValueError("base_labels needs labels that have training rows")
            if train[0].shape[1] != test[0].shape[1] or "{}" not in texts[1]:
                raise ValueError("both splits need features of one size, and the template needs {} for the name")
        except (ValueError, TypeError, EOFError, BadZipFile) as error:
            raise DecoopError(f"{path} is not an embeddings file: {error}") from error
        return cls(*texts, names, *train, *test, base if base is None else base.astype(np.int64))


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
        return Splits(self.root, file.classnames, splits[0], splits[1], base=self._base())

    def _base(self) -> list[int] | None:
        if self.file.base_labels is not None:
            return self.file.base_labels.tolist()
        trained, num_classes = np.unique(self.file.train_labels).tolist(), len(self.file.classnames)
        # A gap in the first half is a missing class, which has to be an error, and not a choice of base classes.
        return trained if (num_classes + 1) // 2 <= len(trained) < num_classes else None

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
