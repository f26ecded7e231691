"""A benchmark on disk: where its parts lie, and where they come from."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from decoop.datasets.base import Dataset, Splits
from decoop.datasets.layouts import read_split_file
from decoop.errors import DecoopError

DRIVE = "https://drive.google.com/uc?id="


@dataclass(frozen=True)
class Archive:
    url: str
    filename: str
    checksum: str | None = None  # MD5 or SHA-256, whichever is published
    inner: str | None = None  # the name of an archive inside it that holds the images


class Benchmark(Dataset):
    folder: ClassVar[str]  # under the root
    image_folders: ClassVar[tuple[str, ...]]  # under `folder`; the first that exists is used
    needed: ClassVar[tuple[str, ...]] = ()  # further files and folders under `folder`
    index: ClassVar[str]  # the file that names the classes
    index_url: ClassVar[str | None] = None  # None if it comes in the archive
    archive: ClassVar[Archive | None] = None
    by_hand: ClassVar[str] = ""  # what to do if there is no archive to fetch
    test_images: ClassVar[int]  # in the published split

    parse = staticmethod(read_split_file)

    def read(self) -> Splits:
        if missing := self.missing(self.root):
            absent = "".join(f"\n  {path}" for path in missing)
            raise DecoopError(
                f"{self.name} is not complete under {self.root}. Missing:{absent}\nSet --root to the folder that "
                f"holds {self.folder}/, or run `decoop download {self.name} --root {self.root}`. {self.by_hand}".strip()
            )
        return self.parse(self.root / self.folder / self.index, self.images_under(self.root))

    @classmethod
    def images_under(cls, root: Path) -> Path:
        candidates = [root / cls.folder / name for name in cls.image_folders]
        return next(filter(Path.is_dir, candidates), candidates[0])

    @classmethod
    def missing(cls, root: Path) -> list[Path]:
        parts = [cls.images_under(root), *(root / cls.folder / name for name in (*cls.needed, cls.index))]
        return [path for path in parts if not path.exists()]
