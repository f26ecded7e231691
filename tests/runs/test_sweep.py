import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from decoop.backbone import clip
from decoop.methods import coop
from decoop.runs.sweep import executors
from decoop.runs.sweep.jobs import Job
from support import PROJECT, result_in


@pytest.fixture
def sweep(decoop, root, tiny):
    def run(*words, **expected):
        flags = ["--datasets", "eurosat", "--shots", 4, "--seeds", 1, 2, "--root", root, "--backbone", tiny]
        return decoop("sweep", *flags, "--set", "OPTIM.MAX_EPOCH", 2, *words, **expected)

    return run


def test_a_grid_loads_the_backbone_once_and_dept_reuses_coop(sweep, tmp_path, monkeypatch):
    fits, fit = [], coop.CoOp.fit
    monkeypatch.setattr(coop.CoOp, "fit", lambda *args, **options: fits.append(1) or fit(*args, **options))
    clip._load.cache_clear()
    done = sweep("--trainers", "DePt", "OPT", "CLIP", "CoOp", "--base-ratios", 0.25)
    assert (len(fits), clip._load.cache_info().misses) == (2, 1)
    assert len(list(tmp_path.glob("output/eurosat/*/*/seed*/result.json"))) == 16
    assert result_in(tmp_path / "output/eurosat/DePt/tiny_4shots_ratio0.25/seed2")["test_images"] == 16
    assert "base ratio 0.25" in done.out
    again = sweep("--trainers", "DePt", "OPT", "CLIP", "CoOp", "--base-ratios", 0.25)
    assert (again.out, again.err.count("finished already")) == (done.out, 16)


def test_failures_are_listed_and_stop_nothing_else(sweep):
    done = sweep("--trainers", "CoOp", "--datasets", "dtd", "eurosat", status=1, fails="dtd is not complete")
    assert "Failed: CoOp on dtd, 4 shots, seed 1; CoOp on dtd, 4 shots, seed 2" in done.err
    assert "| CoOp     | eurosat   | 2 " in done.out
    changed = sweep("--trainers", "CoOp", "--set", "OPTIM.LR", 0.1, status=1, fails="OPTIM.LR was 0.002 and is now 0.1")
    assert changed.out == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--trainers", "CLIP"], "None of CLIP uses OPTIM.MAX_EPOCH"),
        (["--trainers", "CoOp", "--set", "SEED", 3], "Use --seeds"),
        (["--trainers", "CoOp", "--set", "TRAINER.COOP.NCTX", 3], "Did you mean TRAINER.COOP.N_CTX"),
        (["--trainers", "CoOp", "--cfg", "vit_z"], "neither a YAML file"),
        (["--trainers", "CoOp", "--base-ratios", 7], "from 0 to 1"),
        (["--trainers", "CoOp", "--slurm", "=gpu"], "OPTION=VALUE or FLAG"),
        (["--trainers", "CoOp", "--slurm", "time=2h"], "MINUTES"),
        (["--trainers", "CoOp", "--slurm", "array=0-3"], "sets sbatch's array itself"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(sweep, tmp_path, words, message):
    sweep(*words, fails=message)
    assert not (tmp_path / "output").exists()


def test_wrappers_wait_for_their_model_in_worker_processes(sweep, decoop, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES") or "0")
    grid = ["--trainers", "OPT", "DePt", "CoOp", "--seeds", 1, "--set", "TRAINER.OPT.TUNED", "DePt"]
    sweep(*grid, "--gpus", 0, 0, "--output", "workers")
    sweep(*grid, "--output", "here")
    here, workers = (json.loads(decoop("report", run, "--format", "json").out) for run in ("here", "workers"))
    assert [entry["mean"] for entry in workers] == pytest.approx([entry["mean"] for entry in here])


def test_stages_put_each_wrapper_after_what_it_can_wrap():
    around = {"TRAINER.OPT.TUNED": "DePt"}
    jobs = [Job(trainer, "dtd", 1, 1, Path(), typed=around) for trainer in ("OPT", "CoOp", "DePt", "CLIP", "DePt")]
    assert executors.stages(jobs) == [[1, 3], [2, 4], [0]]


def test_gpus_count_within_those_that_are_visible(sweep, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-8f1c")
    assert executors.visible_gpus([1, 0, 0]) == ["GPU-8f1c", "5", "5"]
    for gpu in (2, -1):
        sweep("--trainers", "CoOp", "--gpus", 0, gpu, fails=f"no GPU {gpu}: CUDA_VISIBLE_DEVICES=5,GPU-8f1c allows 2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    sweep("--trainers", "CoOp", "--gpus", 0, fails="allows 0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    sweep("--trainers", "CoOp", "--gpus", 2, fails="torch sees 2")


@pytest.mark.parametrize(("slurm_cores", "threads"), [("", 4), ("4", 2), ("1", 1)])
def test_workers_share_the_allotted_cores(monkeypatch, slurm_cores, threads):
    started = []
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", slurm_cores)
    monkeypatch.setattr(
        executors, "ProcessPoolExecutor", lambda *arguments: started.append(arguments[-1]) or ThreadPoolExecutor()
    )
    executors.run_on_gpus([], ["5", "7"])
    assert started == [("5", threads), ("7", threads)]


@pytest.mark.skipif(not os.environ.get("DECOOP_TEST_SLURM"), reason="set DECOOP_TEST_SLURM where sbatch works")
def test_slurm_gives_the_local_results(sweep):
    grid = ["--trainers", "CoOp", "OPT", "DePt"]
    assert sweep(*grid, "--slurm", "--output", "cluster").out == sweep(*grid).out


def test_main_sh_loops_over_shots_and_seeds_and_ends_in_the_table(root, tiny, tmp_path):
    environment = os.environ | {"PYTHON": sys.executable, "DATA": str(root), "OUTPUT": "my runs", "SEEDS": "0 3"}
    keys = ["MODEL.BACKBONE.NAME", tiny, "OPTIM.MAX_EPOCH", "1", "TRAINER.DECOOP.DETECTOR_EPOCHS", "1"]
    command = ["bash", PROJECT / "scripts/decoop/main.sh", "eurosat", "1", "2", *keys]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.count("| DeCoOp   | eurosat   | 2 ") == 3  # the last is the table of all shots
    runs = {str(path.parent.relative_to(tmp_path / "my runs/eurosat")) for path in tmp_path.rglob("result.json")}
    assert runs == {f"DeCoOp/tiny_{shots}shots/seed{seed}" for shots in (1, 2) for seed in (0, 3)}
