"""Which runs had the same data, as far as their records show."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from decoop.evaluation.records import Record, RunRecord
from decoop.util.files import digest


class DataIdentity(NamedTuple):
    """Digests. One that is unknown is empty."""

    split: str  # of the class names and the names of the test images
    content: str  # of the test images' bytes, and the decoder
    pool: str  # of the training images that the shots were drawn from


def identify(runs: Sequence[RunRecord]) -> list[DataIdentity]:
    """An older record lacks the last two digests. It takes those of the runs that it agrees with, if they agree."""
    records = [run.record for run in runs]
    splits = [(record["dataset"], record["data"]) for record in records]
    decoders = _filled([_decoder(record) for record in records], splits)
    known = _filled([record.get("content", "") for record in records], list(zip(splits, decoders, strict=True)))
    contents = [content or (decoder and digest(decoder)) for content, decoder in zip(known, decoders, strict=True)]
    # The digest leaves out how a user's images were read, so that runs from before it was recorded stay finished.
    in_colour = [record.get("reading", {}).get("true_colours") for record in records]
    contents = [digest([own, "true colours"]) if true else own for own, true in zip(contents, in_colour, strict=True)]
    pools = _filled([record.get("pool", "") for record in records], list(zip(splits, contents, strict=True)))
    return [
        DataIdentity(run.record["data"], content, "" if run.is_zero_shot else pool)
        for run, content, pool in zip(runs, contents, pools, strict=True)
    ]


def same_shots(first: Record, second: Record) -> bool:
    """For the `shots` of two records. Copies of a dataset may name their image folder otherwise."""
    if "content" in first and "content" in second:
        return first["content"] == second["content"]
    names = [sorted(name.split("/")[-2:] for name in shots["images"]) for shots in (first, second)]
    return names[0] == names[1]


def _decoder(record: Record) -> str:
    decodes = not record.get("config", {}).get("DATASET.NAME", "").lower().endswith("embeddings")
    return record.get("versions", {}).get("jpeg", "") if decodes else ""


def _filled(values: Sequence[str], kinds: Sequence[Hashable]) -> list[str]:
    """An empty value becomes that of the others of its kind, if they have just one."""
    known = defaultdict(set)
    for value, kind in zip(values, kinds, strict=True):
        if value:
            known[kind].add(value)
    only = {kind: found.pop() for kind, found in known.items() if len(found) == 1}
    return [value or only.get(kind, "") for value, kind in zip(values, kinds, strict=True)]
