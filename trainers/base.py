"""Dassl's trainer protocol around a method: cfg in, run folder out."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
import xxhash

from decoop.console import log
from decoop.errors import DecoopError
from decoop.evaluation import records
from decoop.evaluation.evaluator import OPT, log_metrics
from decoop.evaluation.records import Record
from decoop.files import digest
from decoop.methods.base import Method, Prediction
from decoop.methods.training import Training
from decoop.runs import hosting, keys
from decoop.runs.checkpoints import Checkpoints
from decoop.runs.config import Config
from decoop.runs.coop_checkpoint import MODEL_FOLDER, CoOpCheckpoint
from decoop.runs.experiment import Experiment
from decoop.runs.lesson import Lesson
from decoop.runs.model_file import Model
from decoop.runs.origin import Origin
from decoop.runs.run_folder import CHECKPOINTS, RunFolder, differences, slug
from decoop.runs.scoring import score_all

# CoOp's parse_test_res.py waits for the first line, and PromptSRC's for the second.
END_OF_TRAINING = "Finish training\nFinished training"


class Trainer:
    """A subclass gives a `name` and implements `templates` and `fit`."""

    name: ClassVar[str]
    learns: ClassVar[bool] = True  # from images

    @classmethod
    def templates(cls, lesson: Lesson) -> Sequence[str]:
        """The texts that class names will be written into, so that one too long is refused before training."""
        raise NotImplementedError

    @classmethod
    def fit(cls, lesson: Lesson, training: Training) -> Method:
        raise NotImplementedError

    @classmethod
    def title(cls, cfg: Config) -> str:
        """The method's row in a table."""
        return cls.name

    @classmethod
    def check(cls, lesson: Lesson) -> None:
        for template in cls.templates(lesson):
            lesson.clip.check_names(template, lesson.classes.names)

    @classmethod
    def fit_model(cls, lesson: Lesson, training: Training) -> Model:
        settings = {key: value for key, value in lesson.cfg.settings().items() if key not in keys.TEST_KEYS}
        clip = lesson.clip
        return Model(cls.name, cls.fit(lesson, training), lesson.classes, clip.name, clip.fingerprint, settings)

    def __init__(self, cfg: Any) -> None:
        self.host = hosting.host_of(cfg)
        self.experiment = Experiment(self.host.config(self.name), self.host)
        self.model: Model | None = None
        self.metrics: dict[str, float] | None = None

    @property
    def cfg(self) -> Config:
        return self.experiment.cfg

    def train(self) -> None:
        """Trains and tests. A finished run is only shown, and a killed one goes on."""
        run = RunFolder(self.folder, self.record())
        with run.locked() as result:
            if result:
                log.info(f"{run.path} is finished already.\n{END_OF_TRAINING}")
                self.metrics = result["metrics"]
                log_metrics(result["metrics"])
                return
            with self._started(run):
                self._learn(run)
                log.info(END_OF_TRAINING)
                if not self.cfg.TEST.NO_TEST:
                    self._evaluate(run)

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        if not directory:
            return  # as in Dassl; `test` refuses if there should have been a model
        path, self.metrics = Path(directory).expanduser(), None
        if ".pth.tar" in path.name or MODEL_FOLDER in (path.name, *(part.name for part in path.glob("*/"))):
            checkpoint = CoOpCheckpoint.read(path, epoch)
            experiment = self._adopt(checkpoint.origin)
            self.model = checkpoint.model(self.cfg, experiment.clip, experiment.source.dataset.classnames)
        elif any(path.glob("**/model*.pth.tar*")) and not (path / records.MODEL_FILE).exists():
            raise DecoopError(
                f"{path} is not a run of decoop or of CoOp, though a checkpoint lies under it. Give one run's folder; "
                "for a host's other trainers, use `decoop dassl` with TRAINER.OPT.TUNED or TRAINER.DEPT.TUNED."
            )
        else:
            self.model = Model.load(path)
            if epoch not in (None, last := self.model.settings.get("OPTIM.MAX_EPOCH")):
                raise DecoopError(f"{path} keeps its last epoch ({last}) alone, not {epoch}. Leave --load-epoch out.")
            self.model.check_backbone(self._adopt(Origin.of_model(path, self.model)).clip)
        self.experiment.trained = self.model.classes.base

    def test(self) -> float:
        """The accuracy, in percent."""
        if self.metrics is None and not self._has_model():
            if self.learns:
                raise DecoopError(f"{self.name} has no model to test. Give a finished run's folder as --model-dir.")
            self.train()
        if self.metrics is None:
            run = RunFolder(self.folder, self.record())
            with run.locked() as result:
                if result and not result["loaded_from"]:  # the run that trained it stays as it is
                    self._evaluate(run, save=False)
                else:
                    with self._started(run):
                        self._evaluate(run)
        assert self.metrics
        return self.metrics["accuracy"]

    def is_finished(self) -> bool:
        run = records.read_run(self.folder)
        return bool(run and run.finished and not differences(run.record, self.record()))

    @cached_property
    def folder(self) -> Path:
        return Path(self.cfg.OUTPUT_DIR).expanduser() if self.cfg.OUTPUT_DIR else self.folder_under(Path("output"))

    def folder_under(self, root: Path, config_name: str = "") -> Path:
        record, options = self.record(), self.cfg.DATASET
        parts = [config_name or Path(self.experiment.backbone_name.replace("B/", "B").replace("L/", "L")).name.lower()]
        parts.append(f"{options.NUM_SHOTS if options.NUM_SHOTS > 0 else 'all'}shots")
        parts += [options.SUBSAMPLE_CLASSES] * (options.SUBSAMPLE_CLASSES != "all")
        parts += [f"ratio{options.BASE_RATIO}"] * (options.BASE_RATIO >= 0)
        parts += [f"from_{record['settings'].get('TRAINED_ON')}"] * (not self.experiment.is_home)
        dataset = record["dataset"].removesuffix(" (generated)")
        return root / slug(dataset) / slug(record["method"]) / slug("_".join(parts)) / f"seed{record['seed']}"

    def record(self) -> Record:
        """What the run is. Two runs with equal records give the same result."""
        data = self.experiment.describe(self.learns)
        return {"trainer": self.name, "method": self._title(), **data, "settings": self._settings()}

    def _title(self) -> str:
        return self.title(self.cfg)

    def _settings(self) -> keys.Flat:
        clip = self.experiment.clip
        return self.experiment.settings() | {
            "WEIGHTS": clip.fingerprint,
            "PRECISION": str(clip.dtype).removeprefix("torch."),
        }

    def _has_model(self) -> bool:
        return self.model is not None

    def _trainers_for(self, origin: Origin) -> list[str]:
        """The trainers whose keys apply to a loaded model, which is refused if it is another method's."""
        if origin.trainer != self.name:
            raise DecoopError(
                f"{origin.path} holds a model of {origin.trainer}, not of {self.name}. Use --trainer "
                f"{origin.trainer}, or --trainer OPT, which scores any model."
            )
        return [self.name]

    def _adopt(self, origin: Origin) -> Experiment:
        self.experiment = Experiment(origin.adopted_by(self.cfg, self._trainers_for(origin)), self.host, origin)
        return self.experiment

    @contextlib.contextmanager
    def _started(self, run: RunFolder) -> Iterator[None]:
        record, task = run.record, self.experiment.task
        with run.started(with_log=not self.host.writes_log(run.path / records.LOG_FILE)):
            log.info(
                f"{record['method']} on {record['dataset']}, {self.experiment.backbone_name}, seed {record['seed']}, "
                f"protocol {record['protocol']}: {len(task.classes.base)} base and {len(task.classes.new)} new "
                f"classes, {len(task.test)} test images. Output: {run.path}"
            )
            if unused := self.cfg.unused():
                log.info(f"{self.name} has no use for these keys of the config: {', '.join(unused)}.")
            if departures := self.cfg.departures():
                log.info(f"This departs from the paper's recipe: {'; '.join(departures)}.")
            task.note_twins()
            yield

    def _learn(self, run: RunFolder) -> None:
        experiment, lesson = self.experiment, self.experiment.lesson
        self.check(lesson)
        if self.learns:
            experiment.task.check_shots(self.cfg.DATASET.NUM_SHOTS)
        with run.timed("encode"):
            shots = experiment.encode_shots(with_shots=self.learns)
        identity = digest([run.record, xxhash.xxh3_64_hexdigest(shots.features.cpu().numpy().tobytes())])
        monitor = Checkpoints(run.path / CHECKPOINTS, identity, self._resumed(run))
        with run.timed("train"):
            self.model = self.fit_model(lesson, Training(shots, self.cfg.SEED, monitor))
        self.model.save(run.path / records.MODEL_FILE)

    def _resumed(self, run: RunFolder) -> Path | None:
        if not self.cfg.RESUME:
            return None
        if not (earlier := records.read_run(Path(self.cfg.RESUME))):
            raise DecoopError(f"{self.cfg.RESUME} holds no run of decoop to resume.")
        run.check_same(earlier, "It can only be resumed with its own.")
        return earlier.folder / CHECKPOINTS

    def _score(self, model: Model) -> Prediction:
        experiment, clip = self.experiment, self.experiment.clip
        score = model.scorer(clip, experiment.tested_as_trained())
        return score_all(score, experiment.test_features, clip.device, model.method.needs_whole_batch)

    def _predict(self) -> tuple[Prediction, Record]:
        """For the test images, with anything more that belongs in the result."""
        assert self.model
        return self._score(self.model), {}

    def _evaluate(self, run: RunFolder, save: bool = True) -> None:
        task, origin = self.experiment.task, self.experiment.origin
        with run.timed("test"):
            (log_probs, base_score), extras = self._predict()
            evaluator = OPT(self.cfg, dict(enumerate(task.tested.names)), num_base=len(task.tested.base))
            labels = torch.tensor([item.label for item in task.test])
            for batch in zip(*(tensor.split(1024) for tensor in (log_probs, labels, base_score)), strict=True):
                evaluator.process(*batch)
        self.metrics = evaluator.evaluate()
        if save:
            if origin and self.model:
                self.model.save(run.path / records.MODEL_FILE)
            images = self.experiment.source.names_of(task.test)
            records.save_predictions(run.path, evaluator.outcomes, images, task.tested.names)
            config = {key: value for key, value in self.cfg.flat().items() if self.cfg.uses(key)}
            loaded_from = str(origin.path) if origin else None
            run.finish({"metrics": self.metrics, **extras, "loaded_from": loaded_from, "config": config})
