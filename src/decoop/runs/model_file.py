"""A fitted model as one safetensors file: tensors, and a JSON description that loading only reads."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash
from safetensors import SafetensorError, safe_open
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.errors import DecoopError
from decoop.evaluation.records import MODEL_FILE
from decoop.files import write_atomically
from decoop.methods import cocoop, coop, decoop, dense, dept, softdept, zeroshot
from decoop.methods.base import Classes, Method, Prediction, Scorer

FORMAT = 1


@dataclass(frozen=True)
class Model:
    trainer: str
    method: Method
    classes: Classes
    backbone: str
    fingerprint: str  # of the backbone's weights
    settings: dict[str, Any]  # the config keys that it was trained with

    def save(self, path: Path) -> None:
        tensors: dict[str, Tensor] = {}
        description = json.dumps(_describe(self, "model", tensors))
        metadata = {"decoop_format": str(FORMAT), "model": description}
        metadata["checksum"] = _checksum(description, tensors)
        write_atomically(path, safetensors.torch.save(tensors, metadata))

    @staticmethod
    def load(path: Path) -> "Model":
        """From the file, or from a run folder."""
        path = path / MODEL_FILE if path.is_dir() else path
        if not path.is_file():
            raise DecoopError(f"There is no model file at {path}.")
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if "decoop_format" not in metadata:
                    raise DecoopError(f"{path} is a safetensors file, but not a decoop model.")
                if (version := metadata["decoop_format"]) != str(FORMAT):
                    raise DecoopError(
                        f"{path} has model format {version}, and this decoop reads {FORMAT}. Upgrade decoop."
                    )
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if _checksum(metadata["model"], tensors) != metadata["checksum"]:
                raise SafetensorError("its checksum is wrong")
            return _rebuild(json.loads(metadata["model"]), tensors)
        except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
            raise DecoopError(f"{path} is damaged, or is not a decoop model ({error}).") from error

    def check_backbone(self, clip: Backbone) -> None:
        if clip.fingerprint != self.fingerprint:
            raise DecoopError(
                f"The model was fitted on {self.backbone} (weights {self.fingerprint}), but the backbone is "
                f"{clip.name} (weights {clip.fingerprint}). Use the same weights, or fit it again."
            )

    def scorer(self, clip: Backbone, classes: Classes) -> Scorer:
        """`classes.base` may be any of the model's base classes, as on another dataset."""
        tensors: dict[str, Tensor] = {}
        description = _describe(self.method, "method", tensors, device=clip.device)
        method: Method = _rebuild(description, tensors)
        trained = self.classes.base
        if classes.base in (trained, ()):
            return method.scorer(clip, classes)
        score = method.scorer(clip, Classes(trained, classes.new))
        columns = [*map(trained.index, classes.base), *range(len(trained), len(trained) + len(classes.new))]

        def among_those_present(features: Tensor) -> Prediction:
            log_probs, base_score = score(features)
            return Prediction(log_probs[:, columns].log_softmax(dim=1), base_score)

        return among_those_present


# The only types that a file can name. Their names and fields are part of the format.
TYPES = {
    kind.__name__: kind
    for module in (cocoop, coop, decoop, dense, dept, softdept, zeroshot)
    for kind in (Model, Classes, *vars(module).values())
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def _describe(value: Any, name: str, tensors: dict[str, Tensor], device: torch.device | str = "cpu") -> Any:
    """JSON for `value`, whose tensors go into `tensors`."""
    if isinstance(value, Tensor):
        tensors[name] = value.detach().to(device, memory_format=torch.contiguous_format, copy=True)
        return {"tensor": name}
    if dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        fields = {key: _describe(part, f"{name}.{key}", tensors, device) for key, part in parts.items()}
        return {"type": type(value).__name__, "fields": fields}
    if isinstance(value, tuple):
        return [_describe(part, f"{name}.{index}", tensors, device) for index, part in enumerate(value)]
    return {"json": value} if isinstance(value, dict) else value


def _rebuild(description: Any, tensors: dict[str, Tensor]) -> Any:
    match description:
        case {"tensor": name}:
            return tensors[name]
        case {"type": kind, "fields": fields}:
            return TYPES[kind](**{key: _rebuild(part, tensors) for key, part in fields.items()})
        case {"json": value}:
            return value
        case list():
            return tuple(_rebuild(part, tensors) for part in description)
    return description


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    return xxhash.xxh3_64_hexdigest(description.encode() + safetensors.torch.save(tensors))
