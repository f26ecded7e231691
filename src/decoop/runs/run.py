"""One method on one dataset with one seed: from its config to a finished run folder."""

import dataclasses
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from decoop.backbone.devices import describe_device
from decoop.config.backbone import wanted_precision
from decoop.config.config import Config
from decoop.errors import DecoopError
from decoop.evaluation import records
from decoop.evaluation.metrics import compute_metrics
from decoop.evaluation.records import Record
from decoop.inputs.descriptions import of_classes
from decoop.model.model import Model
from decoop.runs import memory
from decoop.runs.checkpoints import Checkpoints
from decoop.runs.class_results import report_classes, report_classes_again
from decoop.runs.curves import Curves
from decoop.runs.experiment import Experiment
from decoop.runs.host import Host
from decoop.runs.loading import load_model
from decoop.runs.run_folder import CHECKPOINTS, HOST_MODEL, RunFolder, slug
from decoop.runs.testing import Tested, score_answers, score_model
from decoop.training.data import TrainingData
from decoop.util.console import log
from decoop.util.files import digest

# CoOp's parse_test_res.py waits for the first line, and PromptSRC's for the second.
END_OF_TRAINING = "Finish training\nFinished training"


class Run:
    def __init__(
        self, cfg: Config, host: Host | None = None, model_dir: str | Path = "", epoch: int | None = None
    ) -> None:
        """It trains a model, unless `model_dir` holds one. A loaded model brings its own settings."""
        self.host = host = host or Host()
        self.loaded_from = Path(model_dir).expanduser() if model_dir else None
        self.model: Model | None = None
        self.inner_run: Path | None = None  # a finished run of the method that this one is fitted around
        self.is_trained = bool(self.loaded_from)
        self.cost: dict[str, Any] = {}
        if not self.loaded_from:
            self.experiment = Experiment(cfg, host.dataset)
        elif host.tuned:
            self.experiment = host.tuned.load(cfg, self.loaded_from, epoch)
        else:
            self.experiment, self.model = load_model(cfg, host, self.loaded_from, epoch)
        self.cfg = self.experiment.cfg

    def execute(self, with_test: bool = True) -> dict[str, float] | None:
        """The metrics. A finished run is only shown, and a killed one goes on."""
        folder = self._run_folder()
        with folder.locked() as result:
            if result and not self.loaded_from:
                log.info(f"{folder.path} is finished already.\n{END_OF_TRAINING}")
                log_metrics(result["metrics"])
                report_classes_again(self.cfg, folder.path)
                return result["metrics"]
            if result and not result["loaded_from"]:  # the run that trained it stays as it is
                return self._test(folder, save=False)
            with_log = not self.host.writes_log(folder.path / records.LOG_FILE)
            with folder.started(with_log), closing(self._curves):
                self._introduce()
                self.experiment.check_for_leaks()
                if not self.host.tuned:
                    memory.forget_peak(self.experiment.clip.device)
                if not self.is_trained:
                    self._train(folder)
                    self.is_trained = True
                log.info(END_OF_TRAINING)
                return self._test(folder) if with_test else None

    def is_finished(self) -> bool:
        run = records.read_run(self.folder)
        return bool(run and run.finished and not self._run_folder().differences(run))

    def training_data(self) -> TrainingData:
        """Without shots. Making it checks the config against the dataset and the backbone."""
        experiment = self.experiment
        descriptions = of_classes(self.cfg.descriptions(), experiment.dataset.classnames)
        classes = experiment.task.classes.described(descriptions)
        data = self.cfg.training_data(experiment.clip, classes, experiment.dataset.template)
        return dataclasses.replace(data, read_validation=experiment.validation)

    @cached_property
    def folder(self) -> Path:
        return Path(self.cfg.OUTPUT_DIR).expanduser() if self.cfg.OUTPUT_DIR else self.folder_under(Path("output"))

    def folder_under(self, root: Path, config_name: str = "", tags: Sequence[str] = ()) -> Path:
        experiment, options, test = self.experiment, self.cfg.DATASET, self.cfg.TEST
        parts: list[Any] = [
            config_name or Path(experiment.backbone_name.replace("B/", "B").replace("L/", "L")).name.lower()
        ]
        parts.append(f"{options.NUM_SHOTS if options.NUM_SHOTS > 0 else 'all'}shots")
        parts += [
            options.SUBSAMPLE_CLASSES != "all" and options.SUBSAMPLE_CLASSES,
            options.BASE_RATIO >= 0 and f"ratio{options.BASE_RATIO}",
            experiment.trained_elsewhere and f"from_{experiment.trained_elsewhere}",
            *tags,
            test.SPLIT == "val" and f"val{test.VAL_SHOTS}".removesuffix("-1"),
        ]
        dataset = experiment.dataset.title.removesuffix(" (generated)")
        return (
            root / slug(dataset) / slug(self.cfg.title()) / slug("_".join(filter(None, parts))) / f"seed{self.cfg.SEED}"
        )

    @cached_property
    def record(self) -> Record:
        """What the run is. Two runs with equal records give the same result."""
        experiment = self.experiment
        settings = self.cfg.settings() | {"MODEL.BACKBONE.NAME": experiment.backbone_name}
        if experiment.trained_elsewhere:
            settings["TRAINED_ON"] = experiment.trained_elsewhere
        if self.host.tuned:
            settings |= self.host.tuned.settings()
        else:
            clip = experiment.clip
            settings |= {"WEIGHTS": clip.fingerprint, "PRECISION": str(clip.dtype).removeprefix("torch.")}
        record = {"trainer": self.cfg.trainers[0], "method": self.cfg.title(), **experiment.describe()}
        return record | {"settings": settings} | ({"model": self.model.digest()} if self.model else {})

    def _run_folder(self) -> RunFolder:
        return RunFolder(self.folder, self.record, any_precision=wanted_precision(self.cfg) == "auto")

    @cached_property
    def _curves(self) -> Curves:
        return Curves(self.folder)

    @cached_property
    def _device(self) -> str:
        return self.host.tuned.device() if self.host.tuned else describe_device(self.experiment.clip.device)

    def _introduce(self) -> None:
        record, task, cfg = self.record, self.experiment.task, self.cfg
        hardware = ", ".join(filter(None, [self._device, record["settings"].get("PRECISION")]))
        log.info(
            f"{record['method']} on {record['dataset']}, {self.experiment.backbone_name}, seed {cfg.SEED}, "
            f"protocol {record['protocol']}: {len(task.classes.base)} base and {len(task.classes.new)} new "
            f"classes, {len(task.test)} {cfg.TEST.SPLIT} images. Device: {hardware}. Output: {self.folder}"
        )
        if unused := cfg.unused():
            log.info(f"{cfg.trainers[0]} has no use for these keys of the config: {', '.join(unused)}.")
        if departures := cfg.departures():
            log.info(f"This departs from the method's own recipe: {'; '.join(departures)}.")
        task.note_twins()

    def _train(self, folder: RunFolder) -> None:
        experiment, tuned = self.experiment, self.host.tuned
        if not tuned and self.cfg.uses_shots:
            experiment.task.check_shots(self.cfg.DATASET.NUM_SHOTS)
        if tuned:
            if "DePt" in self.cfg.trainers:  # so that a fault in the images or the backbone shows before it trains
                with folder.timed("encode"):
                    experiment.encode_shots()
            with folder.timed("train"):
                tuned.train(experiment, folder.path / HOST_MODEL)
            return
        data = self.training_data()
        with folder.timed("encode"):
            shots = experiment.encode_shots()
        identity = digest([folder.record, xxhash.xxh3_64_hexdigest(shots.features.cpu().numpy().tobytes())])
        monitor = Checkpoints(folder.path / CHECKPOINTS, identity, self._curves, self._resumed(folder))
        with folder.timed("train"):
            data = experiment.with_names_checked(dataclasses.replace(data, shots=shots, monitor=monitor))
            inner = Model.load(self.inner_run, self.cfg.methods).method if self.inner_run else None
            self.model = Model.fit(self.cfg, data, experiment.provenance, inner)
        self.model.save(folder.path / records.MODEL_FILE)
        earlier = self.inner_run and records.read_run(self.inner_run)
        trained = sum(parameter.numel() for parameter in data.history.parameters.values())
        self.cost["parameters"] = trained + (earlier.record.get("cost", {}).get("parameters", 0) if earlier else 0)
        if monitor.has_resumed or self.inner_run:  # the time is then that of a part
            self.cost["resumed"] = True

    def _resumed(self, folder: RunFolder) -> Path | None:
        if not self.cfg.RESUME:
            return None
        if not (earlier := records.read_run(Path(self.cfg.RESUME))):
            raise DecoopError(f"{self.cfg.RESUME} holds no run of decoop to resume.")
        folder.check_same(earlier, "It can only be resumed with its own.")
        return earlier.folder / CHECKPOINTS

    def _test(self, folder: RunFolder, save: bool = True) -> dict[str, float]:
        experiment, cfg, task = self.experiment, self.cfg, self.experiment.task
        with folder.timed("test"):
            tested = self._score()
        metrics = log_metrics(compute_metrics(tested.outcomes))
        report_classes(cfg, tested.outcomes, task.tested.names, folder.path)
        if save:
            scalars = {f"{cfg.TEST.SPLIT}/{name}": value for name, value in metrics.items()}
            self._curves.add(scalars, cfg.values.get("OPTIM.MAX_EPOCH", 0))
            self._curves.write()
            if self.loaded_from and self.model:
                self.model.save(folder.path / records.MODEL_FILE)
            images = experiment.dataset.names_of(task.test)
            records.save_predictions(folder.path, tested.outcomes, images, task.tested.names, **tested.ranking)
            peak = None if self.host.tuned else memory.peak_bytes(experiment.clip.device)
            cost = self.cost | _present(images_per_second=tested.images_per_second, peak_memory=peak)
            origin = {"loaded_from": self.loaded_from and str(self.loaded_from), "device": self._device}
            reading = dataclasses.asdict(experiment.reading)
            extras = _present(theorem=tested.theorem, cost=cost, ignored=cfg.unused())
            folder.finish({"metrics": metrics, **extras, **origin, "reading": reading, "config": cfg.values})
        return metrics

    def _score(self) -> Tested:
        if self.model:
            return score_model(self.experiment, self.model)
        assert self.host.tuned
        answers = self.host.tuned.predict(self.experiment)
        return score_answers(self.experiment, answers, self.cfg.values.get("TRAINER.DEPT.DETECTOR"))


def _present(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


def log_metrics(metrics: dict[str, float]) -> dict[str, float]:
    """In the form that CoOp's parse_test_res.py reads."""
    log.info("\n".join(["=> result", *(f"* {name}: {value:.2f}%" for name, value in metrics.items())]))
    return metrics
