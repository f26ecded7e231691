"""What runs cost: trained parameters, time and memory."""

import re
from collections.abc import Iterator, Sequence

from decoop.evaluation.records import Record, RunRecord
from decoop.reports.conditions import CONDITION_KEYS, Conditions
from decoop.reports.groups import Group
from decoop.reports.notes import ignored_keys

METRICS = ("parameters", "train_seconds", "images_per_second", "memory_gb")


def select(runs: Sequence[RunRecord]) -> Iterator[RunRecord]:
    """With their costs as metrics, and their device as a condition, so that each device gets a table."""
    runs = [run for run in runs if run.finished]
    # A model's further tests, such as that on base classes alone, get no tables of their own.
    trained = {Conditions.of(run.record) for run in runs if not run.record.get("loaded_from")}
    # Of two runs with one seed the first counts, which should be the one that trained.
    for run in sorted(runs, key=lambda run: bool(run.record.get("loaded_from"))):
        record = run.record
        if not trained or Conditions.of(record) in trained:
            device = re.sub(r"^cuda:\d+", "cuda", record.get("device") or "unknown")  # cards of one model are alike
            settings = record["settings"] | {CONDITION_KEYS["device"]: device}
            metrics = record["metrics"] | _measured(record)
            yield RunRecord(run.folder, record | {"settings": settings, "metrics": metrics})


def notes(groups: Sequence[Group]) -> Iterator[str]:
    for group in groups:
        if seeds := [str(seed) for seed, run in group.runs.items() if not _is_whole(run.record)]:
            yield (
                f"Time and memory of {group.method} on {group.dataset} leave out seed(s) {', '.join(seeds)}, which "
                "resumed or loaded a model."
            )
    if any("images_per_second" not in run.record["metrics"] for group in groups for run in group.runs.values()):
        yield "Images/s is only from runs that encoded their test images, without the cache or embeddings."
    if not groups[0].conditions.device.startswith("cuda") and any(group.stat("memory_gb") for group in groups):
        yield "Memory is the whole process's, with what earlier runs of a sweep left. To compare, train each alone."
    yield from ignored_keys(groups)


def _is_whole(record: Record) -> bool:
    """Whether one process did all of the run's work."""
    return not (record.get("loaded_from") or record.get("cost", {}).get("resumed"))


def _measured(record: Record) -> dict[str, float]:
    cost = record.get("cost", {})
    values = {name: cost.get(name) for name in ("parameters", "images_per_second")}
    if _is_whole(record):
        values["train_seconds"] = record.get("seconds", {}).get("train")
        values["memory_gb"] = cost.get("peak_memory") and cost["peak_memory"] / 1e9
    return {name: value for name, value in values.items() if value is not None}
