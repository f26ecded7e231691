"""Where a sweep's jobs run: in this process, on this machine's GPUs, or on Slurm.

Each executor takes jobs and gives their outcomes, in order.
"""

import logging
import multiprocessing
import os
import queue
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from decoop.console import NOTICE, Console, log
from decoop.errors import DecoopError
from decoop.runs.sweep import Job, Outcome, by_dataset, encode_for, run_job

SECONDS_PER_POLL = 10


def run_here(jobs: Sequence[Job]) -> list[Outcome]:
    outcomes = []
    for number, job in enumerate(jobs, start=1):
        log.log(NOTICE, f"[{number}/{len(jobs)}] {job}")
        outcomes.append(run_job(job))
    return outcomes


def run_on_gpus(jobs: Sequence[Job], gpus: Sequence[str]) -> list[Outcome]:
    """One process for each entry of `gpus`, which keeps its backbone loaded."""
    threads = max(1, (os.cpu_count() or 1) // len(gpus))

    def worker(gpu: str) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker, (gpu, threads))

    idle: queue.SimpleQueue[tuple[str, ProcessPoolExecutor]] = queue.SimpleQueue()
    for gpu in gpus:
        idle.put((gpu, worker(gpu)))

    def on_a_free_gpu(work: Callable[[Any], Outcome], argument: Any) -> Outcome:
        gpu, process = idle.get()
        try:
            return process.submit(work, argument).result()
        except BrokenProcessPool:
            process = worker(gpu)
            return Outcome(failure=f"its process on GPU {gpu} died, perhaps for lack of memory")
        finally:
            idle.put((gpu, process))

    with ThreadPoolExecutor(len(gpus)) as pool:
        list(pool.map(lambda own: on_a_free_gpu(encode_for, own), by_dataset(jobs)))
        outcomes = list(pool.map(lambda job: on_a_free_gpu(run_job, job), jobs))
    for _ in gpus:
        idle.get()[1].shutdown()
    return outcomes


def _start_worker(gpu: str, threads: int) -> None:
    # Numbers count among the GPUs that this process may see, as in torch.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = visible[int(gpu)] if visible[0] and int(gpu) < len(visible) else gpu
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    log.addHandler(Console("stderr", NOTICE))


def run_on_slurm(jobs: Sequence[Job], logs: Path, options: Mapping[str, str]) -> list[Outcome]:
    """For each dataset, one job that encodes it and an array that waits for that. `options` are sbatch's."""
    import submitit

    if not shutil.which("sbatch"):
        raise DecoopError("--slurm needs sbatch, which is not on the PATH. Run the sweep on a login node.")
    # This also fetches the weights, which compute nodes often cannot.
    outcomes = [run_job(job, only_look=True) for job in jobs]
    pending = [job for job, outcome in zip(jobs, outcomes, strict=True) if outcome.failure]
    submitted: list[Any] = []
    for own in by_dataset(pending):
        executor = submitit.SlurmExecutor(logs)
        try:
            executor.update_parameters(job_name="decoop", time=24 * 60, additional_parameters=dict(options))
            encoding = executor.submit(_on_a_node, encode_for, own)
            executor.update_parameters(dependency=f"afterany:{encoding.job_id}")
            submitted += executor.map_array(_on_a_node, [run_job] * len(own), own)
        except submitit.core.utils.FailedJobError as error:
            raise DecoopError(f"Slurm refused the jobs: {error}") from error
        log.log(NOTICE, f"{own[0].dataset}: Slurm job {encoding.job_id} encodes, then {len(own)} run. Logs: {logs}")
    # submitit would ask sacct, which not every cluster has.
    waited_for = {job.job_id.partition("_")[0] for job in submitted}
    while waited_for and _any_queued(waited_for):
        time.sleep(SECONDS_PER_POLL)
    results = iter(submitted)
    return [_outcome_of(next(results), outcome) if outcome.failure else outcome for outcome in outcomes]


def _on_a_node(work: Callable[[Any], Outcome], argument: Any) -> Outcome:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores scancel; a run here may stop at any time
    log.addHandler(Console("stdout", logging.INFO))
    return work(argument)


def _any_queued(job_ids: set[str]) -> bool:
    listed = subprocess.run(["squeue", "--me", "--noheader", "--format=%F"], capture_output=True, text=True)
    return listed.returncode != 0 or not job_ids.isdisjoint(listed.stdout.split())  # a busy controller is asked again


def _outcome_of(job: Any, before: Outcome) -> Outcome:
    if job.paths.result_pickle.exists() and not job.exception():
        return job.result()
    return Outcome(
        before.folders, f"Slurm job {job.job_id} was cancelled, timed out or crashed. See {job.paths.stderr}"
    )
