"""The rule for labels from several places: a label belongs to an image's content, and the latest one wins."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from decoop.errors import DecoopError
from decoop.inputs.content import content_keys
from decoop.inputs.folders import entries, find_images, is_image
from decoop.inputs.names import listing
from decoop.inputs.sorted_folder import folder_name, placements, read_record
from decoop.inputs.tables import Entry
from decoop.util.console import log


def latest_labels(filed: Sequence[Entry], answered: Sequence[Entry], folders: Sequence[Path]) -> list[Entry]:
    """`filed` are the images of class folders, and `answered` the rows of tables, in the order of the tables.

    Where nothing settles the label of an image's copies, each keeps its own.
    """
    paths = [entry.path for entry in (*filed, *answered)]
    keys = {path: key for path, key in zip(paths, content_keys(paths), strict=True) if isinstance(key, bytes)}
    by_image: dict[bytes | Path, tuple[list[Entry], list[Entry]]] = defaultdict(lambda: ([], []))
    for side, found in enumerate((_with_times_of_moves(filed, keys), _with_keys_from_records(answered, folders))):
        for entry in found:
            # An image that cannot be read goes by its path, and is left for the step that decodes it to report.
            by_image[entry.key or keys.get(entry.path) or entry.path][side].append(entry)

    winners, changed = [], defaultdict(list)
    for in_folders, in_tables in by_image.values():
        winners += (latest := _latest(in_folders, in_tables))
        labels = {entry.label for entry in latest}
        if overruled := [entry for entry in in_folders + in_tables if entry.label and entry.label not in labels]:
            changed[(latest or in_tables)[-1].source].append(overruled[0].path)
    for source, images in changed.items():
        log.info(f"{source} changes the label of {listing(images)}.")
    if withdrawn := sum(not _latest_rows(in_tables)[0].label for _, in_tables in by_image.values() if in_tables):
        log.info(f"Passed over {withdrawn} answer(s) that have been taken back.")
    return _located(winners, keys, folders)


def _latest(in_folders: list[Entry], in_tables: list[Entry]) -> list[Entry]:
    """Of one image. A table overrides a folder, unless the image has been moved to that folder since."""
    answers = _latest_rows(in_tables)
    if answers and not answers[0].label:  # taken back, and with it what the page said before
        answers = _latest_rows([entry for entry in in_tables if not entry.is_reviewed])
    moved = [entry for entry in in_folders if entry.time]
    if len({entry.label for entry in in_folders}) == 1:  # an image that several folders share counts once
        in_folders = [entry for entry in in_folders if entry.source == in_folders[-1].source]
    if not (answers and moved):
        return answers or moved or in_folders
    answered_at = answers[0].time or answers[0].source.stat().st_mtime
    is_overruled = any(entry.label != answers[0].label and (entry.time or 0) > answered_at for entry in moved)
    return moved if is_overruled else answers


def _latest_rows(rows: list[Entry]) -> list[Entry]:
    """One table's rows for an image. Where there are no times to compare, a later table overrides an earlier one."""
    latest: list[Entry] = []
    for row in rows:
        if latest and row.source == latest[0].source:
            latest.append(row)
        elif not (latest and row.time and row.time < (latest[0].time or 0)):
            latest = [row]
    return latest


def _with_times_of_moves(filed: Sequence[Entry], keys: dict[Path, bytes]) -> list[Entry]:
    """In a sorted folder, an image that is not in the folder where it was put has been moved by a person."""
    records = {source: placements(source) for source in {entry.source for entry in filed}}
    timed = []
    for entry in filed:
        placed = records[entry.source].get(keys.get(entry.path, b"").hex(), {}).values()
        if placed and entry.path.relative_to(entry.source).parts[0] not in {placement.folder for placement in placed}:
            # A move sets both times, and other changes set only one.
            entry = entry._replace(time=min(entry.path.stat().st_ctime, entry.path.parent.stat().st_mtime))
        timed.append(entry)
    return timed


def _with_keys_from_records(answered: Sequence[Entry], folders: Sequence[Path]) -> list[Entry]:
    """The page of version 0.1 gave only paths. If a file has gone or changed, a sorted folder may know its content."""
    sorted_as = defaultdict(list)
    for placement in (placement for folder in folders for placement in read_record(folder)):
        sorted_as[placement.original_name].append(placement)
    known, doubtful = [], []
    for entry in answered:
        if entry.is_reviewed and not entry.key and not _is_older(entry.path, entry.source):
            likely = {folder_name(label) for label in (entry.label, entry.predicted, None)}
            if len(keys := {p.key for p in sorted_as[entry.path.name] if p.folder in likely}) == 1:
                entry = entry._replace(key=bytes.fromhex(keys.pop()))
            elif entry.path.exists():
                doubtful.append(entry.path)
        known.append(entry)
    if doubtful:
        log.warning(f"These files are newer than their labels. Are they still the same images? {listing(doubtful)}")
    return known


def _is_older(image: Path, table: Path) -> bool:
    return image.exists() and image.stat().st_mtime <= table.stat().st_mtime


def _located(winners: list[Entry], keys: dict[Path, bytes], folders: Sequence[Path]) -> list[Entry]:
    """Each with a path that now holds its image: its own, one in the other sources, or one beside its own."""
    astray = {entry for entry in winners if entry.key and keys.get(entry.path) != entry.key}
    if not astray:
        return winners
    paths = [path for folder in folders for path in find_images(folder)]  # the doubtful ones too
    for parent in sorted(filter(Path.is_dir, {entry.path.parent for entry in astray})):
        paths += filter(is_image, entries(parent))
    homes: dict[object, Path] = dict(zip([*content_keys(paths), *keys.values()], [*paths, *keys], strict=True))
    if lost := [entry.path for entry in winners if entry in astray and entry.key not in homes]:
        problem = (
            f"{len(lost)} labelled image(s) have gone, or another image has their name: {listing(lost)}. If you have "
            "sorted them, give the sorted folder too."
        )
        if len(lost) == len(winners):
            raise DecoopError(problem)
        log.warning(f"{problem} Going on without them.")
    found = (entry for entry in winners if entry not in astray or entry.key in homes)
    return [entry._replace(path=homes[entry.key]) if entry in astray else entry for entry in found]
