#!/usr/bin/env bash
# The test suite. Arguments go to pytest.
NEEDS="pytest hypothesis build ruff mypy"
source "$(dirname "$0")/environment.sh"
cd "$PROJECT"
"$PYTHON" -P -m pytest "$@"
