"""Filling Dassl's three registries and its config."""

import copy
import itertools
import logging
import sys
from typing import Any

from dassl.config import defaults
from dassl.data.datasets import DATASET_REGISTRY
from dassl.engine import TRAINER_REGISTRY
from dassl.evaluation import EVALUATOR_REGISTRY

from decoop.config.keys import keys_of
from decoop.config.registry import every_method, method_class
from decoop.datasets import dataset_class, dataset_names
from decoop.datasets.base import PREFIX
from decoop.plugin.choices import watch_assignments
from decoop.plugin.evaluator import OPT
from decoop.plugin.host import RegisteredTrainer
from decoop.plugin.host_trainer import OpenWorldTask
from decoop.util.console import Console, log
from decoop.util.outside import names_a_class

CONSOLE = Console("stdout")
UNPREFIXED = ("DeCoOp", "DePt", "OPT", "SoftDePt")  # a checkout may go on to register any other plain name


def register_all(cfg: Any) -> None:
    # The checkout looks the user's module:Class up in the registry too, so it stands there under that very name.
    typed = [
        word
        for flag, word in itertools.pairwise(sys.argv)
        if flag.endswith(("--trainer", ".TUNED")) and names_a_class(word)
    ]
    given = {name: method_class(name) for name in typed}
    for name, method in [*given.items(), *((method.__name__, method) for method in every_method())]:
        taken = name in TRAINER_REGISTRY.registered_names() and not _is_ours(TRAINER_REGISTRY.get(name))
        plain = name in typed or (name in UNPREFIXED and not taken)
        _register(
            TRAINER_REGISTRY,
            type(name if plain else PREFIX + method.__name__, (RegisteredTrainer,), {"method": method}),
        )
    for dataset in map(dataset_class, dataset_names()):
        name = PREFIX + dataset.__name__.removeprefix(PREFIX)
        _register(
            DATASET_REGISTRY, dataset if name == dataset.__name__ else type(name, (dataset,), {"name": dataset.name})
        )
    _register(DATASET_REGISTRY, OpenWorldTask)
    _register(EVALUATOR_REGISTRY, OPT)
    for node in (defaults._C, *([] if cfg is None else [cfg])):
        _add_keys(node)
    watch_assignments()
    logging.disable(logging.NOTSET)  # importing Dassl silences every logger in the process
    log.addHandler(CONSOLE)


def _is_ours(trainer: type) -> bool:
    return issubclass(trainer, RegisteredTrainer)


def _register(registry: Any, kind: Any) -> None:
    if kind.__name__ not in registry.registered_names():
        registry.register(kind)


def _add_keys(cfg: Any) -> None:
    values = {name: key.default for name, key in keys_of(every_method()).items()}
    for key, value in (values | {"TRAINER.DEPT.TUNED": f"{PREFIX}CoOp"}).items():  # CoOp is the checkout's own
        *path, last = key.split(".")
        node = cfg
        for name in path:
            node = node.setdefault(name, type(cfg)())
        node.setdefault(last, copy.copy(value))
