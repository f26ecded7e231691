"""What a backbone's name means to open_clip."""

from pathlib import Path

import open_clip

from decoop.errors import DecoopError

# OpenAI's names, which CoOp's configs use. These weights were trained with QuickGELU: without the
# suffix, open_clip only warns and gives wrong features.
OPENAI_MODELS = {
    name: name.replace("/", "-") + "-quickgelu"
    for name in ("ViT-B/16", "ViT-B/32", "ViT-L/14", "RN50", "RN101", "RN50x4", "RN50x16", "RN50x64")
}
# Short names, with open_clip's model name and tag for each.
SHORT_NAMES = {name: (model, "openai") for name, model in OPENAI_MODELS.items()}
SHORT_NAMES["SigLIP2-B/16"] = ("ViT-B-16-SigLIP2", "webli")


def resolve(name: str) -> tuple[str, str | None]:
    """open_clip's model name, and its tag or weights file."""
    if name.startswith(("hf-hub:", "local-dir:")):
        return name, None
    model, _, weights = name.partition(":")
    if model in SHORT_NAMES:
        model, tag = SHORT_NAMES[model]
        return model, weights or tag
    if model in open_clip.list_models():
        if not weights:
            tags = ", ".join(open_clip.list_pretrained_tags_by_model(model)) or "none are published"
            raise DecoopError(f"Name the weights too, as {model}:TAG or {model}:FILE. Tags: {tags}.")
        needs_quick_gelu = open_clip.get_pretrained_cfg(model, weights).get("quick_gelu")
        if needs_quick_gelu and f"{model}-quickgelu" in open_clip.list_models():
            model += "-quickgelu"
        return model, weights
    if Path(name).is_dir():
        return f"local-dir:{name}", None
    raise DecoopError(
        f"Unknown backbone {name!r}. Use one of {', '.join(SHORT_NAMES)}; an open_clip model as MODEL:TAG, "
        "MODEL:FILE or hf-hub:OWNER/NAME; or a folder that holds open_clip_config.json and the weights."
    )


def portable(name: str) -> str:
    """The name with any local path made absolute, so that a saved model finds it from anywhere."""
    model, weights = resolve(name)
    if model.startswith("local-dir:"):
        return str(Path(model.removeprefix("local-dir:")).resolve())
    if weights and Path(weights).is_file():
        return f"{name.partition(':')[0]}:{Path(weights).resolve()}"
    return name


def may_be_same(first: str, second: str) -> bool:
    """Whether two names can mean the same weights. A weights file is taken at its user's word."""
    (model, weights), (other_model, other_weights) = (resolve(portable(name)) for name in (first, second))
    has_file = any(name and Path(name).is_file() for name in (weights, other_weights))
    return model == other_model and (weights == other_weights or has_file)
