# Sourced by the other scripts. Sets PROJECT, and PYTHON to an interpreter that has decoop: the active environment's
# if it has it, or else that of .venv, which is made or completed as needed. No other environment is ever changed.
# A script that needs further extras lists them in EXTRAS.
set -euo pipefail
PROJECT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Whether the interpreter $1 has decoop, its dependencies, and the extras that follow.
has_packages() {
    "$1" -I -c '
import re, sys, tomllib
from importlib.metadata import version
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
extras = [name for extra in sys.argv[2:] for name in project["optional-dependencies"][extra]]
for requirement in ["decoop", *project["dependencies"], *extras]:
    version(re.match(r"[\w-]+", requirement)[0])' "$PROJECT/pyproject.toml" "${@:2}" 2>/dev/null
}

if [ -z "${PYTHON:-}" ]; then
    if [ ! -d "$PROJECT/.venv" ] && has_packages python3 ${EXTRAS:-}; then
        PYTHON=python3
    else
        PYTHON=$PROJECT/.venv/bin/python
        extras=$(echo download slurm ${EXTRAS:-})
        if ! has_packages "$PYTHON" $extras; then
            echo "Installing decoop into $PROJECT/.venv. With torch, that takes a few minutes." >&2
            [ -x "$PROJECT/.venv/bin/pip" ] || python3 -m venv "$PROJECT/.venv"
            "$PYTHON" -m pip install --quiet --disable-pip-version-check -e "$PROJECT[${extras// /,}]" >&2
        fi
    fi
fi

decoop() {
    "$PYTHON" -P -m decoop "$@"
}
