import os
import shutil
import subprocess
import sys
import zipfile

from support import PROJECT

PLACES = {
    "src/decoop": "decoop",
    "trainers": "decoop/trainers",
    "datasets": "decoop/datasets",
    "configs": "decoop/configs",
}


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(root, tiny, tmp_path):
    for place in PLACES:
        shutil.copytree(PROJECT / place, tmp_path / "source" / place, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, tmp_path / "source")
    expected = {
        f"{package}/{path.relative_to(tmp_path / 'source' / place).as_posix()}"
        for place, package in PLACES.items()
        for path in (tmp_path / "source" / place).rglob("[!.]*.*")
    }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "source"], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("source/dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
        wheel.extractall("installed")
    program = "import sys, decoop.trainers as t; from decoop.cli.main import main; print(t.__file__); sys.exit(main())"
    words = ["train", "--trainer", "CLIP", "--dataset", "eurosat", "--root", root, "--backbone", tiny]
    environment = os.environ | {"PYTHONPATH": "installed"}
    out = subprocess.run(
        [sys.executable, "-c", program, *words], env=environment, check=True, capture_output=True, text=True
    ).stdout
    assert out.startswith(str(tmp_path / "installed"))
    assert "* accuracy" in out
