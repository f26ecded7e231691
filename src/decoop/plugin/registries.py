"""Filling Dassl's three registries and its config."""

import copy
import logging
from typing import Any

from dassl.config import defaults
from dassl.data.datasets import DATASET_REGISTRY
from dassl.engine import TRAINER_REGISTRY
from dassl.evaluation import EVALUATOR_REGISTRY

from decoop.console import Console, log
from decoop.datasets import DATASETS
from decoop.evaluation.evaluator import OPT
from decoop.plugin.host import DasslHost
from decoop.runs import hosting, keys
from decoop.trainers import PREFIX, TRAINERS, trainer_class

CONSOLE = Console("stdout")


def register_all(cfg: Any) -> None:
    for registry, classes in (
        (TRAINER_REGISTRY, map(trainer_class, TRAINERS)),
        (DATASET_REGISTRY, DATASETS.values()),
        (EVALUATOR_REGISTRY, [OPT]),
    ):
        for kind in classes:
            _register(registry, kind)
    for node in (defaults._C, *([] if cfg is None else [cfg])):
        _add_keys(node)
    hosting.current.host_class = DasslHost
    logging.disable(logging.NOTSET)  # importing Dassl silences every logger in the process
    log.addHandler(CONSOLE)


def _register(registry: Any, kind: type) -> None:
    name, taken = kind.__name__, registry.registered_names()
    if name not in taken:
        registry.register(kind)
    elif registry.get(name) is not kind and PREFIX + name not in taken:  # the host has one of that name
        registry.register(type(PREFIX + name, (kind,), {}))


def _add_keys(cfg: Any) -> None:
    # In a host, CoOp is the host's own.
    for key, value in (keys.schema() | {"TRAINER.DEPT.TUNED": f"{PREFIX}CoOp"}).items():
        *path, last = key.split(".")
        node = cfg
        for name in path:
            node = node.setdefault(name, type(cfg)())
        node.setdefault(last, copy.copy(value))
