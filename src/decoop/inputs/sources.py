"""Labelled images from several folders and tables, of which the tables may correct the rest."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from decoop.inputs.content import content_keys
from decoop.inputs.labelled import Labelled, read_labelled, refuse_two_labels
from decoop.inputs.names import NONE_OF_THESE, listing, name_key
from decoop.inputs.tables import is_from_review_page
from decoop.util.console import log


@dataclass(frozen=True)
class Sources:
    labelled: Labelled
    junk: list[Path]  # labelled "none of these"
    reviewed: list[bool]  # for each labelled image, whether the review page picked it


class _Row(NamedTuple):
    path: Path
    label: str
    is_reviewed: bool


def read_sources(sources: Sequence[Path], known: Collection[str] = (), junk: Sequence[Path] = ()) -> Sources:
    """For an image with two labels, a table overrides a folder or `junk`, and a later table an earlier one."""
    spellings, empty = [*known, NONE_OF_THESE], []
    by_content = _by_content(Labelled(list(junk), [NONE_OF_THESE] * len(junk)), is_reviewed=False)
    for source in sorted(sources, key=lambda source: not source.is_dir()):
        found = read_labelled(source, spellings)
        spellings += set(found.labels)
        empty += found.empty
        own = _by_content(found, is_reviewed=not source.is_dir() and is_from_review_page(source))
        pairs = [(by_content[key][0], own[key][0]) for key in own if key in by_content]
        if changed := [(old, new) for old, new in pairs if old.label != new.label]:
            if source.is_dir():
                both = [row for pair in changed for row in pair]
                refuse_two_labels([row.path for row in both], [row.label for row in both])
            log.info(f"{source} changes the label of {listing([old.path for old, _ in changed])}.")
        by_content |= own

    rows = [row for copies in by_content.values() for row in copies]
    listed = [row for row in rows if row.label != NONE_OF_THESE]
    with_images = {name_key(label) for label in (NONE_OF_THESE, *(row.label for row in listed))}
    return Sources(
        Labelled(
            [row.path for row in listed],
            [row.label for row in listed],
            [name for name in empty if name_key(name) not in with_images],
        ),
        [row.path for row in rows if row.label == NONE_OF_THESE],
        [row.is_reviewed for row in listed],
    )


def _by_content(found: Labelled, is_reviewed: bool) -> dict[object, list[_Row]]:
    """Each image with its copies. One that cannot be read is left for the step that decodes it to report."""
    rows: dict[object, list[_Row]] = {}
    for path, label, key in zip(found.paths, found.labels, content_keys(found.paths), strict=True):
        rows.setdefault(key if isinstance(key, bytes) else path, []).append(_Row(path, label, is_reviewed))
    return rows
