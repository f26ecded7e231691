# Sourced by the other scripts. Sets PROJECT, and PYTHON to an interpreter that has decoop:
# the active environment's if it has it, or else that of .venv, which is made when it is missing.
set -euo pipefail
PROJECT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

has_decoop() {
    "$1" -I -c "import importlib.metadata as m; [m.version(name) for name in 'decoop ${NEEDS:-}'.split()]" 2>/dev/null
}

if [ -z "${PYTHON:-}" ]; then
    if [ ! -d "$PROJECT/.venv" ] && has_decoop python3; then
        PYTHON=python3
    else
        PYTHON=$PROJECT/.venv/bin/python
        if ! has_decoop "$PYTHON"; then
            echo "Installing decoop into $PROJECT/.venv. With torch, that takes a few minutes." >&2
            python3 -m venv "$PROJECT/.venv"
            "$PYTHON" -m pip install --quiet --disable-pip-version-check -e "$PROJECT${NEEDS:+[dev]}" >&2
        fi
    fi
fi

decoop() {
    "$PYTHON" -P -m decoop "$@"
}
