"""The further axes of a sweep: config keys, each with several values."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from decoop.config.config import Config
from decoop.config.keys import BASE_KEYS, Affects
from decoop.config.reading import Flat
from decoop.errors import DecoopError
from decoop.runs.run_folder import slug
from decoop.util.files import digest

Axes = Mapping[str, Sequence[Any]]
NAME_LENGTH = 24


def read_axes(given: Sequence[Sequence[str]], typed: Flat) -> dict[str, Sequence[Any]]:
    """From the words of each --vary. `typed` holds the keys that have one value."""
    axes: dict[str, Sequence[Any]] = {}
    for key, *values in given:
        if not values:
            raise DecoopError(f"--vary takes a key and its values, and {key} has none.")
        if key in axes or key in typed:
            raise DecoopError(f"{key} is given twice. Put all its values after one --vary.")
        axes[key] = values
    return axes


def combinations(axes: Axes) -> list[Flat]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def as_used(varied: Flat, cfg: Config) -> Flat:
    """The keys that apply to a run, in their types. So a trainer that uses none of them runs just once."""
    own_keys = {key: own for key in varied if (own := cfg.parents_keys.get(key, key)) in cfg.keys}
    used = {key: cfg.values[own] for key, own in own_keys.items() if key not in cfg.unused()}
    if idle := [key for key in used if cfg.keys[own_keys[key]].affects is Affects.NOTHING]:
        raise DecoopError(f"{idle[0]} is not among a run's settings, so a sweep cannot vary it.")
    return used


def folder_tags(varied: Flat, cfg: Config) -> list[str]:
    """Such as N_CTX_4. A folder's name shows the keys of the test in any case."""
    tested = {name for name, key in cfg.keys.items() if key.affects is Affects.TESTING}
    used = sorted(as_used(varied, cfg).items())
    return [_tag(key, str(value)) for key, value in used if key not in tested]


def without_base_keys(keys: Flat) -> Flat:
    return {key: value for key, value in keys.items() if key not in BASE_KEYS}


def _tag(key: str, value: str) -> str:
    """A value that a file name cannot hold as it is gets a digest, so that two never share a folder."""
    is_plain = len(value) <= NAME_LENGTH and re.fullmatch(r"[a-z\d]([a-z\d._]*[a-z\d])?|True|False", value)
    return f"{key.rpartition('.')[2]}_{value if is_plain else f'{slug(value)[:NAME_LENGTH]}_{digest(value)[:6]}'}"
