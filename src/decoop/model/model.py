"""A fitted method with all that is needed to use it again, and its file."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from decoop.backbone.clip import Backbone, NameFeatures
from decoop.backbone.readable_names import told_apart, warn_of_unreadable_names
from decoop.config.config import Config
from decoop.config.keys import OPT_TUNED, Affects
from decoop.config.registry import users_methods
from decoop.errors import DecoopError
from decoop.evaluation.records import MODEL_FILE
from decoop.inputs.classes import Classes, Descriptions, described
from decoop.inputs.labels import Label
from decoop.inputs.names import name_key
from decoop.inputs.reading import Reading
from decoop.methods.dept import DePt
from decoop.model import storage
from decoop.model.fitting import fit_method
from decoop.model.listed import KindDetector
from decoop.model.listed_format2 import ListedDetector
from decoop.model.pool import Pool
from decoop.model.provenance import Provenance
from decoop.training.adaptation import Norms, adapt, layer_norms, with_norms
from decoop.training.data import TrainingData
from decoop.training.method import Method, Pass, Prediction, Scorer, scorer_of
from decoop.util.fields import checksum, describe, on_device
from decoop.util.outputs import MODEL, safetensors_metadata
from decoop.util.outside import names_a_class
from decoop.util.sources import source_digest

FORMAT = 3  # format 1 has no provenance, and format 2 no reading


@dataclass(frozen=True)
class Model:
    trainer: str
    method: Method
    classes: Classes
    backbone: str
    fingerprint: str  # of the backbone's weights
    settings: dict[str, Any]  # the config keys that it was trained with
    provenance: Provenance = field(default_factory=Provenance)
    labels: tuple[Label, ...] = ()  # what the user calls each of `classes.names`, which is what the backbone reads
    descriptions: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by `name_key`
    listed: KindDetector | ListedDetector | None = None  # only `decoop fit` makes one
    norms: Norms = field(default_factory=dict)  # of the image tower, if it was adapted
    # For each template, names and their features [names, dim], which spare the scorer the text tower.
    texts: dict[str, tuple[tuple[str, ...], Tensor]] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    pool: Pool | None = None  # from `decoop fit --unlabelled`

    def __post_init__(self) -> None:
        if not self.labels:
            object.__setattr__(self, "labels", self.classes.names)

    @classmethod
    def fit(cls, cfg: Config, data: TrainingData, provenance: Provenance, inner: Method | None = None) -> "Model":
        data = adapt(data) if cfg.adapts and not data.clip.has_tuned_images else data
        method, clip = fit_method(cfg, data, inner), data.clip
        untrained = {name for name, key in cfg.keys.items() if key.affects is Affects.TESTING} | {OPT_TUNED}
        settings = {key: value for key, value in cfg.settings().items() if key not in untrained}
        model = cls(cfg.learners[-1].__name__, method, data.classes, clip.name, clip.fingerprint, settings, provenance)
        norms = on_device(layer_norms(clip), torch.device("cpu")) if clip.has_tuned_images else {}
        more = {"descriptions": data.classes.descriptions, "norms": norms, "reading": data.shots.reading}
        return dataclasses.replace(model, **more).wrapped(cfg)  # type: ignore[arg-type]

    @property
    def tuned(self) -> "Model":
        """Without DePt around it."""
        return dataclasses.replace(self, method=self.method.tuned) if isinstance(self.method, DePt) else self

    def wrapped(self, cfg: Config) -> "Model":
        """With DePt around it, if `cfg` asks for that."""
        if "DePt" not in cfg.trainers:
            return self
        own = {key: value for key, value in cfg.settings().items() if key.startswith("TRAINER.DEPT.")}
        method = DePt(self.tuned.method, cfg.TRAINER.DEPT.DETECTOR)
        return dataclasses.replace(self, trainer="DePt", method=method, settings=self.settings | own)

    @property
    def trainer_names(self) -> list[str]:
        return [self.trainer, *(name for key, name in self.settings.items() if key.endswith(".TUNED"))]

    @property
    def options(self) -> dict[str, Any]:
        """The keys with which to fit it again. Initial words decide a context's length, whatever N_CTX was."""
        own = (key for key in self.settings if key.startswith(("TRAINER.", "OPTIM.", "INPUT.", "DATALOADER.")))
        overruled = {key.removesuffix("CTX_INIT") + "N_CTX" for key, words in self.settings.items() if words}
        return {key: self.settings[key] for key in own if key not in overruled and not key.endswith(".ADAPT")}

    def with_classes(self, clip: Backbone, names: dict[Label, str], descriptions: Descriptions) -> "Model":
        """With further classes that have no images."""
        every = Classes(self.classes.base, (*self.classes.new, *names.values()))
        classes = told_apart(clip, every.described({**self.descriptions, **descriptions}), fixed=self.classes.names)
        warn_of_unreadable_names(clip, classes)
        added = Classes((), classes.new[len(self.classes.new) :])
        return dataclasses.replace(
            self,
            classes=Classes(self.classes.base, self.classes.new + added.new),
            labels=(*self.labels, *names),
            descriptions=self.descriptions | added.descriptions,
            listed=self.listed and self.listed.with_names(clip, added.new),
        ).with_texts(clip)

    def with_texts(self, clip: Backbone) -> "Model":
        """With the features of the names that its scorer asks for."""
        known = self._name_features()
        dataclasses.replace(self, texts={}).scorer(clip.remembering(known), self.classes)
        rows: dict[str, dict[str, Tensor]] = {}
        for (template, name, descriptions), feature in known.items():
            if descriptions == self.descriptions.get(name_key(name), ()):
                rows.setdefault(template, {})[name] = feature.cpu()
        return dataclasses.replace(
            self, texts={key: (tuple(own), torch.stack([*own.values()])) for key, own in rows.items()}
        )

    def _name_features(self) -> NameFeatures:
        rows = ((template, *row) for template, pair in self.texts.items() for row in zip(*pair, strict=True))
        return {(template, name, self.descriptions.get(name_key(name), ())): row for template, name, row in rows}

    def digest(self) -> str:
        """Of what was learned."""
        return checksum("", describe(self.tuned.method, "method")[1] | self.norms)

    def save(self, path: Path) -> None:
        shots = {key: value for key, value in self.provenance.shots.items() if key != "images"}  # no file's name
        stored = dataclasses.replace(self, provenance=dataclasses.replace(self.provenance, shots=shots))
        description, tensors = describe(stored, "model")
        metadata = {"decoop_format": str(FORMAT), "model": json.dumps(description)}
        metadata["checksum"] = checksum(metadata["model"], tensors)
        MODEL.write(path, safetensors.torch.save(tensors, metadata))

    @staticmethod
    def load(path: Path, known: Sequence[type[Method]] = ()) -> "Model":
        """From the file, or from a run folder. It runs no code that the file names. Its method may be a `known` one."""
        path = path / MODEL_FILE if path.is_dir() else path
        if not path.is_file():
            raise DecoopError(f"There is no model file at {path}.")
        try:
            metadata = safetensors_metadata(path)
            if "decoop_format" not in metadata:
                raise DecoopError(f"{path} is a safetensors file, but not a decoop model.")
            if (version := metadata["decoop_format"]) not in map(str, range(1, FORMAT + 1)):
                raise DecoopError(f"{path} has model format {version}, and this decoop reads {FORMAT}. Upgrade.")
            tensors = safetensors.torch.load(path.read_bytes())
            if checksum(metadata["model"], tensors) != metadata["checksum"]:
                raise SafetensorError("its checksum is wrong")
            unchanged = [own for own in users_methods() if (code := source_digest(own)) and code in metadata["model"]]
            model: Model = storage.rebuild(json.loads(metadata["model"]), tensors, Model, [*known, *unchanged])
            if any(names_a_class(str(name)) for name in model.trainer_names):
                raise SafetensorError("it names a module in place of a trainer")
        except storage.UnknownType as error:
            raise DecoopError(
                f"{path} needs the method {error}, which is not part of decoop. Install its package, or say where its "
                f"class is: --trainer MODULE:{error}, or for OPT and DePt as their TUNED key."
            ) from None
        except (SafetensorError, KeyError, TypeError, json.JSONDecodeError, UnicodeError) as error:
            raise DecoopError(f"{path} is damaged, or its method's fields have changed ({error}).") from error
        return model

    def check_backbone(self, clip: Backbone) -> None:
        if clip.fingerprint != self.fingerprint:
            raise DecoopError(
                f"The model was fitted on {self.backbone} (weights {self.fingerprint}), but the backbone is "
                f"{clip.name} (weights {clip.fingerprint}). Use the same weights, or fit it again."
            )

    def adapted(self, clip: Backbone) -> Backbone:
        """The backbone that its method was fitted on."""
        return with_norms(clip, self.norms) if self.norms else clip

    def passes(self, clip: Backbone) -> list[Pass]:
        """What gives the image features that its scorer takes. `clip` is the frozen backbone."""
        return on_device(self.method, clip.device).image_passes(self.adapted(clip))

    @torch.no_grad()
    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        """`classes.base` may be any of the model's base classes, as on another dataset."""
        method, classes = on_device(self.method, clip.device), classes.described(self.descriptions)
        clip = clip.remembering(self._name_features()) if self.texts else clip
        if isinstance(method, DePt):  # it routes among the classes that are present
            return method.router(self._among(classes, method.tuned, clip), clip, classes)
        return self._among(classes, method, clip)

    def _among(self, classes: Classes, method: Method, clip: Backbone) -> Scorer:
        trained = described(self.classes.base, self.descriptions)
        if classes.base in (trained, ()):
            return scorer_of(method, clip, classes)
        score = scorer_of(method, clip, Classes(trained, classes.new))
        columns = [*map(trained.index, classes.base), *range(len(trained), len(trained) + len(classes.new))]

        def among_those_present(features: Tensor) -> Prediction:
            log_probs, base_score = score(features)
            return Prediction(log_probs[:, columns].log_softmax(dim=1), base_score)

        return among_those_present
