"""From what the user asked for to the full config of a run, and from that to a method's options and recipe."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from decoop.config.keys import (
    OPT_TUNED,
    RECIPE_KEYS,
    Affects,
    checked,
    keys_of,
    own_key,
    parents_keys,
    reason,
    tuned_key,
)
from decoop.config.reading import Flat
from decoop.config.registry import find_method, is_built_in, method_class
from decoop.datasets import find_dataset
from decoop.errors import DecoopError
from decoop.inputs.descriptions import read_descriptions
from decoop.util.console import log
from decoop.util.files import digest
from decoop.util.sources import imports_digest, source_digest

if TYPE_CHECKING:
    from decoop.backbone.clip import Backbone
    from decoop.inputs.classes import Classes
    from decoop.training.data import TrainingData
    from decoop.training.method import Method, MethodOptions
    from decoop.training.recipe import Recipe

    Trainer = str | type[Method]  # a checkout's own trainer is known by its name alone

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


ADAPTATION = {"ADAPTATION": 3}  # the recipe's version, which keeps its runs apart from those of the one before


class Config(Section):
    """The user's keys over the defaults. A typed key has to apply; one from a file, which trainers share, need not."""

    def __init__(
        self, typed: Flat, from_files: Flat | None = None, trainers: "Sequence[Trainer] | None" = None
    ) -> None:
        """`trainers` is a trainer and those that it goes around, outermost first. By default the keys name them."""
        self.chain = wrapped_by((from_files or {}) | typed, method_class) if trainers is None else _resolved(trainers)
        self.trainers = list(map(_name_of, self.chain))
        self.methods = [own for own in self.chain if not isinstance(own, str)]  # without a checkout's trainer
        self.keys = keys = keys_of(self.methods)
        self.parents_keys = {key: own for method in self.methods for key, own in parents_keys(method).items()}
        self.from_files, self.typed = self._inheriting(from_files or {}, typed)
        self.given = self.from_files | self.typed
        self.trained_with: Flat | None = None  # the settings of a loaded model
        # Until OPT has loaded its model, it cannot know which keys apply.
        if not self.lacks_a_model and (idle := [key for key in typed if key not in keys | self.parents_keys]):
            raise DecoopError(f"{' with '.join(self.trainers) or 'This command'} does not use {', '.join(idle)}.")
        dassl = {RECIPE_KEYS[name]: value for name, value in DASSL_OPTIMISER.items() if "OPTIM.NAME" in self.from_files}
        names = {tuned_key(outer): tuned for outer, tuned in zip(self.methods, self.trainers[1:], strict=False)}
        values = self._defaults() | dassl | self.given | names | {"TRAINER.NAME": next(iter(self.trainers), "")}
        super().__init__({key: values[key] for key in keys})
        self._check_together()

    @property
    def method(self) -> "type[Method]":
        """The one that is fitted."""
        if self.lacks_a_model:
            raise DecoopError(f"{self.trainers[-1]} scores a model that exists. Give its run folder as --model-dir.")
        return method_class(self.chain[-1])

    @property
    def takes_a_model(self) -> bool:
        """Whether the trainer learns nothing itself, as DePt and OPT."""
        return not self.methods[0].learns

    @property
    def lacks_a_model(self) -> bool:
        """Whether nothing is known yet of the model that it will take."""
        return len(self.chain) == 1 and self.takes_a_model

    @property
    def learners(self) -> "list[type[Method]]":
        """The method that is fitted, and then any that are fitted around it."""
        return [method for method in reversed(self.methods) if method.learns]

    @property
    def uses_shots(self) -> bool:
        return isinstance(self.chain[-1], str) or any(method.uses_shots for method in self.learners)

    @property
    def adapts(self) -> bool:
        """Whether the image tower is tuned first. A method with an option of the same name keeps the key to itself."""
        keys = (own_key(method, "adapt") for method in self.learners if "adapt" not in method.Options.model_fields)
        return any(map(self.values.get, keys))

    def options(self, method: "type[Method] | None" = None) -> "MethodOptions":
        method = method or self.method
        keys = {name: own_key(method, name) for name in method.Options.model_fields}
        options = method.Options(**{name: self.values[key] for name, key in keys.items()})
        return options.model_construct({name for name, key in keys.items() if key in self.typed}, **dict(options))

    def recipe(self) -> "Recipe | None":
        own = self.method.recipe
        return own and dataclasses.replace(own, **{name: self.values[key] for name, key in RECIPE_KEYS.items()})

    def training_data(self, clip: "Backbone", classes: "Classes", template: str) -> "TrainingData":
        """Still without shots, and checked: it comes before the images are encoded. `template` is the dataset's."""
        from decoop.backbone.readable_names import told_apart
        from decoop.training.adaptation import layer_norms
        from decoop.training.data import TrainingData

        template = self.values.get("DATASET.TEMPLATE") or template
        data = TrainingData(clip, told_apart(clip, classes), seed=self.SEED, template=template, recipe=self.recipe())
        for method in self.learners:
            self.options(method).check(data)
        if self.adapts:
            layer_norms(clip)  # refuses a tower that has none
        return data

    def changed(self, typed: Flat) -> "Config":
        return Config(self.typed | typed, self.from_files, self.chain)

    def for_model(self, path: Path, trainer: str, settings: Flat, seed: int | None) -> "Config":
        """With a loaded model's own trainer, settings and seed. What the user typed otherwise is an error."""
        own = self.trainers[0]
        held = wrapped_by(settings | {"TRAINER.NAME": trainer}, lambda name: find_method(name, self.methods))
        chain = [self.chain[0], *(each for each in held if _name_of(each) not in (own, "OPT"))]
        trainers = list(map(_name_of, chain))
        if not self.takes_a_model and own != trainer:
            raise DecoopError(
                f"{path} holds a model of {trainer}, not of {own}. Use --trainer OPT, which scores any model."
            )
        key = tuned_key(self.methods[0])
        if self.takes_a_model and self.typed.get(key or "") and self.trainers[1] != trainers[1]:
            raise DecoopError(f"{key} is {self.trainers[1]}, but {path} holds a model of {trainers[1]}.")
        keys = keys_of(chain)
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
        adopted = Config(typed, known | self.from_files | fixed, chain)
        adopted.trained_with = settings
        return adopted

    def title(self) -> str:
        """The row in a table."""
        from decoop.training.method import with_detail

        inner = self.chain[-1]
        title = inner if isinstance(inner, str) else inner.title(self.options(inner))
        for method in reversed(self.methods):
            if method is not inner:
                title = method.title_around(title, self.options(method))
            if self.adapts and method is self.learners[-1]:
                title = with_detail(title, "adapted")
        return title

    def settings(self) -> Flat:
        """The keys that decide the result, apart from the trainer, the dataset and the seed."""
        settings = {
            name: self.values[name]
            for name, key in sorted(self.keys.items())
            if key.affects is not Affects.NOTHING and not (key.omit_default and self.values[name] == key.default)
        }
        if self.trained_with is None:
            return settings | self._source() | self._described() | (ADAPTATION if self.adapts else {})
        # Our defaults say nothing of how another program trained its checkpoint.
        unknown = {name for name, key in self.keys.items() if key.affects is Affects.TRAINING} | {OPT_TUNED}
        known = {key: value for key, value in settings.items() if key in self.given or key not in unknown}
        known |= {key: value for key, value in self.trained_with.items() if key not in self.keys}
        # The scorer is today's code, whatever the model was trained with.
        edited = {key: now for key, now in self._source().items() if self.trained_with.get(key, now) != now}
        return known | {f"TESTED_{key}": now for key, now in edited.items()}

    def unused(self) -> list[str]:
        idle = (key for key in self.from_files | self.typed if key not in self.keys and not key.endswith(".TUNED"))
        return [key for key in idle if self.values.get(self.parents_keys.get(key, "")) != self.given[key]]

    def departures(self) -> list[str]:
        """Where the training differs from the method's own recipe."""
        defaults = self._defaults()
        return [
            f"{key} {value} (default: {defaults[key]})"
            for key, value in self.settings().items()
            if value != defaults.get(key, value)
            and not key.startswith(("DATASET.", "MODEL."))
            and not key.endswith(".TUNED")
        ]

    def _defaults(self) -> Flat:
        defaults = {name: key.default for name, key in self.keys.items()}
        dataset = find_dataset(self.given.get("DATASET.NAME", ""))
        for method in self.learners[:1] if dataset else ():
            assert dataset
            keys = RECIPE_KEYS | {"template": "DATASET.TEMPLATE"}
            for name, value in method.dataset_defaults.get(dataset.name, {}).items():
                defaults[own_key(method, name) if name in method.Options.model_fields else keys[name]] = value
        return defaults

    def _inheriting(self, *layers: Flat) -> list[Flat]:
        """Checked, and with a parent class's value for each of a method's own keys that none of them gives."""
        given = {key for layer in layers for key in layer}
        inherited: dict[str, str] = {}
        for key, own in self.parents_keys.items():
            if key in given and own not in given:
                inherited.setdefault(own, key)
        keys = {key: self.keys[own] for key, own in self.parents_keys.items()} | self.keys
        whole = (layer | {own: layer[key] for own, key in inherited.items() if key in layer} for layer in layers)
        return [{key: checked(key, getattr(v, "__name__", v), keys) for key, v in layer.items()} for layer in whole]

    def _source(self) -> Flat:
        """A user's method changes from day to day, so its code is a setting too."""
        own = [method for method in self.learners if not is_built_in(method)]
        found = {"SOURCE": map(source_digest, own), "IMPORTS": map(imports_digest, own)}
        return {key: joined for key, digests in found.items() if (joined := " ".join(filter(None, digests)))}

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
        for method in self.learners:
            try:
                self.options(method), self.recipe()
            except ValidationError as error:
                where = "".join(f" ({str(name).upper()})" for name in error.errors()[0]["loc"][:1])
                raise DecoopError(f"{method.__name__} cannot take these keys{where}: {reason(error)}.") from None


def wrapped_by(keys: Flat, find: "Callable[[Any], type[Method] | None]") -> "list[Trainer]":
    """TRAINER.NAME, then the trainer that it goes around, and so on. A name that `find` does not know stays a name."""
    chain: list[Trainer] = []
    given, key = keys.get("TRAINER.NAME", ""), None
    while given or not chain:
        method = find(given if isinstance(given, type) else str(given))
        if chain and (name := _name_of(method or given)) in ("OPT", *map(_name_of, chain)):
            raise DecoopError(f"{key} must be a tuned trainer such as CoOp, not {name}.")
        chain.append(method or given)
        given = keys.get(key, keys_of(chain[-1:])[key].default) if (key := tuned_key(method)) else ""
    return chain


def _resolved(trainers: "Sequence[Trainer]") -> "list[Trainer]":
    return [find_method(own) or own if isinstance(own, str) else own for own in trainers]


def _name_of(trainer: "Trainer") -> str:
    return trainer if isinstance(trainer, str) else trainer.__name__
