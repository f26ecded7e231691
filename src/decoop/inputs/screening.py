"""Leaving out the few bad images that any real collection has, so that nothing leaks and no label is guessed."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from decoop.errors import DecoopError
from decoop.inputs.content import content_keys
from decoop.inputs.images import DECODER, ImageSource, describe, read_image
from decoop.inputs.names import LISTED, listing
from decoop.inputs.reading import BENCHMARK, OWN
from decoop.util.console import progress
from decoop.util.files import cache_root, digest, write_to_cache

MOST_LEFT_OUT = 0.2  # of the images. CIFAR-100 has 0.1%, and a folder that was copied into another gives 50% or more
IMAGES_PER_ROUND = 1024

Reasons = dict[int, str]  # why an image is left out, by its place in a list


class TooManyLeftOut(DecoopError):
    reasons: Mapping[str, str]  # all of them, by image. The message has only the first few


def copies_across_classes(images: Sequence[ImageSource], labels: Sequence[Hashable]) -> Reasons:
    """Every copy of a picture that has several labels."""
    rows_of = defaultdict(list)
    for row, key in enumerate(content_keys(images)):
        rows_of[key].append(row)  # the error of a missing file equals no other
    reasons = {}
    for rows in rows_of.values():
        if other := next((row for row in rows if labels[row] != labels[rows[0]]), None):
            for row in rows:
                twin = other if labels[row] == labels[rows[0]] else rows[0]
                reasons[row] = f"labelled {labels[row]}, but its copy {describe(images[twin], twin)} is {labels[twin]}"
    return reasons


def copies_of(originals: Sequence[str], images: Sequence[str], role: str) -> Reasons:
    """The `images` that have the content of one of `originals`, whose `role` is such as "test"."""
    paths = dict(zip(content_keys(originals), originals, strict=True))
    keys = enumerate(content_keys(images))
    return {row: f"a copy of the {role} image {paths[key]}" for row, key in keys if key in paths}


def unreadable(images: Sequence[str], *, as_displayed: bool) -> Reasons:
    """Decodes them all."""

    def reason(image: str) -> str | None:
        try:
            read_image(image, OWN if as_displayed else BENCHMARK)
        except DecoopError as error:
            return str(error)
        return None

    found: list[str | None] = []
    remaining = iter(progress("Checking images", images, unit="image"))
    with ThreadPoolExecutor() as pool:
        while batch := list(islice(remaining, IMAGES_PER_ROUND)):
            found += pool.map(reason, batch)
    return {row: why for row, why in enumerate(found) if why}


def remembered_unreadable(images: Sequence[str], *, as_displayed: bool) -> Reasons:
    """Of a list whose content has been checked before, only the images that failed are decoded again."""
    keys = [key.hex() if isinstance(key, bytes) else None for key in content_keys(images)]
    memo = cache_root() / "unreadable" / digest([DECODER, as_displayed, keys])
    try:
        doubtful = json.loads(memo.read_bytes())
    except (OSError, ValueError):
        reasons = unreadable(images, as_displayed=as_displayed)
        with contextlib.suppress(OSError):
            write_to_cache(memo, json.dumps(list(reasons)).encode())
        return reasons
    still = unreadable([images[row] for row in doubtful], as_displayed=as_displayed)
    return {doubtful[place]: why for place, why in still.items()}


def refuse_too_many(reasons: Mapping[str, str], total: int, emptied: Sequence[Hashable] = ()) -> None:
    """Stops where the data is plainly wrong. `emptied` are the classes that would be left with no image."""
    if emptied:
        problem = f"No image of the class(es) {listing(emptied)} can be used"
    elif len(reasons) > max(1, MOST_LEFT_OUT * total) or 0 < total == len(reasons):
        problem = f"{len(reasons)} of {total} images cannot be used, which is too many to leave out"
    else:
        return
    error = TooManyLeftOut(f"{problem}. Mend or remove them:{_first_of(reasons)}")
    error.reasons = reasons
    raise error


def left_out_notice(reasons: Mapping[str, str]) -> str:
    return f"Left out {len(reasons)} image(s):{_first_of(reasons)}"


def _first_of(reasons: Mapping[str, str]) -> str:
    lines = [f"{image}: {why}" for image, why in islice(reasons.items(), LISTED)]
    if len(reasons) > LISTED:
        lines.append(f"and {len(reasons) - LISTED} more. `decoop check` on the folder or table lists them all.")
    return "".join(f"\n  {line}" for line in lines)
