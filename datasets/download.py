"""Fetching a benchmark. Each part appears under its final name only when it is whole."""

import shutil
from pathlib import Path

from filelock import FileLock

from decoop.datasets.benchmark import Archive, Benchmark
from decoop.datasets.transfer import DAMAGE, fetch, unpack
from decoop.errors import DecoopError
from decoop.util.console import log

SCRATCH = ".download"


def download(dataset: type[Benchmark], root: Path) -> None:
    """Fetches what is missing. Whatever is there already stays as it is."""
    if not dataset.missing(root):
        return
    home = root / dataset.folder
    scratch, index, problems = home / SCRATCH, home / dataset.index, []
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / f"{SCRATCH}.lock"):
        if dataset.index_url and not index.exists():
            try:
                _fetch_index(dataset, dataset.index_url, scratch).rename(index)
            except Exception as error:  # urllib, requests and gdown each have their own errors
                problems.append(f"{_brief(error)}\nSave {dataset.index_url} as {index}.")
        needs_images = any(path != index or not dataset.index_url for path in dataset.missing(root))
        if needs_images and dataset.archive:
            try:
                _fetch_images(dataset, dataset.archive, root, scratch)
            except Exception as error:
                fetched = scratch / dataset.archive.filename
                archive, target = fetched if fetched.exists() else dataset.archive.url, dataset.images_under(root)
                problems.append(f"{_brief(error)}\nUnpack {archive} so that {target} exists.")
        elif needs_images:
            problems.append(f"{dataset.by_hand} Those paths are under {root}.")
        if problems:
            raise DecoopError(f"Cannot download all of {dataset.name}.\n" + "\n".join(problems))
        shutil.rmtree(scratch, ignore_errors=True)


def _fetch_index(dataset: type[Benchmark], url: str, scratch: Path) -> Path:
    path = fetch(url, scratch / dataset.index, checksum=None)
    try:
        # No sum is published, and Drive answers a spent quota with a web page.
        if path.suffix == ".json":
            dataset.parse(path, scratch)
        elif path.read_bytes().lstrip().startswith(b"<"):
            raise DecoopError("The server sent a web page.")
    except DecoopError:
        path.unlink()
        raise
    return path


def _fetch_images(dataset: type[Benchmark], archive: Archive, root: Path, scratch: Path) -> None:
    path, unpacked = fetch(archive.url, scratch / archive.filename, archive.checksum), scratch / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)
    log.info(f"Unpacking {path.name}")
    try:
        unpack(path, unpacked)
        if archive.inner:
            unpack(_find(unpacked, archive.inner), unpacked)
    except DAMAGE:
        if not archive.checksum:  # set aside, so that the next attempt fetches it again
            path.replace(path.with_name(f"{path.name}.damaged"))
        raise
    parts = {target: _find(unpacked, target.name) for target in dataset.missing(root) if _comes_packed(dataset, target)}
    for target, part in parts.items():
        part.rename(target)


def _comes_packed(dataset: type[Benchmark], part: Path) -> bool:
    return part.name != dataset.index or not dataset.index_url


def _find(folder: Path, name: str) -> Path:
    """The least deep entry of that name."""
    for pattern in (name, f"*/{name}", f"*/*/{name}"):
        if found := [path for path in folder.glob(pattern) if "__MACOSX" not in path.parts]:
            return found[0]
    raise DecoopError(f"The archive holds no {name}.")


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
