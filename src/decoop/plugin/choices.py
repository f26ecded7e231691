"""Which keys of a checkout's config the user chose.

A value cannot tell: it may be a default of Dassl's, one from the checkout's `extend_cfg`, or a choice that equals
either. So assignments are watched. The first to a key defines it; any later one is a choice, whether it comes from
a file, from the command line or from code.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from dassl.config import get_cfg_default
from yacs.config import CfgNode

from decoop.config.reading import Flat, flatten, pairs, read_yaml


def watch_assignments() -> None:
    CfgNode.__setitem__ = _assign


def host_flags() -> argparse.Namespace:
    """The flags of CoOp's train.py that a config does not hold, and the other words of the command line."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--config-file", "--dataset-config-file", "--model-dir", "--seed", "--backbone"):
        parser.add_argument(flag, default="")
    parser.add_argument("--load-epoch", type=int)
    parser.add_argument("--eval-only", action="store_true")
    flags, words = parser.parse_known_args(sys.argv[1:])
    return argparse.Namespace(**vars(flags), words=words)


def chosen_keys(cfg: Any) -> tuple[Flat, Flat]:
    """Those that were typed, and those from files or from code."""
    flags, flat, defaults = host_flags(), flatten(cfg), flatten(get_cfg_default())
    # yacs would drop the first of two sections or values in silence. These two refuse them.
    for path in filter(None, (flags.dataset_config_file, flags.config_file)):
        read_yaml(path)
    keys = pairs([word for i, key in enumerate(flags.words) if key in flat for word in flags.words[i : i + 2]])
    typed = {key: flat[key] for key in [*keys, *(["MODEL.BACKBONE.NAME"] if flags.backbone else [])]}
    if flags.seed == "0":  # the checkout takes 0 for no seed
        typed["SEED"] = 0
    # A config may be older than the watch. Its TRAINER section then cannot be told from `extend_cfg`'s.
    earlier = [
        key for key in defaults if flat.get(key, defaults[key]) != defaults[key] and not key.startswith("TRAINER.")
    ]
    others = {key: flat[key] for key in [*_assigned(cfg), *earlier] if key not in typed}
    return typed, {key: value for key, value in others.items() if (key, value) != ("SEED", -1)}  # --seed's default


def _assign(node: CfgNode, name: str, value: Any) -> None:
    if name in node:
        vars(node).setdefault("assigned", set()).add(name)
    dict.__setitem__(node, name, value)


def _assigned(node: CfgNode, prefix: str = "") -> Iterator[str]:
    for name, value in node.items():
        if isinstance(value, CfgNode):
            yield from _assigned(value, f"{prefix}{name}.")
        elif name in vars(node).get("assigned", ()):
            yield prefix + name
