"""Finding images in folders as people really have them."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from decoop.inputs.images import looks_like_image
from decoop.inputs.names import listing
from decoop.util.console import log

CLUTTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
# Files with these endings count as images, so that an unreadable one is reported and not passed over.
IMAGE_ENDINGS = {
    *("jpg", "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "gif", "bmp", "ppm", "pgm", "avif", "jp2"),
    *("heic", "heif", "hif", "j2k", "pbm", "pnm", "jxl", "jxr", "psd", "xcf", "tga", "pcx", "exr", "hdr", "dcm"),
    *("fits", "qoi", "dds", "dng", "cr2", "cr3", "crw", "nef", "nrw", "arw", "raf", "orf", "rw2", "pef", "srw", "x3f"),
}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def is_image(path: Path) -> bool:
    return path.suffix[1:].lower() in IMAGE_ENDINGS or (path.is_file() and looks_like_image(path))


def entries(folder: Path) -> Iterator[Path]:
    """By name. Only the names are held, which keeps a huge folder cheap."""
    return (folder / name for name in sorted(os.listdir(folder)) if not is_clutter(name))  # noqa: PTH208


def find_images(
    folder: Path,
    seen: set[Path] | None = None,
    on_error: Callable[[OSError], object] | None = None,
    others: Counter[str] | None = None,
) -> Iterator[Path]:
    """At any depth. Links are followed, but no folder is entered twice, nor one in `seen`.

    `others` counts the files that are not images, by their ending, for `report_others`.
    """
    seen = set() if seen is None else seen
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    try:
        paths = entries(folder)
    except OSError as error:
        if not on_error:
            raise
        on_error(error)
        return
    for path in paths:
        if path.is_dir():
            yield from find_images(path, seen, on_error, others)
        elif is_image(path):
            yield path
        elif others is not None:
            others[path.suffix.lower() or "no ending"] += 1


def report_others(others: Counter[str]) -> None:
    """A picture in a format that nothing here knows is then not left out in silence."""
    if others:
        kinds = listing([f"{ending} ({count})" for ending, count in others.most_common()])
        log.info(f"Passed over {others.total()} file(s) that are not images: {kinds}.")
