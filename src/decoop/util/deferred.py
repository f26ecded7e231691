"""Putting off the imports that open_clip makes and we seldom need. A user's own code gets the real modules."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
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
# These import the compiler too. timm does without them if they are missing, and no image of a fixed size needs them.
COMPILED_ATTENTION = ("torch.nn.attention.flex_attention", "torch.nn.attention.varlen")


def start_deferring() -> None:
    if _DeferringFinder not in sys.meta_path:
        sys.meta_path.insert(0, _DeferringFinder)


def stop_deferring() -> None:
    """Loads what was put off, and puts the real classes and functions where their stand-ins are."""
    if _DeferringFinder in sys.meta_path:
        sys.meta_path.remove(_DeferringFinder)
    for name, module in list(sys.modules.items()):
        if name.startswith(("open_clip", "torchvision")):
            stand_ins = {key: value for key, value in vars(module).items() if type(value) is _StandIn}
            vars(module).update({key: value._load() for key, value in stand_ins.items()})
            if name in DEFERRED_MODULES:
                hasattr(module, "__all__")  # asking for such a name runs the module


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
                with _without_the_compiler() if _DeferringFinder in sys.meta_path else contextlib.nullcontext():
                    self.loader.exec_module(module)
            return getattr(module, name)

        def stand_in(name: str) -> Any:
            if name == "__path__":  # `from ... import` asks every module whether it is a package
                raise AttributeError(name)
            return load(name) if name.startswith("__") else _StandIn(lambda: load(name))

        vars(module)["__getattr__"] = stand_in


@contextlib.contextmanager
def _without_the_compiler() -> Iterator[None]:
    """timm marks functions for torch's compiler, which imports it. torch's own mark waits for their first call."""
    import torch

    mark, hidden = torch.compiler.disable, set(COMPILED_ATTENTION) - sys.modules.keys()
    torch.compiler.disable = lambda fn=None, recursive=True, **_: torch._disable_dynamo(fn, recursive)
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        torch.compiler.disable = mark
        for name in hidden:
            del sys.modules[name]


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
