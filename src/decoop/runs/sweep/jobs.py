"""A grid of runs. Each job can be repeated after any failure, and does only what is left."""

import dataclasses
import itertools
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from decoop.config.config import Config, wrapped_by
from decoop.config.keys import OPT_TUNED, checked, keys_of, parents_keys
from decoop.config.reading import Flat, read_yaml
from decoop.config.registry import method_class, refuse_namesakes
from decoop.configs import CONFIGS
from decoop.datasets import dataset_keys
from decoop.errors import DecoopError
from decoop.reports.groups import row_label
from decoop.runs.sweep.axes import Axes, as_used, combinations, folder_tags, without_base_keys
from decoop.util.console import NOTICE, log
from decoop.util.outside import names_a_class, needs_traceback

if TYPE_CHECKING:
    from decoop.runs.run import Run

AXES = {"TRAINER.NAME": "--trainers", "DATASET.NAME": "--datasets", "DATASET.NUM_SHOTS": "--shots", "SEED": "--seeds"}


@dataclass(frozen=True)
class Job:
    """One training run, and the further tests of its model."""

    trainer: str
    dataset: str  # a name, module:Class, or the path of the user's own data
    shots: int
    seed: int
    output: Path
    cfg: str = ""  # a packaged config's name, or a YAML file
    typed: Flat = field(default_factory=dict)  # each trainer takes the keys that it uses
    varied: Flat = field(default_factory=dict)  # likewise, and they are named in the run's folder
    further_tests: tuple[Flat, ...] = ()  # the keys of each
    targets: tuple[str, ...] = ()  # other datasets to test on
    imports: tuple[str, ...] = ()  # every module:Class of the sweep, which another process has yet to import

    def __str__(self) -> str:
        return row_label(f"{self.trainer} on {self.dataset}, {self.shots} shots, seed {self.seed}", self.varied)

    def config(self) -> Config:
        known = [method_class(name) for name in self.imports]
        typed = {OPT_TUNED: "CoOp"} | self.typed | self.varied | dataset_keys(self.dataset)
        typed |= {"TRAINER.NAME": self.trainer, "DATASET.NUM_SHOTS": self.shots, "SEED": self.seed}
        from_file = read_yaml(self._config_file()) if self.cfg else {}
        chain = wrapped_by(from_file | typed, lambda name: method_class(name, known))
        keys = keys_of(chain).keys() | {key for method in chain for key in parents_keys(method_class(method))}
        # The trainers share the typed keys, as they share a file's.
        others = {key: value for key, value in typed.items() if key not in keys}
        return Config({key: value for key, value in typed.items() if key in keys}, from_file | others, chain)

    def runs(self) -> Iterator["Run"]:
        """Ready to start. Each of the later ones loads the first one's model, so take them in turn."""
        main = self._run(cfg := self.config())
        if len(cfg.trainers) > 1:  # a finished run of the tuned trainer is the very model that it would train
            tuned = self._run(dataclasses.replace(self, trainer=cfg.trainers[1]).config())
            if not cfg.takes_a_model:
                is_reusable = len(cfg.trainers) == 2 and not cfg.adapts
                main.inner_run = tuned.folder if is_reusable and tuned.is_finished() else None
            elif tuned.is_finished():
                main = self._run(cfg, tuned.folder)
            elif self.trainer == "OPT":
                raise DecoopError(f"OPT scores a finished run with these settings, and {tuned.folder} is none.")
        yield main
        for keys in self.further_tests:
            yield self._run(cfg.changed(keys), main.folder)
        for target in self.targets:
            yield self._run(self.on(target).config(), main.folder)

    def on(self, target: str) -> "Job":
        """For testing alone, so without the keys that choose among the source's classes."""
        typed, varied = (without_base_keys(keys) for keys in (self.typed, self.varied))
        return dataclasses.replace(self, dataset=target, typed=typed, varied=varied, further_tests=(), targets=())

    def _run(self, cfg: Config, model: Path | str = "") -> "Run":
        from decoop.runs.run import Run  # it imports torch, which --help can do without

        run = Run(cfg, model_dir=model)
        run.folder = run.folder_under(self.output, Path(self.cfg).stem, folder_tags(self.varied, run.cfg))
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
    trainers: Sequence[str],
    datasets: Sequence[str],
    shots: Sequence[int],
    seeds: Sequence[int],
    axes: Axes,
    **shared: Any,
) -> list[Job]:
    """Every job once, each with a valid config. Wrappers come last, so that they find the models that they wrap."""
    given = shared["typed"] | {key: values[0] for key, values in axes.items()}
    tuned = [name for key in given if key.endswith(".TUNED") for name in axes.get(key, [given[key]])]
    shared["imports"] = tuple(filter(names_a_class, [*trainers, *tuned]))
    refuse_namesakes(map(method_class, [*shared["imports"], *trainers]))
    names = [own.__name__ for own in sorted(dict.fromkeys(map(method_class, trainers)), key=lambda own: not own.learns)]
    for key in given.keys() & {*AXES, "OUTPUT_DIR", "RESUME", "TEST.NO_TEST"}:
        raise DecoopError(f"A sweep sets {key} itself." + (f" Use {AXES[key]}." if key in AXES else ""))
    jobs, used = [], set[str]()
    for dataset, trainer, count, varied, seed in itertools.product(datasets, names, shots, combinations(axes), seeds):
        job = Job(trainer, dataset, count, seed, varied=varied, **shared)
        used.update((cfg := job.config()).keys, cfg.parents_keys)
        for keys in job.further_tests:
            cfg.changed(keys)
        jobs += _with_targets(dataclasses.replace(job, varied=as_used(varied, cfg)), cfg)
    for key in given.keys() - used:
        checked(key, given[key], {})
        raise DecoopError(f"None of {', '.join(names)} uses {key}. Leave that out.")
    order = [*datasets, *shared["targets"]]
    return sorted({str(job): job for job in jobs}.values(), key=lambda job: order.index(job.dataset))


def _with_targets(job: Job, cfg: Config) -> list[Job]:
    """A zero-shot method has nothing to transfer. It runs on each target itself, with that dataset's template."""
    targets = tuple(target for target in dict.fromkeys(job.targets) if target != job.dataset)
    for target in targets:
        dataset_keys(target)
    if cfg.uses_shots:
        return [dataclasses.replace(job, targets=targets)]
    return [dataclasses.replace(job, targets=()), *map(job.on, targets)]


def run_job(job: Job, only_look: bool = False) -> Outcome:
    """With `only_look` nothing is run, and an unfinished job counts as failed."""
    from decoop.runs.class_results import report_classes_again

    outcome = Outcome()
    try:
        for run in job.runs():
            outcome.folders.append(run.folder)
            if run.is_finished():
                log.log(NOTICE, f"{run.folder}: finished already")
                report_classes_again(run.cfg, run.folder)
            elif only_look:
                return Outcome(outcome.folders, "it is not finished")
            elif metrics := run.execute():
                log.log(NOTICE, f"{run.folder}: accuracy {metrics['accuracy']:.2f}")
    except Exception as error:  # such as a GPU out of memory: the other jobs still run
        outcome.failure = traceback.format_exc().strip() if needs_traceback(error) else str(error)
        if needs_traceback(error):
            log.log(NOTICE, outcome.failure)
    return outcome


def encode_for(jobs: Sequence[Job]) -> Outcome:
    """Fills the cache for one dataset's jobs, so that parallel runs do not each encode it."""
    done = set()
    zero_shot = (dataclasses.replace(job.on(target), trainer="CLIP") for job in jobs for target in job.targets)
    for job in (*jobs, *zero_shot):
        try:
            experiment = job._run(job.config()).experiment
            tested = (job.dataset, experiment.cfg.TEST.SPLIT, experiment.may_tune_images)
            if (work := (experiment.clip, tested, tuple(experiment.shots))) not in done:
                experiment.encode_shots()
                done.add(work)
        except (DecoopError, OSError) as error:
            return Outcome(failure=str(error))
    return Outcome()


def by_dataset(jobs: Sequence[Job]) -> list[list[Job]]:
    return [list(own) for _, own in itertools.groupby(jobs, lambda job: job.dataset)]
