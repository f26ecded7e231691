"""From what the user asked for to the full config of a run, and from that to a method's options and recipe."""

import ast
import dataclasses
import inspect
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from decoop.config.keys import RECIPE_KEYS, WRAPPERS, Affects, checked, keys_of, own_key, reason
from decoop.config.reading import Flat
from decoop.datasets import find_dataset
from decoop.errors import DecoopError
from decoop.inputs.descriptions import read_descriptions
from decoop.training.registry import BUILT_IN, find_method, method_class
from decoop.util.console import log
from decoop.util.files import digest

if TYPE_CHECKING:
    from decoop.backbone.clip import Backbone
    from decoop.inputs.classes import Classes
    from decoop.training.data import TrainingData
    from decoop.training.method import Method, MethodOptions
    from decoop.training.recipe import Recipe

# A file that names an optimiser was written for Dassl, and relies on Dassl's values for what it leaves unsaid.
DASSL_OPTIMISER = {
    **{"epochs": 10, "lr": 3e-4, "momentum": 0.9, "nesterov": False, "weight_decay": 5e-4, "drop_last": True},
    **{"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "schedule": "single_step", "milestones": [-1], "gamma": 0.1},
    **{"warmup_epochs": -1, "warmup_type": "linear", "warmup_constant_lr": 1e-5, "warmup_min_lr": 1e-5},
}


class Section:
    """Gives flat keys as attributes, `cfg.DATASET.ROOT`, as a yacs config does."""

    def __init__(self, values: Flat, prefix: str = "") -> None:
        self.values, self.prefix = values, prefix

    def __getattr__(self, name: str) -> Any:
        if name.isupper() and (key := self.prefix + name) in self.values:
            return self.values[key]
        if name.isupper() and any(other.startswith(f"{key}.") for other in self.values):
            return Section(self.values, f"{key}.")
        raise AttributeError(name)


class Config(Section):
    """The user's keys over the defaults. A typed key has to apply; one from a file, which trainers share, need not."""

    def __init__(self, typed: Flat, from_files: Flat | None = None, trainers: Sequence[str] | None = None) -> None:
        """`trainers` is a trainer and those that it wraps, outermost first. By default the keys name them."""
        self.trainers = wrapped_by((from_files or {}) | typed, method_class) if trainers is None else list(trainers)
        self.keys = keys = keys_of(self.trainers)
        self.from_files, self.typed = (
            {key: checked(key, value, keys) for key, value in layer.items()} for layer in (from_files or {}, typed)
        )
        self.given = self.from_files | self.typed
        self.trained_with: Flat | None = None  # the settings of a loaded model
        # Until OPT has loaded its model, it cannot know which keys apply.
        if self.trainers != ["OPT"] and (idle := [key for key in typed if key not in keys]):
            raise DecoopError(f"{' with '.join(self.trainers) or 'This command'} does not use {', '.join(idle)}.")
        dassl = {RECIPE_KEYS[name]: value for name, value in DASSL_OPTIMISER.items() if "OPTIM.NAME" in self.from_files}
        names = {WRAPPERS[wrapper]: tuned for wrapper, tuned in pairwise(self.trainers)}
        values = self._defaults() | dassl | self.given | names | {"TRAINER.NAME": next(iter(self.trainers), "")}
        super().__init__({key: values[key] for key in keys})
        self._check_together()

    @property
    def method(self) -> "type[Method]":
        """The one that is fitted."""
        if self.trainers[-1] in WRAPPERS:
            raise DecoopError(f"{self.trainers[-1]} scores a model that exists. Give its run folder as --model-dir.")
        return method_class(self.trainers[-1])

    @property
    def adapts(self) -> bool:
        """Whether the image tower is tuned first. A method with an option of the same name keeps the key to itself."""
        method = find_method(self.trainers[-1])
        if not method or "adapt" in method.Options.model_fields:
            return False
        return self.values.get(own_key(method, "adapt"), False)

    def options(self) -> "MethodOptions":
        method = self.method
        keys = {name: own_key(method, name) for name in method.Options.model_fields}
        options = method.Options(**{name: self.values[key] for name, key in keys.items()})
        return options.model_construct({name for name, key in keys.items() if key in self.typed}, **dict(options))

    def recipe(self) -> "Recipe | None":
        own = self.method.recipe
        return own and dataclasses.replace(own, **{name: self.values[key] for name, key in RECIPE_KEYS.items()})

    def training_data(self, clip: "Backbone", classes: "Classes", template: str) -> "TrainingData":
        """Still without shots, and checked: it comes before the images are encoded. `template` is the dataset's."""
        from decoop.backbone.adapted import layer_norms
        from decoop.training.data import TrainingData

        template = self.values.get("DATASET.TEMPLATE") or template
        data = TrainingData(clip, classes, seed=self.SEED, template=template, recipe=self.recipe())
        self.options().check(data)
        if self.adapts:
            layer_norms(clip)  # refuses a tower that has none
        return data

    def changed(self, typed: Flat) -> "Config":
        return Config(self.typed | typed, self.from_files, self.trainers)

    def for_model(self, path: Path, trainer: str, settings: Flat, seed: int | None) -> "Config":
        """With a loaded model's own trainer, settings and seed. What the user typed otherwise is an error."""
        own, held = self.trainers[0], wrapped_by(settings | {"TRAINER.NAME": trainer})
        trainers = [own, *(name for name in held if name not in (own, "OPT"))]
        if own not in WRAPPERS and own != trainer:
            raise DecoopError(
                f"{path} holds a model of {trainer}, not of {own}. Use --trainer OPT, which scores any model."
            )
        if self.typed.get(WRAPPERS.get(own, "")) and self.trainers[1] != trainers[1]:
            raise DecoopError(f"{WRAPPERS[own]} is {self.trainers[1]}, but {path} holds a model of {trainers[1]}.")
        keys = keys_of(trainers)
        known = {key: value for key, value in settings.items() if key in keys}
        fixed = {name: key.default for name, key in keys.items() if key.omit_default} | known
        fixed = {key: value for key, value in fixed.items() if keys[key].affects is Affects.TRAINING}
        fixed |= {} if seed is None else {"SEED": seed}
        for key in sorted(fixed.keys() & self.given.keys()):
            if self.given[key] != fixed[key]:
                clash = f"{key} is {self.given[key]!r}, but {path} was trained with {fixed[key]!r}"
                if key in self.typed and key != "SEED":
                    raise DecoopError(f"{clash}. Leave the key out, or train with it.")
                log.warning(f"{clash}, which is what counts.")
        typed = {key: value for key, value in self.typed.items() if key not in fixed}
        adopted = Config(typed, known | self.from_files | fixed, trainers)
        adopted.trained_with = settings
        return adopted

    def title(self) -> str:
        """The row in a table."""
        inner = self.trainers[-1]
        title = self.method.title(self.options()) if inner not in WRAPPERS and find_method(inner) else inner
        if self.adapts:
            title = f"{title[:-1]}, adapted)" if title.endswith(")") else f"{title} (adapted)"
        if "DePt" in self.trainers:
            unusual = [detail for detail in (title, self.TRAINER.DEPT.DETECTOR) if detail not in ("CoOp", "max")]
            title = f"DePt ({', '.join(unusual)})" if unusual else "DePt"
        return f"OPT ({title})" if self.trainers[0] == "OPT" else title

    def settings(self) -> Flat:
        """The keys that decide the result, apart from the trainer, the dataset and the seed."""
        settings = {
            name: self.values[name]
            for name, key in sorted(self.keys.items())
            if key.affects is not Affects.NOTHING and not (key.omit_default and self.values[name] == key.default)
        }
        if self.trained_with is None:
            return settings | self._source() | self._described()
        # Our defaults say nothing of how another program trained its checkpoint.
        unknown = {name for name, key in self.keys.items() if key.affects is Affects.TRAINING} | {WRAPPERS["OPT"]}
        known = {key: value for key, value in settings.items() if key in self.given or key not in unknown}
        return known | {key: value for key, value in self.trained_with.items() if key not in self.keys}

    def unused(self) -> list[str]:
        return [key for key in self.from_files if key not in self.keys]

    def departures(self) -> list[str]:
        """Where the training differs from the method's own recipe."""
        defaults = self._defaults()
        return [
            f"{key} {value} (default: {defaults[key]})"
            for key, value in self.settings().items()
            if value != defaults.get(key, value) and not key.startswith(("DATASET.", "MODEL.", *WRAPPERS.values()))
        ]

    def _defaults(self) -> Flat:
        defaults = {name: key.default for name, key in self.keys.items()}
        dataset = find_dataset(self.given.get("DATASET.NAME", ""))
        if dataset and self.trainers and (method := find_method(self.trainers[-1])):
            keys = RECIPE_KEYS | {"template": "DATASET.TEMPLATE"}
            for name, value in method.dataset_defaults.get(dataset.name, {}).items():
                defaults[own_key(method, name) if name in method.Options.model_fields else keys[name]] = value
        return defaults

    def _source(self) -> Flat:
        """A user's method changes from day to day, so its code is a setting too. Comments and layout do not count."""
        method = find_method(self.trainers[-1])
        if not method or method.__name__ in BUILT_IN:
            return {}
        try:
            return {"SOURCE": digest(ast.unparse(ast.parse(inspect.getsource(sys.modules[method.__module__]))))}
        except (OSError, TypeError):  # it was defined in a notebook
            return {}

    def descriptions(self) -> dict[str, tuple[str, ...]]:
        path = self.values.get("DATASET.DESCRIPTIONS")
        return read_descriptions(Path(path).expanduser()) if path else {}

    def _described(self) -> Flat:
        """The file may be edited and keep its name."""
        return {"DESCRIPTIONS": digest(texts)} if (texts := self.descriptions()) else {}

    def _check_together(self) -> None:
        data = self.DATASET
        if data.BASE_CLASSES and (data.BASE_FRACTION > 0 or data.BASE_SEED >= 0):
            raise DecoopError("Give DATASET.BASE_CLASSES, or DATASET.BASE_FRACTION and BASE_SEED, but not both.")
        if data.BASE_RATIO >= 0 and data.SUBSAMPLE_CLASSES != "all":
            raise DecoopError("DATASET.BASE_RATIO mixes both groups, so DATASET.SUBSAMPLE_CLASSES must be all.")
        if self.trainers and self.trainers[-1] not in WRAPPERS and find_method(self.trainers[-1]):
            try:
                self.options(), self.recipe()
            except ValidationError as error:
                where = "".join(f" ({str(name).upper()})" for name in error.errors()[0]["loc"][:1])
                raise DecoopError(f"{self.trainers[-1]} cannot take these keys{where}: {reason(error)}.") from None


def wrapped_by(keys: Flat, find: "Callable[[str], type[Method] | None]" = find_method) -> list[str]:
    """TRAINER.NAME, then the trainer that it wraps, and so on. A name that `find` does not know stays as it is."""
    trainers: list[str] = []
    given = str(keys.get("TRAINER.NAME", ""))
    while given or not trainers:
        name = method.__name__ if (method := find(given)) else given
        if trainers and (name == "OPT" or name in trainers):
            raise DecoopError(f"{WRAPPERS[trainers[-1]]} must be a tuned trainer such as CoOp, not {name}.")
        trainers.append(name)
        given = str(keys.get(WRAPPERS[name], keys_of([name])[WRAPPERS[name]].default)) if name in WRAPPERS else ""
    return trainers
