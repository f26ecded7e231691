"""A fitted method with all that is needed to use it again, and its file."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor

from decoop.backbone.adapted import Norms, layer_norms, with_norms
from decoop.backbone.clip import Backbone, NameFeatures
from decoop.backbone.wording import Descriptions
from decoop.config.config import Config
from decoop.config.keys import WRAPPERS, Affects
from decoop.errors import DecoopError
from decoop.evaluation.records import MODEL_FILE
from decoop.inputs.classes import Classes
from decoop.inputs.labels import Label
from decoop.methods.dept import DePt
from decoop.model import storage
from decoop.model.listed import ListedDetector
from decoop.model.provenance import Provenance
from decoop.training.adaptation import adapt
from decoop.training.data import TrainingData
from decoop.training.method import Method, Prediction, Scorer
from decoop.util.outputs import MODEL, safetensors_metadata
from decoop.util.outside import names_a_class

FORMAT = 2  # format 1 has no provenance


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
    descriptions: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as the backbone holds them
    listed: ListedDetector | None = None  # only `decoop fit` makes one
    norms: Norms = field(default_factory=dict)  # of the image tower, if it was adapted
    # For each template, names and their features [names, dim], which spare the scorer the text tower.
    texts: dict[str, tuple[tuple[str, ...], Tensor]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.labels:
            object.__setattr__(self, "labels", self.classes.names)

    @classmethod
    def fit(cls, cfg: Config, data: TrainingData, provenance: Provenance) -> "Model":
        data = adapt(data) if cfg.adapts and not data.clip.adaptation else data
        device, clip = data.clip.device, data.clip
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(data.seed)  # for a method that draws from torch's own generator, as `nn.Linear` does
            method = cfg.method.fit(data, cfg.options())
        untrained = {name for name, key in cfg.keys.items() if key.affects is Affects.TESTING} | {WRAPPERS["OPT"]}
        settings = {key: value for key, value in cfg.settings().items() if key not in untrained}
        model = cls(cfg.trainers[-1], method, data.classes, clip.name, clip.fingerprint, settings, provenance)
        norms = storage.on_device(layer_norms(clip), torch.device("cpu")) if clip.adaptation else {}
        return dataclasses.replace(model, descriptions=clip.descriptions, norms=norms).wrapped(cfg)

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

    def with_classes(self, clip: Backbone, names: dict[Label, str], descriptions: Descriptions) -> "Model":
        """With further classes that have no images."""
        clip, added = clip.with_descriptions({**self.descriptions, **descriptions}), tuple(names.values())
        return dataclasses.replace(
            self,
            classes=Classes(self.classes.base, self.classes.new + added),
            labels=(*self.labels, *names),
            descriptions=clip.descriptions,
            listed=self.listed and self.listed.with_names(clip, added),
        ).with_texts(clip)

    def with_texts(self, clip: Backbone) -> "Model":
        """With the features of the names that its scorer asks for."""
        known = self._name_features()
        clip = clip.with_descriptions(self.descriptions).remembering(known)
        dataclasses.replace(self, texts={}).scorer(clip, self.classes)
        templates = dict.fromkeys(template for template, _ in known)
        names = {key: tuple(name for template, name in known if template == key) for key in templates}
        texts = {key: (own, torch.stack([known[key, name].cpu() for name in own])) for key, own in names.items()}
        return dataclasses.replace(self, texts=texts)

    def _name_features(self) -> NameFeatures:
        return {(key, name): row for key, pair in self.texts.items() for name, row in zip(*pair, strict=True)}

    def digest(self) -> str:
        """Of what was learned."""
        return _checksum("", storage.describe(self.tuned.method, "method")[1] | self.norms)

    def save(self, path: Path) -> None:
        shots = {key: value for key, value in self.provenance.shots.items() if key != "images"}  # no file's name
        stored = dataclasses.replace(self, provenance=dataclasses.replace(self.provenance, shots=shots))
        description, tensors = storage.describe(stored, "model")
        metadata = {"decoop_format": str(FORMAT), "model": json.dumps(description)}
        metadata["checksum"] = _checksum(metadata["model"], tensors)
        MODEL.write(path, safetensors.torch.save(tensors, metadata))

    @staticmethod
    def load(path: Path) -> "Model":
        """From the file, or from a run folder. It runs no code that the file names."""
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
            if _checksum(metadata["model"], tensors) != metadata["checksum"]:
                raise SafetensorError("its checksum is wrong")
            model: Model = storage.rebuild(json.loads(metadata["model"]), tensors, Model)
            if any(names_a_class(str(name)) for name in (model.trainer, *map(model.settings.get, WRAPPERS.values()))):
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
        """The backbone whose image features the scorer takes."""
        return with_norms(clip, self.norms) if self.norms else clip

    @torch.no_grad()
    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        """`classes.base` may be any of the model's base classes, as on another dataset."""
        method, trained = storage.on_device(self.method, clip.device), self.classes.base
        clip = clip.with_descriptions(self.descriptions)
        clip = clip.remembering(self._name_features()) if self.texts else clip
        if classes.base in (trained, ()):
            return method.scorer(clip, classes)
        score = method.scorer(clip, Classes(trained, classes.new))
        columns = [*map(trained.index, classes.base), *range(len(trained), len(trained) + len(classes.new))]

        def among_those_present(features: Tensor) -> Prediction:
            log_probs, base_score = score(features)
            return Prediction(log_probs[:, columns].log_softmax(dim=1), base_score)

        return among_those_present


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    return xxhash.xxh3_64_hexdigest(description.encode() + safetensors.torch.save(tensors))
