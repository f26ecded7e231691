"""Building an open_clip model around the weights in a file, and fingerprinting them."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import open_clip
import xxhash
from torch import nn
from torch.overrides import TorchFunctionMode

from decoop.backbone.loading import names
from decoop.backbone.loading.weights import read_weights
from decoop.util.files import cache_root, digest, write_to_cache


def load_model(source: names.Source, file: Path) -> Any:
    """On the CPU, in float32."""
    preprocessing = names.preprocessing(open_clip.get_pretrained_cfg(source.model, source.tag)) if source.tag else {}
    with _SkipInitialisation(), _without_warnings():  # open_clip warns that the model has no weights yet
        model = open_clip.create_model(
            source.model, load_weights=False, pretrained_text=False, force_preprocess_cfg=preprocessing
        )
    wanted = model.state_dict()
    state = {} if file.suffix == ".npz" else read_weights(file)
    # open_clip would interpolate position embeddings of another size, and so run a model that nobody trained.
    if misfits := [key for key in state if key in wanted and state[key].numel() != wanted[key].numel()]:
        shapes = (tuple(weights[misfits[0]].shape) for weights in (state, wanted))
        raise ValueError("they are another model's. {} has the shape {}, not {}.".format(misfits[0], *shapes))
    if state.keys() == wanted.keys():
        model.load_state_dict({key: state[key].to(like).view_as(like) for key, like in wanted.items()}, assign=True)
    else:  # open_clip converts several other layouts
        open_clip.load_checkpoint(model, str(file))
    return model


def fingerprint(model: nn.Module) -> str:
    """Of the weights and the activation, whatever name or file they came from."""
    hasher = xxhash.xxh3_64()
    for _, weight in sorted(model.state_dict().items()):
        hasher.update(weight.cpu().contiguous().numpy().data)
    return digest([hasher.hexdigest(), _has_quick_gelu(model)])


def remembered_fingerprint(model: nn.Module, file: Path) -> str:
    """The fingerprint of a model just loaded from `file`, computed once for as long as the file stays unchanged."""
    stat = file.stat()
    version = [str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    memo = cache_root() / "fingerprints" / digest([version, _has_quick_gelu(model), list(model.state_dict())])
    with contextlib.suppress(OSError, ValueError):
        value, checksum = memo.read_text().split()
        if checksum == digest(value):
            return value
    value = fingerprint(model)
    with contextlib.suppress(OSError):
        write_to_cache(memo, f"{value} {digest(value)}".encode())
    return value


def _has_quick_gelu(model: nn.Module) -> bool:
    return any(type(module).__name__ == "QuickGELU" for module in model.modules())


class _SkipInitialisation(TorchFunctionMode):
    """Drawing random weights takes longer than loading the real ones over them."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target, name = args[0] if args else kwargs.get("tensor"), getattr(func, "__name__", "")
        works_in_place = name.endswith("_") and not name.endswith(("__", "requires_grad_"))
        return target if works_in_place and isinstance(target, nn.Parameter) else func(*args, **kwargs)


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
