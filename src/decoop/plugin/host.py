"""A Dassl checkout as the host of our trainers: its config, its datasets and its log."""

import argparse
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dassl.config import get_cfg_default
from dassl.data.datasets import DATASET_REGISTRY, build_dataset
from dassl.engine import TRAINER_REGISTRY
from dassl.utils import set_random_seed

from decoop.datasets.base import Dataset
from decoop.errors import DecoopError
from decoop.plugin.host_trainer import DasslTrainer, changed, count_trained_classes
from decoop.runs import keys
from decoop.runs.config import WRAPPERS, Config, Request, resolve
from decoop.runs.dassl_files import logged_config
from decoop.runs.hosting import Host
from decoop.trainers import trainer_name
from decoop.trainers.base import Trainer

# Dassl's keys that would change a result. If one that we lack is set, the run is refused.
DECISIVE = ("INPUT.", "OPTIM.", "MODEL.", "DATALOADER.", "TEST.SPLIT", "TEST.FINAL_MODEL")
# When a host's trainer is wrapped, these are ours, and the rest of the config is that trainer's.
WRAPPER_KEYS = ("DATASET.", "SEED", "USE_CUDA", "MODEL.BACKBONE.NAME", "TRAINER.DEPT.DETECTOR", "TEST.NO_TEST")


class DasslHost(Host):
    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        # A cfg does not tell a default from a choice, nor hold these flags. The command line does.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for flag in ("--config-file", "--dataset-config-file", "--model-dir", "--load-epoch", "--seed", "--backbone"):
            parser.add_argument(flag, default="")
        parser.add_argument("--eval-only", action="store_true")
        self.flags, self.words = parser.parse_known_args(sys.argv[1:])
        self.model_dir, self.load_epoch = self.flags.model_dir, int(self.flags.load_epoch or 0) or None

    def config(self, trainer: str) -> Config:
        request = self._request()
        tuned = request.said.get(WRAPPERS.get(trainer, ""))
        typed = request.typed | {"TRAINER.NAME": trainer, "OUTPUT_DIR": self.cfg.OUTPUT_DIR}
        if not (tuned and self._is_hosts(tuned)):
            usable = (
                {key: value for key, value in layer.items() if self._concerns_us(key, value)}
                for layer in (request.from_files, typed)
            )
            return resolve(Request(*usable))
        self.tuned = DasslTrainer(self.cfg, tuned)
        ours = (*WRAPPER_KEYS, "OUTPUT_DIR")
        layers = (
            {key: layer[key] for key in keys.schema() if key in layer and key.startswith(ours)}
            for layer in (request.from_files, typed)
        )
        return resolve(Request(*layers), [trainer])

    def dataset(self, cfg: Config) -> Any:
        name = cfg.DATASET.NAME
        if name not in DATASET_REGISTRY.registered_names() or issubclass(DATASET_REGISTRY.get(name), Dataset):
            return super().dataset(cfg)
        set_random_seed(cfg.SEED)  # the host's datasets draw their shots from the global generator
        data = {"DATASET.NUM_SHOTS": cfg.DATASET.NUM_SHOTS, "DATASET.ROOT": cfg.DATASET.ROOT, "SEED": cfg.SEED}
        return build_dataset(changed(self.cfg, data | {"DATASET.SUBSAMPLE_CLASSES": "all"}))

    def writes_log(self, path: Path) -> bool:
        # If log.txt exists, the host starts a file of another name, which parse_test_res.py does not read.
        copy = getattr(sys.stdout, "file", None)
        return copy is not None and Path(copy.name).resolve() == path.resolve()

    def count_base_classes(self, lab2cname: Mapping[int, str]) -> int:
        """For TEST.EVALUATOR OPT under a host's trainer: half, if it can be shown that only those were trained."""
        half, options = math.ceil(len(lab2cname) / 2), self.cfg.DATASET
        reason = None
        if options.SUBSAMPLE_CLASSES != "all":
            reason = f"this run sees only the {options.SUBSAMPLE_CLASSES} classes"
        elif any(key.startswith("DATASET.BASE_") for key in self._request().said):
            reason = "the host's trainer does not follow the DATASET.BASE_* keys"
        elif not self.flags.eval_only:
            reason = "this run trains on every class"
        elif self.model_dir:
            trained_on = logged_config(Path(self.model_dir)).get("DATASET.NAME", options.NAME)
            count = count_trained_classes(Path(self.model_dir), self.load_epoch, len(lab2cname))
            if trained_on != options.NAME or count != half:
                reason = f"{self.model_dir} was trained on {count} classes of {trained_on}, not on the first {half}"
        if reason:
            raise DecoopError(
                f"TEST.EVALUATOR OPT cannot tell base from new: {reason}. Train with DATASET.SUBSAMPLE_CLASSES base, "
                f"then test with --eval-only on all; or use --trainer OPT TRAINER.OPT.TUNED {self.cfg.TRAINER.NAME}."
            )
        return half

    def _request(self) -> Request:
        """What the user chose: the keys in the files and on the command line, and any other that is not a default."""
        flat, defaults = keys.flatten(self.cfg), keys.flatten(get_cfg_default())
        files = filter(None, (self.flags.dataset_config_file, self.flags.config_file))
        in_files = {key for path in files for key in keys.read_yaml(path)}
        typed = {key: flat[key] for key in self.words if key in flat}
        if self.flags.backbone:
            typed["MODEL.BACKBONE.NAME"] = flat["MODEL.BACKBONE.NAME"]
        if self.flags.seed == "0":  # the host takes 0 for no seed
            typed["SEED"] = 0
        chosen = (key for key in flat if key in in_files or flat[key] != defaults.get(key, flat[key]))
        return Request({key: flat[key] for key in chosen if key not in typed}, typed)

    def _concerns_us(self, key: str, value: Any) -> bool:
        if key in keys.schema():
            return True
        return key.startswith(DECISIVE) and value != keys.flatten(get_cfg_default()).get(key)

    def _is_hosts(self, name: str) -> bool:
        if name in TRAINER_REGISTRY.registered_names():
            return not issubclass(TRAINER_REGISTRY.get(name), Trainer)
        try:
            trainer_name(name)
        except DecoopError:
            raise DecoopError(
                f"Unknown trainer {name!r}. There are {', '.join(TRAINER_REGISTRY.registered_names())}."
            ) from None
        return False
