"""Sweeps against stand-ins for sbatch and squeue. The queued tasks run in the test's process, between two polls."""

import os
import pickle
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from submitit.core.job_environment import SignalHandler

from decoop.backbone import clip, pretrained
from decoop.runs.sweep import jobs as sweep_module
from decoop.runs.sweep import slurm

SCRIPTS = {
    "sbatch": """
        grep -q -e --no-such-flag "$1" && { echo "unrecognized option" >&2; exit 1; }
        id=$(($(ls scripts | wc -l) + 101))
        cp "$1" scripts/$id; touch queue/$id; echo "Submitted batch job $id"
    """,
    "squeue": """
        [ -e broken ] && { echo "Unable to contact slurm controller" >&2; exit 1; }
        case "$*" in *--all*) [ -n "$SQUEUE_PARTITION" ] || ls queue;; esac  # the partition is hidden
    """,
    "srun": "",
}


class Cluster:
    def __init__(self, folder):
        self.folder, self.polls, self.on_poll = folder, 0, self.run_latest

    def poll(self, seconds):
        self.polls += 1
        self.on_poll()

    def options(self, job):
        return dict(re.findall(r"#SBATCH --([\w-]+)=?(.*)", (self.folder / "scripts" / job).read_text()))

    def tasks(self, job):
        return sorted(self.folder.glob(f"output/slurm/{job}_*submitted.pkl"))

    def queue(self):
        return sorted(path.name for path in (self.folder / "queue").iterdir())

    def run_latest(self):
        """The last job that Slurm would be free to start, which shows up any missing dependency."""
        queue = self.queue()
        free = [job for job in queue if self.options(job).get("dependency", "").partition(":")[2] not in queue]
        for job in free[-1:]:
            self.run(job)
            (self.folder / "queue" / job).unlink()

    def run(self, job):
        for task in self.tasks(job):
            result = ("success", pickle.loads(task.read_bytes()).result())
            task.with_name(task.name.replace("submitted", "0_result")).write_bytes(pickle.dumps(result))

    def empty_the_queue(self):
        for job in self.queue():
            (self.folder / "queue" / job).unlink()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for folder in ("bin", "scripts", "queue"):
        (tmp_path / folder).mkdir()
    for name, script in SCRIPTS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    cluster = Cluster(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("SBATCH_TIMELIMIT", raising=False)
    monkeypatch.setattr(slurm, "time", SimpleNamespace(sleep=cluster.poll))
    # A node's process changes these for itself.
    monkeypatch.setattr(slurm, "signal", SimpleNamespace(signal=lambda *_: None, SIGTERM=None, SIG_DFL=None))
    monkeypatch.setattr(slurm.log, "handlers", [])
    return cluster


@pytest.fixture
def sweep(decoop, root, tiny, cluster):
    def run(*options, trainers=("CLIP",), keys=(), **expected):
        flags = ["--datasets", "eurosat", "--shots", 2, "--seeds", 1, 2, "--root", root, "--backbone", tiny, *keys]
        return decoop("sweep", "--trainers", *trainers, *flags, "--slurm", *options, **expected)

    return run


def test_wrappers_wait_for_their_model_whatever_the_users_own_dependency(sweep, cluster):
    keys = ["--set", "OPTIM.MAX_EPOCH", 1, "TRAINER.OPT.TUNED", "DePt"]
    assert "| DePt " in sweep("dependency=afterok:7", trainers=["OPT", "DePt", "CoOp"], keys=keys).out
    waits = [cluster.options(str(job))["dependency"] for job in range(101, 105)]
    assert waits == ["afterok:7", "afterany:101", "afterany:102", "afterany:103"]
    sweep(trainers=["OPT", "DePt", "CoOp"], keys=keys)
    assert len(list(Path("scripts").iterdir())) == 4  # nothing is submitted again


def test_a_first_sweep_fetches_weights_and_tokenizer_before_it_submits(sweep, cluster, monkeypatch):
    def with_network(name):
        fetch = getattr(pretrained, name)
        monkeypatch.setattr(pretrained, name, lambda source: fetched.append((name, cluster.queue())) or fetch(source))

    fetched = []
    with_network("find_weights")
    with_network("load_tokenizer")
    clip._load.cache_clear()
    sweep()
    assert fetched[:2] == [("find_weights", []), ("load_tokenizer", [])]


def test_flags_and_options_reach_sbatch(sweep, cluster):
    sweep("exclusive", "no-requeue", "job-name=mine", "gres=gpu:1", "export=ALL,A=1")
    expected = {"exclusive": "", "no-requeue": "", "job-name": "mine", "gres": "gpu:1", "export": "ALL,A=1"}
    assert cluster.options("102").items() >= expected.items()


def test_a_refusal_is_passed_on(sweep):
    sweep("no-such-flag", fails="Slurm refused the jobs: unrecognized option")


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [("90", 90), ("10:30", 11), ("2:00:00", 120), ("1-2", 1560), ("0-2:30", 150), ("1-00:01:01", 1442)],
)
def test_time_limits(limit, minutes):
    assert slurm.minutes(limit) == minutes


def test_a_job_at_its_time_limit_is_not_requeued(sweep, cluster, monkeypatch, capsys):
    def warn_of_the_limit(job):
        """As Slurm does 90 seconds before it."""
        node = SimpleNamespace(global_rank=0, _requeue=pytest.fail)
        handler = SignalHandler(node, None, pickle.loads(cluster.tasks("102")[0].read_bytes()))
        handler._start_time -= 2 * 3600 - 90
        handler.checkpoint_and_try_requeue(12)

    def run():
        monkeypatch.setattr(sweep_module.Job, "runs", warn_of_the_limit)
        cluster.run("102")
        capsys.readouterr()  # what a node prints goes to its own log

    cluster.on_poll = run
    sweep("time=2:00:00", status=1, fails="reached Slurm's time limit")
    assert cluster.options("102")["time"] == "2:00:00"


def test_jobs_that_squeue_hides_by_default_are_waited_for(sweep, cluster, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    cluster.on_poll = lambda: cluster.polls > 2 * slurm.RESULT_POLLS and cluster.run_latest()
    assert "| CLIP " in sweep().out


def test_a_failing_squeue_is_reported_and_results_still_count(sweep, cluster):
    Path("broken").touch()
    done = sweep(status=0, fails="Unable to contact slurm controller")
    assert "| CLIP " in done.out


def test_a_squeue_that_keeps_failing_ends_the_wait(sweep, cluster):
    cluster.on_poll = Path("broken").touch
    sweep(fails="squeue keeps failing: Unable to contact")
    assert cluster.polls == slurm.FAILED_POLLS


def test_a_result_file_that_shows_late_is_waited_for(sweep, cluster):
    cluster.on_poll = lambda: cluster.run("102") if cluster.polls == 6 else cluster.empty_the_queue()
    assert "| CLIP " in sweep().out


def test_a_job_that_leaves_no_result_has_failed(sweep, cluster):
    cluster.on_poll = cluster.empty_the_queue
    sweep(status=1, fails="Slurm job 102_1 was cancelled, timed out or crashed")


def test_without_submitit_the_extra_is_named(sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    sweep(fails='pip install -e ".[slurm]"')
