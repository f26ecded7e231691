"""Shorter starts and exits. These act on the whole process, so the command line uses them and the API does not."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# open_clip imports these, which we seldom or never call. They import transformers, timm and torch's compiler, which
# takes several times as long as torch itself. None may be a package, or give others more than classes and functions.
DEFERRED_MODULES = (
    "open_clip.hf_model",
    "open_clip.loss",
    "open_clip.naflex_genlap_model",
    "open_clip.naflex_genlip_model",
    "open_clip.timm_model",
    "torchvision.ops.roi_align",
)


def shorten_start_and_exit() -> None:
    # Loading and packing weights is mostly page faults. With this, torch asks Linux for huge pages.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Python's garbage collector would spend a second on torch's modules as they load, and another at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if _DeferringFinder not in sys.meta_path:
        sys.meta_path.insert(0, _DeferringFinder)


class _DeferringFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in DEFERRED_MODULES else None
        if spec and spec.loader:
            spec.loader = _DeferringLoader(spec.loader)
        return spec


class _DeferringLoader(Loader):
    """Runs a module when one of its names is used. importlib's LazyLoader would already do so at `from ... import`."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    def exec_module(self, module: ModuleType) -> None:
        def load(name: str) -> Any:
            if vars(module).pop("__getattr__", None):
                self.loader.exec_module(module)
            return getattr(module, name)

        def stand_in(name: str) -> Any:
            if name == "__path__":  # `from ... import` asks every module whether it is a package
                raise AttributeError(name)
            return load(name) if name.startswith("__") else _StandIn(lambda: load(name))

        vars(module)["__getattr__"] = stand_in


class _StandIn:
    """For a function or class that is not loaded yet."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._load()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._load())

    def __mro_entries__(self, bases: tuple[type, ...]) -> tuple[type]:
        return (self._load(),)
