#!/usr/bin/env bash
# ruff on all code, and mypy and import-linter on the source.
EXTRAS="test lint"
source "$(dirname "$0")/environment.sh"
cd "$PROJECT"
"$PYTHON" -m ruff check .
"$PYTHON" -m ruff format --check .

# Neither can follow pyproject.toml's package-dir, so they get the package as it is installed.
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
mkdir "$scratch/decoop"
ln -s "$PROJECT"/src/decoop/* "$PROJECT"/{configs,datasets,trainers} "$scratch/decoop"
cd "$scratch"
"$PYTHON" -m mypy --config-file "$PROJECT/pyproject.toml" --cache-dir "$PROJECT/.mypy_cache" decoop
"$PYTHON" -c "from importlinter.cli import lint_imports_command as lint; lint()" "$PROJECT/pyproject.toml" --no-cache
