"""What each config key may hold, and what it affects. The defaults are in configs/."""

import ast
import contextlib
import difflib
import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from decoop.configs import CONFIGS
from decoop.errors import DecoopError
from decoop.trainers import TRAINERS

Flat = dict[str, Any]  # "OPTIM.LR": 0.002

# Keys by prefix. The first two groups, with a trainer's own keys, decide what training gives.
DATA_KEYS = ("MODEL.", "DATASET.NUM_SHOTS", "DATASET.BASE_FRACTION", "DATASET.BASE_SEED", "DATASET.BASE_CLASSES")
GRADIENT_KEYS = ("OPTIM.", "DATALOADER.TRAIN_X.", "INPUT.TRANSFORMS", "INPUT.RRCROP_SCALE", "INPUT.CACHED_VIEWS")
TEST_KEYS = ("DATASET.SUBSAMPLE_CLASSES", "DATASET.BASE_RATIO")
OPTIMISER_KEYS = ("OPTIM.", "DATALOADER.TRAIN_X.DROP_LAST")
TRANSFORMS = ("random_resized_crop", "random_flip", "normalize")

Rule = tuple[Callable[[Any], bool], str]


def _one_of(*values: str) -> Rule:
    return (lambda value: value in values), f"one of {', '.join(values)}"


def _at_least(least: int) -> Rule:
    return (lambda value: value >= least), f"at least {least}"


_POSITIVE: Rule = (lambda value: value > 0, "above 0")

# By the key's last part, so that a rule serves every trainer that has such a key.
RULES: dict[str, Rule] = {
    **dict.fromkeys(("MAX_EPOCH", "DETECTOR_EPOCHS", "GENERATOR_EPOCHS", "BATCH_SIZE", "N_CTX"), _at_least(1)),
    **dict.fromkeys(("SEED", "MARGIN", "MOMENTUM", "WEIGHT_DECAY", "CACHED_VIEWS", "GAMMA"), _at_least(0)),
    **dict.fromkeys(("WARMUP_CONS_LR", "WARMUP_MIN_LR"), _at_least(0)),
    **dict.fromkeys(("LR", "DETECTOR_LR", "GENERATOR_LR"), _POSITIVE),
    **dict.fromkeys(("ADAM_BETA1", "ADAM_BETA2"), (lambda value: 0 <= value < 1, "from 0 to below 1")),
    "K": _at_least(2),
    "NUM_SHOTS": (lambda value: value >= 1 or value == -1, "at least 1, or -1 for all images"),
    "BASE_FRACTION": (lambda value: 0 < value <= 1 or value == -1, "above 0 and at most 1"),
    "BASE_RATIO": (lambda value: 0 <= value <= 1 or value == -1, "from 0 to 1"),
    "TEMPLATE": (lambda value: not value or "{}" in value, "a text with {} where the class name goes"),
    "SUBSAMPLE_CLASSES": _one_of("all", "base", "new"),
    "OPTIM.NAME": _one_of("sgd", "adam", "amsgrad", "adamw"),
    "LR_SCHEDULER": _one_of("constant", "single_step", "multi_step", "cosine", "cosine_over_steps", "cosine_per_batch"),
    "STEPSIZE": (lambda value: bool(value) and all(type(epoch) is int for epoch in value), "a list of epochs"),
    "WARMUP_TYPE": _one_of("constant", "linear"),
    "PREC": _one_of("fp32", "fp16", "amp", "bf16"),
    "CLASS_TOKEN_POSITION": _one_of("end", "middle", "front"),
    "DETECTOR": _one_of("max", "sum"),
    "EVALUATOR": _one_of("Classification", "OPT"),
    "CSC": (lambda value: not value, "False: a context for each base class has none to give a new class"),
    "TRANSFORMS": (
        lambda value: "normalize" in value and all(step in TRANSFORMS for step in value),
        "a list of normalize and any of random_resized_crop and random_flip",
    ),
    "RRCROP_SCALE": (
        lambda value: [type(x) in (int, float) for x in value] == [True, True] and 0 < value[0] <= value[1] <= 1,
        "two shares of the image's area, the smaller first",
    ),
}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = list(value) if isinstance(value, tuple) else value
    return flat


def read_yaml(path: Path | str) -> Flat:
    try:
        tree = yaml.safe_load(Path(path).read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise DecoopError(f"Cannot read the config file {path}: {error}") from error
    if not isinstance(tree, dict):
        raise DecoopError(f"{path} is not a config file: it should hold KEY: VALUE lines.")
    return flatten(tree)


@functools.cache
def defaults() -> Flat:
    return read_yaml(CONFIGS / "default.yaml")


@functools.cache
def recipe(trainer: str) -> Flat:
    return read_yaml(CONFIGS / "trainers" / trainer / "vit_b16.yaml")


@functools.cache
def schema() -> Flat:
    """Every key, with a default that shows its type."""
    return {key: value for name in TRAINERS for key, value in recipe(name).items()} | defaults()


def is_trainers_own(key: str) -> bool:
    return key.startswith("TRAINER.") and key != "TRAINER.NAME"


def literal(value: Any) -> Any:
    """Text as yacs reads it, since CoOp's files write `(224, 224)` and `1e-5`."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            value = ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    return list(value) if isinstance(value, tuple) else value


def checked(key: str, given: Any) -> Any:
    """`given` in the key's type, or an error that says what the key takes."""
    if key not in schema():
        near = difflib.get_close_matches(key.upper(), schema(), n=1, cutoff=0.7)
        hint = f"Did you mean {near[0]}?" if near else f"The keys are in {CONFIGS}."
        raise DecoopError(f"Unknown or unsupported config key {key}. {hint}")
    kind = type(schema()[key])
    value = given if kind is str else literal(given)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        wanted = {str: "text", int: "a whole number", float: "a number", bool: "True or False"}
        example = f'a list such as "{schema()[key] or ["first", "second"]}"'
        raise DecoopError(f"{key} must be {wanted.get(kind, example)}, not {given!r}.")
    rule = RULES.get(key) or RULES.get(key.rpartition(".")[2])
    if rule and not rule[0](value):
        raise DecoopError(f"{key} is {value!r}, but must be {rule[1]}.")
    return value
