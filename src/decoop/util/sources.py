"""The code behind a class, as digests. Comments and layout do not count."""

import ast
import functools
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from decoop.util.files import digest


def is_users_file(path: str) -> bool:
    """Neither Python's, nor an installed package's, nor decoop's."""
    ours = (getattr(sys.modules.get(name), "__path__", ()) for name in ("decoop", "decoop.datasets", "decoop.trainers"))
    folders = [sysconfig.get_path("stdlib"), *(folder for paths in ours for folder in paths)]
    is_installed = path.startswith("<frozen") or not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return not is_installed and not any(map(Path(path).is_relative_to, folders))


def source_digest(kind: type) -> str | None:
    """Of the module that defines it. None for a class from a notebook."""
    file = _file_of(kind.__module__)
    return digest(ast.unparse(_parsed(file, kind))) if file else None


def imports_digest(kind: type) -> str | None:
    """Of the user's other modules that its module imports, directly or not. None if there are none."""
    package, waiting = kind.__module__.partition(".")[0], [kind.__module__]
    sources: dict[str, str] = {}
    for name in waiting if package != "decoop" else ():
        file = None if name in sources else _file_of(name)
        if file and (name.partition(".")[0] == package or is_users_file(file)):  # its own package may be installed
            sources[name] = ast.unparse(tree := _parsed(file, kind))
            waiting += _imported_by(tree, name if file.endswith("__init__.py") else name.rpartition(".")[0])
    sources.pop(kind.__module__, None)
    return digest(sources) if sources else None


def _imported_by(tree: ast.Module, package: str) -> Iterator[str]:
    """Also within functions, and whether or not it has happened yet."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _file_of(name: str) -> str | None:
    """The module's source file. Nothing is imported to find it."""
    file, path = getattr(sys.modules.get(name), "__file__", None), None
    for part in name.split(".") if name not in sys.modules else ():
        spec = PathFinder.find_spec(part, path)
        file, path = spec.origin if spec else None, list(spec.submodule_search_locations or []) if spec else []
    return file if file and file.endswith(".py") and Path(file).is_file() else None


@functools.cache
def _parsed(file: str, kind: type) -> ast.Module:
    """As the file was when that class was first asked about: a later edit does not change what runs."""
    return ast.parse(Path(file).read_bytes())
