"""The protocols whose tables draw on several kinds of run. Each function gives the runs as its table sees them."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from decoop.datasets.imagenet_variants import IMAGENET_VARIANTS
from decoop.evaluation.metrics import harmonic_mean
from decoop.evaluation.records import Record, RunRecord
from decoop.reports.conditions import CONDITION_KEYS, Conditions
from decoop.reports.data_identity import identify

BASE_TO_NEW = "base-to-new"
TRANSFER = "cross-dataset"


def base_to_new(runs: Sequence[RunRecord]) -> Iterator[RunRecord]:
    """A model's tests on base classes alone and on new classes alone, as one run. With one test it is unfinished."""
    runs = [run for run in runs if run.record["protocol"] in ("base", "new")]
    models: dict[Any, list[RunRecord]] = defaultdict(list)
    for run, identity in zip(runs, identify(runs), strict=True):
        record = run.record
        models[_model(record, "DATASET.SUBSAMPLE_CLASSES"), record["dataset"], identity, record["seed"]].append(run)
    for tests in models.values():
        record = {key: value for key, value in tests[0].record.items() if key != "metrics"}
        joined = {"protocol": BASE_TO_NEW, "settings": record["settings"] | {"DATASET.SUBSAMPLE_CLASSES": "all"}}
        yield RunRecord(tests[0].folder, record | joined)
        sides = ([run for run in tests if run.finished and run.record["protocol"] == side] for side in ("base", "new"))
        for pair in itertools.product(*sides):
            base, new = (run.record["metrics"]["accuracy"] for run in pair)
            metrics = {"base": base, "new": new, "h": harmonic_mean(base, new)}
            yield RunRecord(pair[1].folder, pair[1].record | joined | {"metrics": metrics})


def transfer(runs: Sequence[RunRecord], *, same_classes: bool) -> Iterator[RunRecord]:
    """Models tested on other datasets, beside their test at home and zero-shot runs on all of those datasets.

    With `same_classes` the targets are those that have no new class, which is domain generalisation.
    """
    away = [run for run in runs if run.record["protocol"] == TRANSFER]
    domains = {run.record["dataset"] for run in away if run.finished and "new" not in run.record["metrics"]}
    domains.update(variant.name for variant in IMAGENET_VARIANTS)
    tables = defaultdict(list)
    for run in away:
        if (run.record["dataset"] in domains) == same_classes:
            tables[Conditions.of(run.record)].append(run)
    at_home = [run for run in runs if run.record["protocol"] in ("OPT", "closed-world")]
    for conditions, members in tables.items():
        yield from members
        models = {_model(run.record, "TRAINED_ON") for run in members}
        datasets = {conditions.trained_on, *(run.record["dataset"] for run in members)}
        shared = {key: value for key, value in members[0].record["settings"].items() if key in CONDITION_KEYS.values()}
        for run in at_home:
            record = run.record
            is_source = record["dataset"] == conditions.trained_on and _model(record) in models
            if is_source or (run.is_zero_shot and record["dataset"] in datasets and _same_test(record, conditions)):
                own = {key: value for key, value in record["settings"].items() if key not in CONDITION_KEYS.values()}
                yield RunRecord(run.folder, record | {"protocol": TRANSFER, "settings": own | shared})


def _model(record: Record, *ignored: str) -> str:
    """Equal for runs of one method with the same settings."""
    settings = {key: value for key, value in record["settings"].items() if key not in ignored}
    return json.dumps([record["method"], settings], sort_keys=True)


def _same_test(record: Record, conditions: Conditions) -> bool:
    """Zero-shot accuracy on a whole split depends neither on the shots nor on which classes are base."""
    own = Conditions.of(record)
    whole = own.base_ratio < 0 and conditions.base_ratio < 0
    return whole and all(getattr(own, name) == getattr(conditions, name) for name in ("backbone", "split", "val_shots"))
