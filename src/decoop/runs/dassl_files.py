"""Reading what a Dassl run leaves behind, without Dassl and without running any code from it."""

import math
import pickle
import re
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import xxhash
import yaml
from torch import Tensor, optim

from decoop.config.reading import Flat, flatten, literal
from decoop.datasets import find_dataset
from decoop.errors import DecoopError
from decoop.model.provenance import Provenance


def _plain_dict(*_: object) -> dict:
    return {}


# A warm-up scheduler's state holds a live scheduler, and that its optimiser. These only carry data.
# Safe loading cannot fill a defaultdict, so a dict stands in.
CHECKPOINT_TYPES: list[Any] = [
    *(optim.lr_scheduler.CosineAnnealingLR, optim.lr_scheduler.StepLR, optim.lr_scheduler.MultiStepLR),
    *(optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop),
    *(dict, Counter, (_plain_dict, "collections.defaultdict")),
]
CLASS_BUFFERS = ("token_prefix", "token_suffix")  # they spell the training classes, and are not learned


def find_checkpoint(folder: Path, epoch: int | None) -> Path:
    """In one model's folder: that epoch's file, or else the best model if there is one, or else the last."""
    found = {path.name.removeprefix("model.pth.tar-"): path for path in folder.glob("model.pth.tar-*")}
    epochs = sorted(int(number) for number in found if number.isdigit())
    if epoch is None and (best := folder / "model-best.pth.tar").is_file():
        return best
    if not epochs or (epoch is not None and epoch not in epochs):
        raise DecoopError(f"No checkpoint of epoch {epoch or 'N'} in {folder}. It has the epochs {epochs}.")
    return found[str(epochs[-1] if epoch is None else epoch)]


def which_checkpoint(path: Path, config: Flat) -> Flat:
    """A setting that keeps any but the last epoch's results apart."""
    return {} if path.name == f"model.pth.tar-{config.get('OPTIM.MAX_EPOCH')}" else {"CHECKPOINT": path.name}


def read_state(path: Path) -> dict[str, Tensor]:
    allowed = torch.serialization.get_safe_globals()  # leaving the context removes what it was given
    try:
        with torch.serialization.safe_globals([kind for kind in CHECKPOINT_TYPES if kind not in allowed]):
            return dict(torch.load(path, map_location="cpu", weights_only=True)["state_dict"])
    except pickle.UnpicklingError as error:
        culprit = re.search(r"GLOBAL (\S+)", str(error))
        reason = f"it would run {culprit[1]}" if culprit else "it is damaged"
        raise DecoopError(f"{path} cannot be loaded safely: {reason}.") from error
    except (RuntimeError, EOFError, KeyError, TypeError, IndexError, OSError) as error:
        raise DecoopError(f"{path} is damaged, or is not a Dassl checkpoint ({error!r:.200}).") from error


def logged_config(run: Path) -> Flat:
    """The config that CoOp's train.py prints into log.txt, or nothing. A checkpoint itself has none."""
    path = run / "log.txt"
    text = path.read_text(errors="replace") if path.is_file() else ""
    dump = re.search(r"^\*\* Config \*\*\n\*+\n((?:(?: +|[A-Z_]+:).*\n)+)", text, re.MULTILINE)
    if not dump:
        return {}
    # yacs prints text bare, so quote every value before reading it as YAML.
    quoted = re.sub(
        r"(?m)^( *\w+): (.*)$", lambda line: f"{line[1]}: '{line[2].replace(chr(39), chr(39) * 2)}'", dump[1]
    )
    return {key: literal(value) for key, value in flatten(yaml.safe_load(quoted)).items()}


def logged_provenance(logged: Flat) -> Provenance:
    seed, dataset = logged.get("SEED", -1), logged.get("DATASET.NAME")
    known = find_dataset(str(dataset))
    return Provenance(seed if seed >= 0 else None, known.name if known else dataset)


def host_title(trainer: str) -> str:
    """How tables call a checkout's own trainer."""
    return f"host's {trainer}"


def spelled_classes(state: dict[str, Tensor]) -> list[str]:
    """A digest of the word vectors of each class name in a state, in half or full precision. It may have none."""
    suffixes = next((value for key, value in state.items() if key.endswith("token_suffix")), torch.empty(0))
    return [xxhash.xxh3_64_hexdigest(row.tobytes()) for row in suffixes.half().cpu().numpy()]


def count_trained_classes(run: Path, epoch: int | None, num_classes: int) -> int:
    """From the names that a checkpoint spells, or else from the run's log."""
    for folder in sorted({path.parent for path in run.glob("*/model*.pth.tar*")}):
        if classes := spelled_classes(read_state(find_checkpoint(folder, epoch))):
            return len(classes)
    group = logged_config(run).get("DATASET.SUBSAMPLE_CLASSES")
    if group not in ("all", "base"):
        raise DecoopError(f"Neither a checkpoint nor log.txt in {run} shows that it was trained on the base classes.")
    return num_classes if group == "all" else math.ceil(num_classes / 2)
