"""A grid of runs. Each job can be repeated after any failure, and does only what is left."""

import dataclasses
import itertools
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from decoop.config.config import Config, wrapped_by
from decoop.config.keys import WRAPPERS, checked, keys_of
from decoop.config.reading import Flat, read_yaml
from decoop.configs import CONFIGS
from decoop.console import NOTICE, log
from decoop.datasets import dataset_keys
from decoop.errors import DecoopError
from decoop.methods import method_class
from decoop.outside import names_a_class

if TYPE_CHECKING:
    from decoop.runs.run import Run

AXES = {"TRAINER.NAME": "--trainers", "DATASET.NAME": "--datasets", "DATASET.NUM_SHOTS": "--shots", "SEED": "--seeds"}


@dataclass(frozen=True)
class Job:
    """One training run, and its tests at further base ratios."""

    trainer: str
    dataset: str  # a name, module:Class, or the path of the user's own data
    shots: int
    seed: int
    output: Path
    cfg: str = ""  # a packaged config's name, or a YAML file
    typed: Flat = field(default_factory=dict)  # each trainer takes the keys that it uses
    base_ratios: tuple[float, ...] = ()
    imports: tuple[str, ...] = ()  # every module:Class of the sweep, which another process has yet to import

    def __str__(self) -> str:
        return f"{self.trainer} on {self.dataset}, {self.shots} shots, seed {self.seed}"

    def config(self) -> Config:
        for name in self.imports:
            method_class(name)
        typed = {"TRAINER.OPT.TUNED": "CoOp"} | self.typed | dataset_keys(self.dataset)
        typed |= {"TRAINER.NAME": self.trainer, "DATASET.NUM_SHOTS": self.shots, "SEED": self.seed}
        from_file = read_yaml(self._config_file()) if self.cfg else {}
        keys = keys_of(wrapped_by(from_file | typed, method_class))
        return Config({key: value for key, value in typed.items() if key in keys}, from_file)

    def runs(self) -> Iterator["Run"]:
        """Ready to start. Each of the later ones loads the first one's model, so take them in turn."""
        main = self._run(cfg := self.config())
        if self.trainer in WRAPPERS:  # a finished run of the tuned trainer is the very model that it would train
            tuned = self._run(dataclasses.replace(self, trainer=cfg.trainers[1]).config())
            if tuned.is_finished():
                main = self._run(cfg, tuned.folder)
            elif self.trainer == "OPT":
                raise DecoopError(f"OPT scores a finished run with these settings, and {tuned.folder} is none.")
        yield main
        for ratio in self.base_ratios:
            yield self._run(cfg.changed({"DATASET.BASE_RATIO": ratio}), main.folder)

    def _run(self, cfg: Config, model: Path | str = "") -> "Run":
        from decoop.runs.run import Run  # it imports torch, which --help can do without

        run = Run(cfg, model_dir=model)
        run.folder = run.folder_under(self.output, Path(self.cfg).stem)
        return run

    def _config_file(self) -> Path:
        """The packaged files only choose a backbone, so CLIP's serve every trainer."""
        places = [
            Path(self.cfg),
            *(CONFIGS / "trainers" / name / f"{self.cfg}.yaml" for name in (self.trainer, "CLIP")),
        ]
        if not (found := next(filter(Path.is_file, places), None)):
            raise DecoopError(f"The config {self.cfg!r} is neither a YAML file nor one in {places[-1].parent}.")
        return found


@dataclass
class Outcome:
    folders: list[Path] = field(default_factory=list)
    failure: str | None = None


def plan(
    trainers: Sequence[str], datasets: Sequence[str], shots: Sequence[int], seeds: Sequence[int], **shared: object
) -> list[Job]:
    """Every job, each with a valid config. Wrappers come last, so that they find the models that they wrap."""
    names = sorted(dict.fromkeys(method_class(name).__name__ for name in trainers), key=WRAPPERS.__contains__)
    shared["imports"] = tuple(filter(names_a_class, trainers))
    grid = itertools.product(dict.fromkeys(datasets), names, dict.fromkeys(shots), dict.fromkeys(seeds))
    jobs = [Job(trainer, dataset, count, seed, **shared) for dataset, trainer, count, seed in grid]  # type: ignore[arg-type]
    typed, configs = jobs[0].typed, [job.config() for job in jobs]
    for key in typed:
        if key in (*AXES, "OUTPUT_DIR", "RESUME", "TEST.NO_TEST"):
            raise DecoopError(f"A sweep sets {key} itself." + f" Use {AXES.get(key)}." * (key in AXES))
        if not any(key in cfg.keys for cfg in configs):
            checked(key, typed[key], {})
            raise DecoopError(f"None of {', '.join(names)} uses {key}. Leave that out.")
    for ratio in jobs[0].base_ratios:
        configs[0].changed({"DATASET.BASE_RATIO": ratio})
    return jobs


def run_job(job: Job, only_look: bool = False) -> Outcome:
    """With `only_look` nothing is run, and an unfinished job counts as failed."""
    outcome = Outcome()
    try:
        for run in job.runs():
            outcome.folders.append(run.folder)
            if run.is_finished():
                log.log(NOTICE, f"{run.folder}: finished already")
            elif only_look:
                return Outcome(outcome.folders, "it is not finished")
            elif metrics := run.execute():
                log.log(NOTICE, f"{run.folder}: accuracy {metrics['accuracy']:.2f}")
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
            experiment = job._run(job.config()).experiment
            if (work := (experiment.clip, tuple(experiment.shots))) not in done:
                experiment.encode_shots()
                done.add(work)
        except (DecoopError, OSError) as error:
            return Outcome(failure=str(error))
    return Outcome()


def by_dataset(jobs: Sequence[Job]) -> list[list[Job]]:
    return [list(own) for _, own in itertools.groupby(jobs, lambda job: job.dataset)]
