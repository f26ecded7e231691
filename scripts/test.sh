#!/usr/bin/env bash
# The test suite. Arguments go to pytest.
EXTRAS="download onnx slurm test"
source "$(dirname "$0")/environment.sh"
cd "$PROJECT"
"$PYTHON" -P -m pytest "$@"
