"""Packages that only some users need. pyproject.toml groups them into extras."""

from importlib import metadata
from importlib.util import find_spec

from packaging.requirements import Requirement

from decoop.errors import DecoopError


def is_installed(module: str) -> bool:
    """Python would take any folder of that name, such as one of TensorBoard's logs, for an empty package."""
    spec = find_spec(module)
    return bool(spec and spec.origin)


def require(module: str, extra: str, purpose: str) -> None:
    """Call it before `import module`, and before any long work. `purpose` begins the sentence, as "Plotting" does."""
    declared = [wanted for wanted in map(Requirement, metadata.requires("decoop") or []) if wanted.name == module]
    if not is_installed(module):
        needed = module
    elif declared and not declared[0].specifier.contains(metadata.version(module), prereleases=True):
        needed = f"{module}{declared[0].specifier}"
    else:
        return
    raise DecoopError(
        f"{purpose} needs {needed}, which is in the extra '{extra}'. In decoop's folder, run: "
        f'pip install -e ".[{extra}]"'
    )
