"""The files of a run folder, and their readers. docs/reference/formats.md describes the format."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from decoop.errors import DecoopError
from decoop.evaluation.metrics import Outcomes
from decoop.util.files import write_atomically

FORMAT = 1
SETTINGS_FILE = "settings.json"  # written first
RESULT_FILE = "result.json"  # written last: the same keys, and the outcome
MODEL_FILE = "model.safetensors"
PREDICTIONS_FILE = "predictions.npz"
LOG_FILE = "log.txt"

Record = dict[str, Any]
_ZERO_SHOT = ("CLIP", "ZeroshotCLIP", "PromptEnsemble")
_REQUIRED = {"method", "dataset", "data", "seed", "protocol", "settings"}


@dataclass(frozen=True)
class RunRecord:
    folder: Path
    record: Record

    @property
    def finished(self) -> bool:
        return "metrics" in self.record

    @property
    def is_zero_shot(self) -> bool:
        """Another program's checkpoint has no shots on record either, though it was trained."""
        record = self.record
        return not record.get("shots") and (not record.get("loaded_from") or record.get("trainer") in _ZERO_SHOT)

    def outcomes(self) -> Outcomes:
        return Outcomes(*self._arrays(*Outcomes.__annotations__))

    def classnames(self) -> list[str]:
        """By the labels of `outcomes`."""
        return self._arrays("classnames")[0].tolist()

    def _arrays(self, *names: str) -> list[np.ndarray]:
        try:
            with np.load(self.folder / PREDICTIONS_FILE) as arrays:
                return [arrays[name] for name in names]
        except (OSError, EOFError, ValueError, KeyError, BadZipFile) as error:
            raise DecoopError(f"Cannot read {self.folder / PREDICTIONS_FILE}: {error}") from error


def read_run(folder: Path) -> RunRecord | None:
    path = next(filter(Path.is_file, (folder / RESULT_FILE, folder / SETTINGS_FILE)), None)
    if path is None:
        return None
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise DecoopError(f"{path} is damaged ({error}). Delete it and repeat that run.") from error
    if not isinstance(record, dict) or "decoop_format" not in record:
        return None  # another program's file of the same name
    if record["decoop_format"] != FORMAT:
        raise DecoopError(f"{path} has format {record['decoop_format']}, and this decoop reads {FORMAT}. Upgrade.")
    if missing := _REQUIRED - record.keys():
        raise DecoopError(f"{path} lacks {', '.join(sorted(missing))}. Delete it and repeat that run.")
    return RunRecord(folder, record)


def refuse_model_of_run(path: Path) -> None:
    """A run's results would no longer be those of its model."""
    if path.name == MODEL_FILE and read_run(path.parent):
        raise DecoopError(f"{path} belongs to the run in {path.parent}. Choose another name.")


def find_runs(folders: Sequence[Path]) -> Iterator[RunRecord]:
    """Every run under `folders`, finished or not, once each."""
    seen = set()
    for top in folders:
        if not top.is_dir():
            raise DecoopError(f"There is no folder {top}.")
        for folder, subfolders, files in os.walk(top, followlinks=True):
            subfolders.sort()
            if (real := os.path.realpath(folder)) in seen:
                subfolders.clear()
            elif (RESULT_FILE in files or SETTINGS_FILE in files) and (run := read_run(Path(folder))):
                yield run
            seen.add(real)


def save_predictions(
    folder: Path, outcomes: Outcomes, images: Sequence[str], classnames: Sequence[str], **more: Any
) -> None:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, images=np.array(images), classnames=np.array(classnames), **vars(outcomes), **more)
    write_atomically(folder / PREDICTIONS_FILE, buffer.getvalue())
