#!/usr/bin/env bash
# The test suite with the oldest version that pyproject.toml allows of each package. Arguments go to pytest.
# environment: FLOORS (.venv-floors), the environment to make or reuse. With torch, it takes about 6 GB.
set -euo pipefail
cd "$(dirname "$0")/.."
floors=${FLOORS:-.venv-floors}
[ -d "$floors" ] || python3 -m venv "$floors"

read -ra pins < <("$floors/bin/python" -c '
import re, tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["download"] + extras["slurm"]:
    print("==".join(re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()), end=" ")
print()')
"$floors/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --only-binary :all: \
    -e ".[download,slurm,test]" "${pins[@]}"
PYTHON=$(cd "$floors" && pwd)/bin/python exec bash scripts/test.sh "$@"
