"""A run's folder: one process at a time, one set of settings, and the result last."""

import contextlib
import re
import time
import traceback
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from decoop.errors import DecoopError
from decoop.evaluation import records
from decoop.evaluation.records import Record, read_run
from decoop.inputs.images import JPEG_LIBRARY
from decoop.inputs.names import listing
from decoop.util.console import LogFile, everything_to
from decoop.util.files import remove_leftovers, write_json
from decoop.util.outputs import holds_something
from decoop.util.outside import needs_traceback, never_exiting

CHECKPOINTS = "checkpoints"
HOST_MODEL = "tuned"  # where a host's trainer, wrapped by ours, keeps its own files
LOCK = ".lock"
# What a run may replace or delete. Its log is only ever added to.
OWN_NAMES = (
    *(records.SETTINGS_FILE, records.RESULT_FILE, records.MODEL_FILE, records.PREDICTIONS_FILE, "cmat.pt"),
    *(CHECKPOINTS, HOST_MODEL, f"{HOST_MODEL}.part", LOCK),
)
PACKAGES = ("decoop", "torch", "torchvision", "open_clip_torch", "numpy", "pillow")
DATA_CHANGES = {
    "data": "the classes or the test images have changed",
    "content": "the test images' content or their decoder has changed",
    "base_labels": "the base classes have changed",
    "shots": "the training images have changed",
    "model": "it scored another model",
}


class RunFolder:
    def __init__(self, path: Path, record: Record, any_precision: bool) -> None:
        """`record` says what the run is. With `any_precision`, a run that finished on another device counts."""
        self.path, self.any_precision = path, any_precision
        self.record: Record = {"decoop_format": records.FORMAT} | record
        self.seconds: dict[str, float] = {}

    @contextlib.contextmanager
    def locked(self) -> Iterator[Record | None]:
        """Gives the result, if this very run has finished here."""
        self._refuse_others_files()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise DecoopError(f"Another process is running in {self.path}.") from None
        with lock:
            earlier = read_run(self.path)
            if earlier and (earlier.finished or self._holds_work()):
                self.check_same(earlier, "Choose another output folder, or delete that one.")
            yield earlier.record if earlier and earlier.finished else None

    def differences(self, other: records.RunRecord) -> list[str]:
        old, new = other.record, self.record
        before, after = (
            {key: run[key] for key in ("method", "dataset", "seed")} | run["settings"] for run in (old, new)
        )
        free = {"PRECISION"} if self.any_precision and other.finished else set()
        if other.finished and "cost" not in old:  # it is from a version that did not record them
            free |= {"IMPORTS", "ADAPTATION"}
        if changed := [key for key in before | after if before.get(key) != after.get(key) and key not in free]:
            # The data then differs too, as a rule, and that would only distract.
            return [f"{key} was {before.get(key)!r} and is now {after.get(key)!r}" for key in changed[:6]]
        return [change for key, change in DATA_CHANGES.items() if _differ(old.get(key), new.get(key))]

    def check_same(self, other: records.RunRecord, advice: str) -> None:
        if changes := self.differences(other):
            raise DecoopError(f"{other.folder} holds a run with other settings: {'; '.join(changes)}. {advice}")

    @contextlib.contextmanager
    def started(self, with_log: bool) -> Iterator[None]:
        write_json(self.path / records.SETTINGS_FILE, self.record)
        remove_leftovers(self.path)
        file = LogFile(self.path / records.LOG_FILE)
        try:
            with everything_to(file) if with_log else contextlib.nullcontext(), never_exiting():
                yield
        except Exception as error:
            file.write(traceback.format_exc() if needs_traceback(error) else f"error: {error}\n")
            raise

    @contextlib.contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = round(time.perf_counter() - start, 2)

    def finish(self, outcome: Record) -> None:
        versions = {package: version(package) for package in PACKAGES} | {"jpeg": JPEG_LIBRARY}
        result = self.record | outcome | {"versions": versions, "seconds": self.seconds}
        write_json(self.path / records.RESULT_FILE, result)
        with contextlib.suppress(OSError):  # the folder stays if the user has put something into it
            for checkpoint in (self.path / CHECKPOINTS).glob(f"*-{'[0-9a-f]' * 16}.safetensors"):
                checkpoint.unlink()
            remove_leftovers(self.path / CHECKPOINTS)
            (self.path / CHECKPOINTS).rmdir()

    def _refuse_others_files(self) -> None:
        """A run writes its settings first, so without them nothing in the folder is from a run."""
        taken = [name for name in OWN_NAMES if holds_something(self.path / name)]
        if read_run(self.path):
            return
        if any(self.path.glob("*/model*.pth.tar*")):
            raise DecoopError(f"{self.path} holds another program's run. Choose another --output-dir.")
        if taken:
            raise DecoopError(
                f"{self.path} holds {listing(taken)}, which a run would replace and no run of decoop wrote. Choose "
                "another --output-dir."
            )

    def _holds_work(self) -> bool:
        return any((self.path / name).exists() for name in (CHECKPOINTS, HOST_MODEL, records.MODEL_FILE))


def _differ(old: object, new: object) -> bool:
    """What only one of two records says is no difference: earlier versions recorded less."""
    if isinstance(old, dict) and isinstance(new, dict):
        return any(old[key] != new[key] for key in old.keys() & new.keys())
    return None not in (old, new) and old != new


def slug(text: str) -> str:
    """For a folder's name: ViT-B/16 -> ViT_B16."""
    return re.sub(r"[^\w.]+", "_", text.replace("/", "")).strip("_.")
