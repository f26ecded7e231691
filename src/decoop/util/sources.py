"""The code behind a class, as digests. Comments and layout do not count."""

import ast
import functools
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType

from decoop.util.files import digest

_INSTALLED = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def is_users_file(path: str) -> bool:
    """Neither Python's, nor an installed package's, nor decoop's."""
    ours = (getattr(sys.modules.get(name), "__path__", ()) for name in ("decoop", "decoop.datasets", "decoop.trainers"))
    folders = [*_INSTALLED, *(folder for paths in ours for folder in paths)]
    return not path.startswith("<frozen") and not any(map(Path(path).is_relative_to, folders))


def source_digest(kind: type) -> str | None:
    """Of the module that defines it. None for a class from a notebook."""
    tree = _parsed(sys.modules.get(kind.__module__))
    return digest(ast.unparse(tree)) if tree else None


def imports_digest(kind: type) -> str | None:
    """Of the user's other modules that its module imports, directly or not. None if there are none."""
    package, found = kind.__module__.partition(".")[0], [kind.__module__]
    for name in found:
        for other in _imported_by(sys.modules.get(name)):
            is_in_own_package = other.partition(".")[0] == package != "decoop"  # which may be installed
            if other not in found and (file := _file_of(other)) and (is_in_own_package or is_users_file(file)):
                import_module(other)  # a function may import it only later
                found.append(other)
    trees = {name: tree for name in found[1:] if (tree := _parsed(sys.modules[name]))}
    return digest({name: ast.unparse(tree) for name, tree in trees.items()}) if trees else None


def _imported_by(module: ModuleType | None) -> Iterator[str]:
    for node in ast.walk(_parsed(module) or ast.Pass()):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), getattr(module, "__package__", None))
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _file_of(name: str) -> str | None:
    """Without importing anything: `find_spec` would import the packages above a module."""
    parent = name.rpartition(".")[0]
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    spec = find_spec(name) if not parent or hasattr(sys.modules.get(parent), "__path__") else None
    return spec.origin if spec and spec.has_location else None


@functools.cache  # a later edit of the file does not change what runs
def _parsed(module: ModuleType | None) -> ast.Module | None:
    file = Path(getattr(module, "__file__", None) or "")
    return ast.parse(file.read_bytes()) if file.suffix == ".py" and file.is_file() else None
