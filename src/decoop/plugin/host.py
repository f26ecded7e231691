"""A Dassl checkout as the host of our runs: its config, its datasets and its log."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from dassl.config import get_cfg_default
from dassl.data.datasets import DATASET_REGISTRY, build_dataset
from dassl.engine import TRAINER_REGISTRY
from dassl.utils import set_random_seed

from decoop.config.config import Config
from decoop.config.keys import GENERAL, keys_of, tuned_key
from decoop.config.reading import flatten
from decoop.config.registry import every_method, find_method
from decoop.datasets import find_dataset
from decoop.datasets.base import Dataset, DatasetView, Row, root_of
from decoop.datasets.task import Datum
from decoop.errors import DecoopError
from decoop.plugin.choices import chosen_keys, host_flags
from decoop.plugin.host_trainer import DasslTrainer, changed
from decoop.runs.dassl_files import host_title
from decoop.runs.host import Host
from decoop.trainers import Trainer
from decoop.training.method import Method

# Dassl's keys that would change a result. If one that we lack is set, the run is refused.
DECISIVE = ("INPUT.", "OPTIM.", "MODEL.", "DATALOADER.", "TEST.FINAL_MODEL")


class RegisteredTrainer(Trainer):
    """Dassl's registry gets a subclass for each method."""

    method: ClassVar[type[Method]]

    def __init__(self, cfg: Any) -> None:
        host = DasslHost(cfg, self.method)
        super().__init__(host.config, host)

    def train(self) -> None:
        """A checkout passes --model-dir on only with --eval-only, which DePt and OPT do not need."""
        if not (self.cfg.takes_a_model and (flags := host_flags()).model_dir):
            return super().train()
        self.load_model(flags.model_dir, flags.load_epoch)
        self.test()


class DasslHost(Host):
    def __init__(self, cfg: Any, method: type[Method]) -> None:
        self.cfg, trainer = cfg, method.__name__
        typed, others = chosen_keys(cfg)
        typed |= {"TRAINER.NAME": method, "OUTPUT_DIR": cfg.OUTPUT_DIR}
        if (tuned := (others | typed).get(tuned_key(method) or "")) and _is_hosts(tuned):
            if method.learns:
                hint = f" For decoop's own, write OpenWorld{tuned}." if find_method(tuned) else ""
                raise DecoopError(
                    f"{trainer} cannot go around the checkout's {tuned}, whose features it cannot read.{hint}"
                )
            self.tuned, trainers = DasslTrainer(self, tuned), [trainer, host_title(tuned)]
            ours = {key for key in keys_of([trainer]) if not key.startswith("INPUT.")}  # the rest is that trainer's
        else:
            flat, defaults, trainers = flatten(cfg), flatten(get_cfg_default()), None
            ours = {key for key in flat if key.startswith(DECISIVE) and flat[key] != defaults.get(key)}
            ours |= GENERAL.keys() | keys_of(every_method()).keys()
        typed, others = ({key: value for key, value in layer.items() if key in ours} for layer in (typed, others))
        self.config = Config(typed, others, trainers)

    def dataset(self, cfg: Config) -> Dataset:
        name = cfg.DATASET.NAME
        if name not in DATASET_REGISTRY.registered_names() or issubclass(DATASET_REGISTRY.get(name), Dataset):
            return super().dataset(cfg)
        data = {"DATASET.ROOT": cfg.DATASET.ROOT, "SEED": cfg.SEED, "DATASET.SUBSAMPLE_CLASSES": "all"}

        def build(shots: int) -> Any:
            set_random_seed(cfg.SEED)  # a checkout's datasets draw their shots from the global generator
            return build_dataset(changed(self.cfg, data | {"DATASET.NUM_SHOTS": shots}))

        return HostDataset(cfg, build)

    def writes_log(self, path: Path) -> bool:
        # If log.txt exists, the checkout starts a file of another name, which parse_test_res.py does not read.
        copy = getattr(sys.stdout, "file", None)
        return copy is not None and Path(copy.name).resolve() == path.resolve()


class HostDataset(Dataset):
    """A checkout's dataset, with its own shots, under the name and template of our benchmark if it is one."""

    def __init__(self, cfg: Config, build: Callable[[int], Any]) -> None:
        self.left_out = {}
        self.build, dataset = build, build(cfg.DATASET.NUM_SHOTS)
        DatasetView.__init__(self, list(dataset.classnames), dataset.train_x, dataset.test, dataset.val)
        self.root, known = root_of(cfg.DATASET), find_dataset(cfg.DATASET.NAME)
        self._title: str = known.name if known else cfg.DATASET.NAME
        self.template = (known or Dataset).template

    @property
    def title(self) -> str:
        return self._title

    def val_rows(self) -> list[Row]:
        return [(item.impath, item.label) for item in self.build(-1).val or []]

    def items(self, rows: Sequence[Row], shots: int = -1, seed: int = 0) -> list[Datum]:
        return [Datum(path, label, self.classnames[label]) for path, label in rows]

    def pool(self, labels: Sequence[int]) -> list[Datum]:
        return []


def _is_hosts(name: str) -> bool:
    if name in (registered := TRAINER_REGISTRY.registered_names()):
        return not issubclass(TRAINER_REGISTRY.get(name), Trainer)
    if not find_method(name):
        raise DecoopError(f"Unknown trainer {name!r}. There are {', '.join(registered)}.")
    return False
