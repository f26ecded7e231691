"""The table of trainers. Listing them imports no torch."""

from importlib import import_module
from typing import TYPE_CHECKING

from decoop.errors import DecoopError

if TYPE_CHECKING:
    from decoop.trainers.base import Trainer

# Dassl's registries go by class name, so the names that a host may own have a prefix.
PREFIX = "OpenWorld"

# Name: module and class, in the order of the tables' rows. Each has a recipe in configs/trainers/NAME.
TRAINERS = {
    "CLIP": ("zeroshot", "OpenWorldCLIP"),
    "ZeroshotCLIP": ("zeroshot", "OpenWorldZeroshotCLIP"),
    "PromptEnsemble": ("zeroshot", "OpenWorldPromptEnsemble"),
    "CoOp": ("coop", "OpenWorldCoOp"),
    "CoCoOp": ("cocoop", "OpenWorldCoCoOp"),
    "SHIP": ("ship", "OpenWorldSHIP"),
    "OPT": ("opt", "OPT"),
    "DePt": ("dept", "DePt"),
    "DeCoOp": ("decoop", "DeCoOp"),
    "SoftDePt": ("softdept", "SoftDePt"),
}
DEFAULT_TRAINER = "SoftDePt"  # for the user's own images


def trainer_name(given: str) -> str:
    """The table's spelling of a name."""
    names = {name.lower(): name for name in TRAINERS}
    if (wanted := given.removeprefix(PREFIX).lower()) not in names:
        problem = f"Unknown trainer {given!r}" if given else "Name a trainer with --trainer"
        raise DecoopError(
            f"{problem}. There are {', '.join(TRAINERS)}. For a trainer of a Dassl checkout, run "
            "`decoop dassl HOST/train.py ...`."
        )
    return names[wanted]


def trainer_class(name: str) -> "type[Trainer]":
    module, attribute = TRAINERS[trainer_name(name)]
    return getattr(import_module(f"decoop.trainers.{module}"), attribute)
