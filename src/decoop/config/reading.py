"""Keys and values from YAML files and from the command line."""

import ast
import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from decoop.errors import DecoopError

Flat = dict[str, Any]  # "OPTIM.LR": 0.002


class _NoRepeats(yaml.SafeLoader):
    """PyYAML keeps the last of two sections of one name, and drops the first in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        for name, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.YAMLError(f"{name} stands {count} times in one section. Join them into one.")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path | str) -> Flat:
    try:
        tree = yaml.load(Path(path).read_bytes(), _NoRepeats) or {}
    except (OSError, yaml.YAMLError) as error:
        raise DecoopError(f"Cannot read the config file {path}: {error}") from error
    if not isinstance(tree, dict):
        raise DecoopError(f"{path} is not a config file: it should hold KEY: VALUE lines.")
    return flatten(tree)


def pairs(words: Sequence[str]) -> Flat:
    """The command line's KEY VALUE pairs."""
    if len(words) % 2:
        raise DecoopError(f"Options come as KEY VALUE pairs, but one is incomplete: {' '.join(words)}")
    return _once_each(list(zip(words[::2], words[1::2], strict=True)))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Flat:
    entries: list[tuple[str, Any]] = []
    for name, value in tree.items():
        if isinstance(value, Mapping):
            entries += flatten(value, f"{prefix}{name}.").items()
        else:
            entries.append((f"{prefix}{name}", list(value) if isinstance(value, tuple) else value))
    return _once_each(entries)


def literal(value: Any) -> Any:
    """Text as yacs reads it, since CoOp's files write `(224, 224)` and `1e-5`."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            value = ast.literal_eval(value)
    return list(value) if isinstance(value, tuple) else value


def _once_each(entries: Sequence[tuple[str, Any]]) -> Flat:
    flat: Flat = {}
    for key, value in entries:
        if key in flat and literal(flat[key]) != literal(value):
            raise DecoopError(f"{key} is given twice, as {flat[key]} and as {value}. Keep one.")
        flat[key] = value
    return flat
