"""Scoring a model that exists: a run folder, a model file, or a checkpoint of CoOp's own code."""

import dataclasses
from pathlib import Path

from decoop.config.config import Config
from decoop.datasets.task import labels_named
from decoop.errors import DecoopError
from decoop.evaluation.records import MODEL_FILE, Record, read_run
from decoop.model.model import Model
from decoop.model.provenance import Provenance
from decoop.runs.coop_checkpoint import MODEL_FOLDER, read_checkpoint
from decoop.runs.experiment import Experiment
from decoop.runs.host import Host
from decoop.util.console import log


def load_model(cfg: Config, host: Host, path: Path, epoch: int | None) -> tuple[Experiment, Model]:
    """The model, and the experiment that tests it with the model's own settings on `cfg`'s dataset."""
    if ".pth.tar" in path.name or MODEL_FOLDER in (path.name, *(part.name for part in path.glob("*/"))):
        experiment, model = read_checkpoint(cfg, host, path, epoch)
    elif any(path.glob("**/model*.pth.tar*")) and not (path / MODEL_FILE).exists():
        raise DecoopError(
            f"{path} is not a run of decoop or of CoOp, though a checkpoint lies under it. Give one run's folder; "
            "for a checkout's other trainers, use `decoop dassl` with TRAINER.OPT.TUNED or TRAINER.DEPT.TUNED."
        )
    else:
        model = Model.load(path, cfg.methods)
        if epoch not in (None, last := model.settings.get("OPTIM.MAX_EPOCH")):
            raise DecoopError(f"{path} keeps its last epoch ({last}) alone, not {epoch}. Leave --load-epoch out.")
        # A run's folder also names the shots, and says what a file of format 1 does not.
        if path.is_dir() and (run := read_run(path)):
            model = dataclasses.replace(model, provenance=recorded(run.record, model.provenance))
        settings = model.settings | {"MODEL.BACKBONE.NAME": model.backbone}
        experiment = Experiment(cfg.for_model(path, model.trainer, settings, model.provenance.seed), host.dataset)
        model.check_backbone(experiment.clip)
    if model.provenance.seed is None and "SEED" not in cfg.given:
        log.warning(f"{path} does not say which seed it was trained with. Give --seed unless it was {cfg.SEED}.")
    experiment.test_loaded(_located(model, experiment), model.reading)
    return experiment, model.wrapped(experiment.cfg)


def recorded(record: Record, known: Provenance) -> Provenance:
    """With what the record of the run that holds the model adds."""
    if "TRAINED_ON" in record["settings"]:  # it was only scored there
        return dataclasses.replace(known, seed=record["seed"], dataset=record["settings"]["TRAINED_ON"])
    return dataclasses.replace(known, **{key: record[key] for key in ("seed", "dataset", "base_labels", "shots")})


def _located(model: Model, experiment: Experiment) -> Provenance:
    """In any dataset, the base classes are those that bear the names that the model was trained on."""
    names, trained, labels = experiment.dataset.classnames, model.classes.base, model.provenance.base_labels
    if [names[label] for label in labels if label < len(names)] != list(trained):
        labels = list(labels_named(trained, names))
    dataset = model.provenance.dataset or (None if len(labels) == len(trained) else "other images")
    return dataclasses.replace(model.provenance, dataset=dataset, base_labels=labels)
