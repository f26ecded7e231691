"""Packages that only some users need. pyproject.toml groups them into extras."""

from importlib.util import find_spec

from decoop.errors import DecoopError


def require(module: str, extra: str, purpose: str) -> None:
    """Call it before `import module`, and before any long work. `purpose` begins the sentence, as "Plotting" does."""
    if find_spec(module) is None:
        raise DecoopError(
            f"{purpose} needs {module}, which is in the extra '{extra}'. In decoop's folder, run: "
            f'pip install -e ".[{extra}]"'
        )
