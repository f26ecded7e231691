"""From what the user asked for to the full config of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from yacs.config import CfgNode

from decoop.errors import DecoopError
from decoop.runs import keys
from decoop.runs.keys import Flat
from decoop.trainers import trainer_name

# The key by which each wrapping trainer names the one that it wraps.
WRAPPERS = {"DePt": "TRAINER.DEPT.TUNED", "OPT": "TRAINER.OPT.TUNED"}


@dataclass(frozen=True)
class Request:
    """Files are shared between trainers, so a key there may not apply. A typed key has to."""

    from_files: Flat = field(default_factory=dict)
    typed: Flat = field(default_factory=dict)

    @property
    def said(self) -> Flat:
        return self.from_files | self.typed


class Config(CfgNode):
    """A frozen yacs config that remembers the request it came from."""

    request: Request
    trainers: list[str]  # the trainer, and the one of ours that it wraps

    def flat(self) -> Flat:
        return keys.flatten(self)

    def changed(self, typed: Flat) -> "Config":
        return resolve(Request(self.request.from_files, self.request.typed | typed), self.trainers)

    def uses(self, key: str) -> bool:
        return applies(key, self.trainers)

    def settings(self) -> Flat:
        """The keys that decide the result, apart from the trainer, the dataset and the seed."""
        flat = self.flat()
        decisive = (key for key in flat if is_setting(key) and self.uses(key))
        return {key: flat[key] for key in sorted(decisive)}

    def unused(self) -> list[str]:
        return [key for key in self.request.from_files if not self.uses(key)]

    def departures(self) -> list[str]:
        """Where the training differs from the paper's recipe."""
        paper = resolve(Request(), self.trainers).settings()
        return [
            f"{key} {value} (paper: {paper[key]})"
            for key, value in self.settings().items()
            if value != paper[key]
            and not key.startswith(("DATASET.", "MODEL.", "TRAINER.SOFTDEPT.", *WRAPPERS.values()))
        ]


def is_setting(key: str) -> bool:
    if keys.is_trainers_own(key):
        return not key.endswith(".PREC")  # a run records the precision that it really used
    return key.startswith((*keys.DATA_KEYS, *keys.GRADIENT_KEYS, *keys.TEST_KEYS, "DATASET.TEMPLATE"))


def applies(key: str, trainers: Sequence[str]) -> bool:
    recipes = [keys.recipe(name) for name in trainers]
    if keys.is_trainers_own(key):
        return any(key in recipe for recipe in recipes)
    if key.startswith(keys.GRADIENT_KEYS):
        return any("OPTIM.NAME" in recipe for recipe in recipes)
    return key != "DATASET.TEMPLATE" or not {"ZeroshotCLIP", "SoftDePt"}.isdisjoint(trainers)


def trainers_of(said: Mapping[str, Any]) -> list[str]:
    name = trainer_name(str(said.get("TRAINER.NAME", "")))
    tuned = name in WRAPPERS and said.get(WRAPPERS[name], keys.recipe(name)[WRAPPERS[name]])
    if not tuned:
        return [name]
    if (tuned := trainer_name(str(tuned))) == "OPT" or tuned == name:
        raise DecoopError(f"{WRAPPERS[name]} must be a tuned trainer such as CoOp, not {tuned}.")
    return [name, *trainers_of({**said, "TRAINER.NAME": tuned})]


def resolve(request: Request, trainers: Sequence[str] | None = None) -> Config:
    """Lays the request over the recipes of `trainers`, which are by default those that it names."""
    layers = (request.from_files, request.typed)
    request = Request(*({key: keys.checked(key, value) for key, value in layer.items()} for layer in layers))
    trainers = list(trainers or trainers_of(request.said))
    # Until OPT has loaded its model, it cannot know which keys apply.
    if trainers != ["OPT"] and (idle := [key for key in request.typed if not applies(key, trainers)]):
        raise DecoopError(f"{' with '.join(trainers)} does not use {', '.join(idle)}. Leave that out.")
    recipe = {key: value for name in reversed(trainers) for key, value in keys.recipe(name).items()}
    if "OPTIM.NAME" in request.from_files:  # a file written for Dassl, which relies on Dassl's defaults
        recipe = {key: value for key, value in recipe.items() if not key.startswith(keys.OPTIMISER_KEYS)}
    flat = keys.schema() | recipe | request.said | {"TRAINER.NAME": trainers[0]}
    flat |= {WRAPPERS[wrapper]: tuned for wrapper, tuned in pairwise(trainers)}
    _check_together(flat)
    config = Config(nested(flat))
    config.__dict__.update(request=request, trainers=trainers)
    config.freeze()
    return config


def nested(flat: Flat) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *path, last = key.split(".")
        node = tree
        for name in path:
            node = node.setdefault(name, {})
        node[last] = value
    return tree


def pairs(words: Sequence[str]) -> Flat:
    """The command line's KEY VALUE pairs."""
    if len(words) % 2:
        raise DecoopError(f"Options come as KEY VALUE pairs, but one is incomplete: {' '.join(words)}")
    return dict(zip(words[::2], words[1::2], strict=True))


def _check_together(flat: Flat) -> None:
    if flat["DATASET.BASE_CLASSES"] and (flat["DATASET.BASE_FRACTION"] > 0 or flat["DATASET.BASE_SEED"] >= 0):
        raise DecoopError("Give DATASET.BASE_CLASSES, or DATASET.BASE_FRACTION and BASE_SEED, but not both.")
    if flat["DATASET.BASE_RATIO"] >= 0 and flat["DATASET.SUBSAMPLE_CLASSES"] != "all":
        raise DecoopError("DATASET.BASE_RATIO mixes both groups, so DATASET.SUBSAMPLE_CLASSES must be all.")
    if flat["OPTIM.SGD_NESTEROV"] and not flat["OPTIM.MOMENTUM"]:
        raise DecoopError("OPTIM.SGD_NESTEROV needs an OPTIM.MOMENTUM above 0.")
    if flat["INPUT.CACHED_VIEWS"] and set(flat["INPUT.TRANSFORMS"]) == {"normalize"}:
        raise DecoopError("INPUT.CACHED_VIEWS needs random_resized_crop or random_flip in INPUT.TRANSFORMS.")
