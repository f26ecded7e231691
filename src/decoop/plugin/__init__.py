"""Our trainers, datasets and evaluator inside a Dassl checkout. Only this package imports Dassl."""

from importlib import import_module
from typing import Any

from decoop.errors import DecoopError


def register(cfg: Any = None) -> None:
    """Call it before the host builds its config, or pass that config before options are merged into it."""
    try:
        import_module("dassl.engine")
    except ImportError as error:
        if error.name in ("dassl", "dassl.engine"):
            raise DecoopError(
                "Dassl is not installed here, and it is not on PyPI. Install it into this environment as "
                "https://github.com/KaiyangZhou/Dassl.pytorch says, or use `decoop train`, which needs no Dassl."
            ) from error
        raise DecoopError(f"Dassl is installed, but cannot be imported: {error}. Install what it lacks.") from error
    from decoop.plugin import compatibility, registries

    compatibility.mend_dassl()
    registries.register_all(cfg)
