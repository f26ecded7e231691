"""Running a sweep's jobs on this machine: in this process, or in one process on each GPU.

Each executor takes jobs and gives their outcomes, in order. `slurm.py` has the one for a cluster.
"""

import itertools
import multiprocessing
import os
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from decoop.errors import DecoopError
from decoop.runs.sweep.jobs import Job, Outcome, by_dataset, encode_for, run_job
from decoop.util.console import NOTICE, Console, log


def stages(jobs: Sequence[Job]) -> list[list[int]]:
    """The jobs' places, in groups. A group may run side by side, once the groups before it have ended."""
    numbers = [len(job.config().trainers) for job in jobs]  # one that goes around another loads its finished run
    return [[place for place, own in enumerate(numbers) if own == stage] for stage in sorted(set(numbers))]


def run_here(jobs: Sequence[Job]) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}
    for number, place in enumerate(itertools.chain(*stages(jobs)), start=1):
        log.log(NOTICE, f"[{number}/{len(jobs)}] {jobs[place]}")
        outcomes[place] = run_job(jobs[place])
    return [outcomes[place] for place in range(len(jobs))]


def run_on_gpus(jobs: Sequence[Job], gpus: Sequence[str]) -> list[Outcome]:
    """One process for each entry of `gpus`, which `visible_gpus` gives. Each keeps its backbone loaded."""
    threads = max(1, allotted_cores() // len(gpus))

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
        except Exception as error:  # the other jobs still run
            return Outcome(failure=repr(error))
        finally:
            idle.put((gpu, process))

    outcomes: dict[int, Outcome] = {}
    try:
        with ThreadPoolExecutor(len(gpus)) as pool:
            list(pool.map(lambda own: on_a_free_gpu(encode_for, own), by_dataset(jobs)))
            for stage in stages(jobs):
                outcomes |= zip(stage, pool.map(lambda place: on_a_free_gpu(run_job, jobs[place]), stage), strict=True)
    finally:
        while not idle.empty():
            idle.get()[1].shutdown()
    return [outcomes[place] for place in range(len(jobs))]


def visible_gpus(gpus: Sequence[int]) -> list[str]:
    """What CUDA_VISIBLE_DEVICES calls each. Numbers count among the GPUs that this process may see, as in torch."""
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in allowed.split(",") if name.strip() not in ("", "-1", "NoDevFiles")]
        source = f"CUDA_VISIBLE_DEVICES={allowed} allows"
    else:
        import torch

        names, source = list(map(str, range(torch.cuda.device_count()))), "torch sees"
        if not names:
            log.warning("torch sees no GPU, so the processes of --gpus run on the CPU.")
            return list(map(str, gpus))
    if outside := [gpu for gpu in gpus if not 0 <= gpu < len(names)]:
        raise DecoopError(f"There is no GPU {outside[0]}: {source} {len(names)}, and --gpus numbers them from 0.")
    return [names[gpu] for gpu in gpus]


def allotted_cores() -> int:
    """On a shared machine these are fewer than it has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE") or cores))


def _start_worker(gpu: str, threads: int) -> None:
    import torch

    os.environ["CUDA_VISIBLE_DEVICES"] = gpu  # read when CUDA is first used
    torch.set_num_threads(min(threads, torch.get_num_threads()))
    log.addHandler(Console("stderr", NOTICE))
