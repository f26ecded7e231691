"""Running a sweep's jobs on a Slurm cluster, through submitit."""

import logging
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from decoop.errors import DecoopError
from decoop.runs.sweep.executors import stages
from decoop.runs.sweep.jobs import Job, Outcome, by_dataset, encode_for, run_job
from decoop.util.console import NOTICE, Console, log
from decoop.util.extras import require

Options = dict[str, str | bool]  # sbatch's, with True for a flag that takes no value

DEFAULT_TIME = "1-0"  # a day
UNLIMITED_MINUTES = 365 * 24 * 60
OWN_OPTIONS = ("array", "chdir", "error", "output", "parsable", "signal")
SECONDS_PER_POLL = 10
FAILED_POLLS = 60  # in a row, before the sweep stops waiting
RESULT_POLLS = 9  # a network file system can take a minute to show a file that another machine wrote


def parse_options(words: Sequence[str]) -> Options:
    """From "partition=gpu" and "exclusive". It checks all that can be checked before any download or job."""
    options: Options = {}
    for word in words:
        if not (match := re.fullmatch(r"([a-z][\w-]+)(?:=(.+))?", word)):
            raise DecoopError(f"--slurm takes sbatch's long options as OPTION=VALUE or FLAG, not {word!r}.")
        if match[1] in OWN_OPTIONS:
            raise DecoopError(f"A sweep sets sbatch's {match[1]} itself. Leave that out.")
        options[match[1].replace("-", "_")] = match[2] or True
    minutes(str(options.get("time", DEFAULT_TIME)))
    require("submitit", "slurm", "--slurm")
    if missing := [command for command in ("sbatch", "srun", "squeue") if not shutil.which(command)]:
        raise DecoopError(f"--slurm needs {missing[0]}, which is not on the PATH. Run the sweep on a login node.")
    return options


def minutes(limit: str) -> int:
    """A time limit in any of sbatch's forms."""
    if limit.upper() in ("0", "INFINITE", "UNLIMITED"):
        return UNLIMITED_MINUTES
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)):
        raise DecoopError(f"Give Slurm's time as MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS, not {limit!r}.")
    days, parts = match[1], list(map(int, match[2].split(":")))
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return 24 * 60 * int(days or 0) + math.ceil(sum(map(int.__mul__, parts, units)) / 60)


def run_on_slurm(jobs: Sequence[Job], logs: Path, options: Options) -> list[Outcome]:
    outcomes = [run_job(job, only_look=True) for job in jobs]
    pending = [job for job, outcome in zip(jobs, outcomes, strict=True) if outcome.failure]
    _fetch_backbones(pending)
    submitted = [task for own in by_dataset(pending) for task in _submit(own, logs, options)]
    _wait_for(submitted)
    tasks = iter(submitted)
    return [_outcome_of(next(tasks), outcome) if outcome.failure else outcome for outcome in outcomes]


def _fetch_backbones(jobs: Sequence[Job]) -> None:
    """Their weights and tokenizers, here on the login node, since compute nodes often have no network."""
    import torch  # --help can do without it

    from decoop.backbone.clip import load_backbone
    from decoop.runs.experiment import Experiment
    from decoop.runs.host import Host

    configs = {(job.dataset, (cfg := job.config()).given.get("MODEL.BACKBONE.NAME")): cfg for job in jobs}
    for cfg in configs.values():
        try:
            load_backbone(Experiment(cfg, Host().dataset).backbone_name, torch.device("cpu")).tokenizer  # noqa: B018
        except (DecoopError, OSError) as error:  # the nodes may have what this machine lacks
            log.warning(f"The backbone was not fetched ahead of the jobs: {error}")


def _submit(jobs: list[Job], logs: Path, options: Options) -> list[Any]:
    """One Slurm job encodes the dataset. Then each stage is an array that waits for the one before."""
    import submitit

    executor = submitit.SlurmExecutor(logs, python=f"{shlex.quote(sys.executable)} -P")
    options = {"job_name": "decoop", "time": DEFAULT_TIME} | options
    # submitit tells a timeout from a preemption by this number, and requeues after a preemption.
    limit = minutes(os.environ.get("SBATCH_TIMELIMIT") or str(options["time"]))  # sbatch prefers the variable
    tasks: dict[int, Any] = {}
    try:
        executor.update_parameters(time=limit, additional_parameters=options)
        arrays = [executor.submit(_on_a_node, encode_for, jobs).job_id]
        for stage in stages(jobs):
            executor.update_parameters(additional_parameters=options | {"dependency": f"afterany:{arrays[-1]}"})
            array = executor.map_array(_on_a_node, [run_job] * len(stage), [jobs[place] for place in stage])
            tasks |= zip(stage, array, strict=True)
            arrays.append(_array_of(array[0]))
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        raise DecoopError(f"Slurm refused the jobs: {error}") from error
    log.log(NOTICE, f"{jobs[0].dataset}: {len(jobs)} run(s) in Slurm jobs {', '.join(arrays)}. Logs: {logs}")
    return [tasks[place] for place in range(len(jobs))]


def _on_a_node(work: Callable[[Any], Outcome], argument: Any) -> Outcome:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores scancel; a run here may stop at any time
    log.addHandler(Console("stdout", logging.INFO))
    outcome = work(argument)
    if "UncompletedJobError" in (outcome.failure or ""):  # what submitit raises shortly before the limit
        outcome.failure = "It reached Slurm's time limit. The same command goes on from there; time= raises the limit."
    return outcome


def _wait_for(tasks: list[Any]) -> None:
    """Until each task has left its result or the queue. submitit would ask sacct, which not every cluster has."""
    failures = polls_since_the_end = 0
    while (waiting := _without_result(tasks)) and polls_since_the_end < RESULT_POLLS:
        time.sleep(SECONDS_PER_POLL)
        try:
            is_queued = not _queued().isdisjoint(map(_array_of, waiting))
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            failures, reason = failures + 1, str(error.stderr or error).strip()
            if failures == 1:
                log.warning(f"squeue failed, and will be asked again: {reason}")
            if failures == FAILED_POLLS:
                raise DecoopError(
                    f"squeue keeps failing: {reason}\nThe jobs go on. Once they have ended, run the same command."
                ) from error
        else:
            failures, polls_since_the_end = 0, 0 if is_queued else polls_since_the_end + 1


def _without_result(tasks: list[Any]) -> list[Any]:
    # Listing a folder makes a network file system look again, where asking for one file may not.
    present = {path for folder in {task.paths.folder for task in tasks} for path in folder.iterdir()}
    return [task for task in tasks if task.paths.result_pickle not in present]


def _queued() -> set[str]:
    """The user's jobs, in hidden partitions too, and whatever their SQUEUE_ variables would filter out."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    command = ["squeue", "--all", f"--user={os.getuid()}", "--noheader", "--format=%F"]
    listed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=120)
    return set(listed.stdout.split())


def _array_of(task: Any) -> str:
    return task.job_id.partition("_")[0]


def _outcome_of(task: Any, before: Outcome) -> Outcome:
    if task.paths.result_pickle.exists() and not task.exception():
        return task.result()
    return Outcome(
        before.folders, f"Slurm job {task.job_id} was cancelled, timed out or crashed. See {task.paths.stderr}"
    )
