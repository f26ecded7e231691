"""A grid of runs. Each job can be repeated after any failure, and does only what is left."""

import dataclasses
import itertools
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from decoop.configs import CONFIGS
from decoop.console import NOTICE, log
from decoop.datasets import dataset_class, find_dataset
from decoop.errors import DecoopError
from decoop.runs.config import WRAPPERS, Config, Request, applies, resolve, trainers_of
from decoop.runs.keys import Flat, checked, read_yaml
from decoop.trainers import trainer_class, trainer_name

if TYPE_CHECKING:
    from decoop.trainers.base import Trainer

AXES = {"TRAINER.NAME": "--trainers", "DATASET.NAME": "--datasets", "DATASET.NUM_SHOTS": "--shots", "SEED": "--seeds"}


@dataclass(frozen=True)
class Job:
    """One training run, and its tests at further base ratios."""

    trainer: str
    dataset: str  # a name, or the path of an .npz file or of the user's images
    shots: int
    seed: int
    output: Path
    cfg: str = ""  # a packaged config's name, or a YAML file
    typed: Flat = field(default_factory=dict)  # each trainer takes the keys that it uses
    base_ratios: tuple[float, ...] = ()

    def __str__(self) -> str:
        return f"{self.trainer} on {self.dataset}, {self.shots} shots, seed {self.seed}"

    def config(self) -> Config:
        path = Path(self.dataset)
        data = {"DATASET.NAME": self.dataset}
        if not find_dataset(self.dataset) and path.exists():
            data = {"DATASET.NAME": "embeddings" if path.suffix == ".npz" else "folder", "DATASET.ROOT": self.dataset}
        dataset_class(data["DATASET.NAME"])
        typed = {"TRAINER.OPT.TUNED": "CoOp"} | self.typed | data
        typed |= {"TRAINER.NAME": self.trainer, "DATASET.NUM_SHOTS": self.shots, "SEED": self.seed}
        from_file = read_yaml(self._config_file(trainers_of(typed))) if self.cfg else {}
        trainers = trainers_of(from_file | typed)
        return resolve(Request(from_file, {key: value for key, value in typed.items() if applies(key, trainers)}))

    def runs(self) -> Iterator["Trainer"]:
        """Ready to start. Each of the later ones loads the first one's model, so take them in turn."""
        main = self._trainer(self.config())
        if self.trainer in WRAPPERS:  # a finished run of the tuned trainer is the very model that it would train
            tuned = self._trainer(dataclasses.replace(self, trainer=main.cfg.trainers[1]).config())
            if tuned.is_finished():
                main = self._trainer(self.config(), tuned.folder)
            elif self.trainer == "OPT":
                raise DecoopError(f"OPT scores a finished run with these settings, and {tuned.folder} is none.")
        yield main
        for ratio in self.base_ratios:
            yield self._trainer(self.config().changed({"DATASET.BASE_RATIO": ratio}), main.folder)

    def _trainer(self, cfg: Config, model: Path | None = None) -> "Trainer":
        trainer = trainer_class(cfg.TRAINER.NAME)(cfg)
        trainer.load_model(model or "")
        trainer.folder = trainer.folder_under(self.output, Path(self.cfg).stem)
        return trainer

    def _config_file(self, trainers: Sequence[str]) -> Path:
        places = [Path(self.cfg), *(CONFIGS / "trainers" / name / f"{self.cfg}.yaml" for name in trainers)]
        if not (found := next(filter(Path.is_file, places), None)):
            raise DecoopError(f"The config {self.cfg!r} is neither a YAML file nor one in {places[1].parent}.")
        return found


@dataclass
class Outcome:
    folders: list[Path] = field(default_factory=list)
    failure: str | None = None


def plan(
    trainers: Sequence[str], datasets: Sequence[str], shots: Sequence[int], seeds: Sequence[int], **shared: object
) -> list[Job]:
    """Every job, each with a valid config. Wrappers come last, so that they find the models that they wrap."""
    names = sorted(dict.fromkeys(map(trainer_name, trainers)), key=WRAPPERS.__contains__)
    grid = itertools.product(dict.fromkeys(datasets), names, dict.fromkeys(shots), dict.fromkeys(seeds))
    jobs = [Job(trainer, dataset, count, seed, **shared) for dataset, trainer, count, seed in grid]  # type: ignore[arg-type]
    typed, configs = jobs[0].typed, [job.config() for job in jobs]
    for key in typed:
        if key in (*AXES, "OUTPUT_DIR", "RESUME", "TEST.NO_TEST"):
            raise DecoopError(f"A sweep sets {key} itself." + f" Use {AXES.get(key)}." * (key in AXES))
        checked(key, typed[key])
        if not any(cfg.uses(key) for cfg in configs):
            raise DecoopError(f"None of {', '.join(names)} uses {key}. Leave that out.")
    for ratio in jobs[0].base_ratios:
        configs[0].changed({"DATASET.BASE_RATIO": ratio})
    return jobs


def run_job(job: Job, only_look: bool = False) -> Outcome:
    """With `only_look` nothing is run, and an unfinished job counts as failed."""
    outcome = Outcome()
    try:
        for trainer in job.runs():
            outcome.folders.append(trainer.folder)
            if trainer.is_finished():
                log.log(NOTICE, f"{trainer.folder}: finished already")
            elif only_look:
                return Outcome(outcome.folders, "it is not finished")
            else:
                if not trainer.model:
                    trainer.train()
                log.log(NOTICE, f"{trainer.folder}: accuracy {trainer.test():.2f}")
    except (DecoopError, OSError) as error:
        outcome.failure = str(error)
    except Exception:  # such as a GPU out of memory: the other jobs still run
        outcome.failure = traceback.format_exc(limit=-3).strip()
    return outcome


def encode_for(jobs: Sequence[Job]) -> Outcome:
    """Fills the cache for one dataset's jobs, so that parallel runs do not each encode it."""
    done = set()
    for job in jobs:
        try:
            trainer = trainer_class(job.trainer)(job.config())
            experiment = trainer.experiment
            if (work := (experiment.clip, job.shots, job.seed, trainer.learns)) not in done:
                experiment.encode_shots(trainer.learns)
                done.add(work)
        except (DecoopError, OSError) as error:
            return Outcome(failure=str(error))
    return Outcome()


def by_dataset(jobs: Sequence[Job]) -> list[list[Job]]:
    return [list(own) for _, own in itertools.groupby(jobs, lambda job: job.dataset)]
