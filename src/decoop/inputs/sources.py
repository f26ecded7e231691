"""Labelled images from several folders and tables, with one spelling for each label."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from decoop.errors import DecoopError
from decoop.inputs.answers import latest_labels
from decoop.inputs.cells import as_number
from decoop.inputs.labelled import Labelled, read_folder
from decoop.inputs.names import NONE_OF_THESE, listing, name_key, respellings
from decoop.inputs.sorted_folder import RECORD
from decoop.inputs.tables import Entry, read_entries
from decoop.util.console import log


@dataclass(frozen=True)
class Sources:
    labelled: Labelled
    junk: list[Path]  # labelled "none of these"
    reviewed: list[bool]  # for each labelled image, whether the review page picked it


def read_sources(
    sources: Sequence[Path], known: Collection[str] = (), junk: Sequence[Path] = (), new: Collection[str] = ()
) -> Sources:
    """A label that reads like a `known` one takes its spelling. `new` are the names that were given without images."""
    spellings, empty = [*known, NONE_OF_THESE], []
    folders, filed, tables = [], [Entry(path, NONE_OF_THESE, path.parent) for path in junk], []
    for source in sorted(dict.fromkeys(sources), key=lambda source: not source.is_dir()):
        is_sorted = (source / RECORD).exists()  # its classes may all be doubtful, or have been emptied by hand
        if source.is_dir():
            found = read_folder(source, set(map(name_key, spellings)))
            own = [Entry(path, label, source) for path, label in zip(found.paths, found.labels, strict=True)]
            empty += [] if is_sorted else found.empty
        elif source.exists():
            own = read_entries(source)
        else:
            raise DecoopError(f"There is no folder or file {source}.")
        if not own and not is_sorted:
            raise DecoopError(f"No labelled images in {source}. It needs a folder of images for each class.")
        spelled = respellings((entry.label for entry in own if entry.label), spellings)
        spellings += spelled.values()
        if source.is_dir():
            folders.append(source)
            filed += _relabelled(own, spelled)
        else:
            tables.append(_relabelled(own, spelled))
    certain = {*known, *new, *empty, *(entry.label for entry in filed)}
    answered = [entry for table in tables for entry in _with_numbers_restored(table, {*spellings, *certain}, certain)]

    rows = latest_labels(filed, answered, folders)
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


def _with_numbers_restored(table: list[Entry], names: Iterable[str], certain: Collection[str]) -> list[Entry]:
    """A spreadsheet saves 0012 as 12, and 1.50 as 1.5. No spreadsheet has touched the `certain` names."""
    labels, by_value, restored = {entry.label for entry in table}, defaultdict(list), {}
    for name in sorted(set(names) - labels):
        by_value[as_number(name)].append(name)
    for label in sorted(labels - set(certain)):
        value = as_number(label)
        if value is None or not (longer := [name for name in by_value[value] if len(name) > len(label)]):
            continue
        if len(longer) > 1:
            raise DecoopError(f"{table[0].source} has the label {label}, which could be any of {listing(longer)}.")
        restored[label] = longer[0]
        log.info(f"Reading {label} in {table[0].source} as {longer[0]}. If it is another class, give it after --new.")
    return _relabelled(table, restored)


def _relabelled(entries: list[Entry], labels: dict[str, str]) -> list[Entry]:
    return [entry._replace(label=labels.get(entry.label, entry.label)) for entry in entries]
