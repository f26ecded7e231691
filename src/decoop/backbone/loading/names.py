"""What a backbone's name means: an architecture, how its weights were trained, and where they are.

A weights file does not say which activation or image normalisation it was trained with, and the wrong ones give
plausible but wrong features. open_clip records both under a tag, such as "openai", so every file is given a tag.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import open_clip
from open_clip.transform import PreprocessCfg, merge_preprocess_dict

from decoop.backbone.loading.torchscript import is_torchscript
from decoop.errors import DecoopError
from decoop.util.files import read_text

HUB, FOLDER = "hf-hub:", "local-dir:"
CONFIG_FILE = "open_clip_config.json"
QUICK_GELU = "-quickgelu"

# OpenAI's names, which CoOp's configs use, with open_clip's for each.
OPENAI_MODELS = {
    name: name.replace("/", "-").replace("@336px", "-336")
    for name in ("ViT-B/16", "ViT-B/32", "ViT-L/14", "ViT-L/14@336px", "RN50", "RN101", "RN50x4", "RN50x16", "RN50x64")
}
OPENAI_FILES = {model: name.replace("/", "-").replace("@", "-") + ".pt" for name, model in OPENAI_MODELS.items()}
SHORT_NAMES = {name: (model, "openai") for name, model in OPENAI_MODELS.items()}
SHORT_NAMES["SigLIP2-B/16"] = ("ViT-B-16-SigLIP2", "webli")


class Source(NamedTuple):
    model: str  # open_clip's name. One that starts with HUB or FOLDER brings its own config, and has no tag
    tag: str = ""
    file: Path | None = None  # the user's own copy of the weights


def resolve(name: str) -> Source:
    if name.startswith(HUB):
        return Source(name)
    head, _, weights = name.partition(":")
    if head not in SHORT_NAMES and head not in open_clip.list_models():
        return _from_path(name)
    model, tag = SHORT_NAMES.get(head, (head, ""))
    if open_clip.is_pretrained_cfg(model, named_tag := weights.partition(":")[0]):
        tag, weights = named_tag, weights.partition(":")[2]
    file = _absolute(weights) if weights else None
    if file and file.is_file():
        tag = _tag_for(file, model, tag)
    elif not tag:
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(model)) or "none are published"
        problem = f"{weights!r} is neither a tag nor a file. " if weights else ""
        raise DecoopError(f"{problem}Name the weights as {model}:TAG or {model}:TAG:FILE. Tags: {tags}.")
    return Source(_with_activation(model, tag), tag, file)


def portable(name: str) -> str:
    """The name with any local path made absolute, so that a saved model finds it from anywhere."""
    model, tag, file = resolve(name)
    if not file:
        return model.removeprefix(FOLDER) if model.startswith(FOLDER) else name
    for short, (short_model, short_tag) in SHORT_NAMES.items():
        if (_with_activation(short_model, short_tag), short_tag) == (model, tag):
            return f"{short}:{file.as_posix()}"
    return ":".join(filter(None, [model, tag, file.as_posix()]))


def may_be_same(first: str, second: str) -> bool:
    """Whether two names can mean the same weights. A weights file is taken at its user's word."""
    one, other = resolve(first), resolve(second)
    return one.model == other.model and (one.tag == other.tag or bool(one.file or other.file))


def preprocessing(tag_config: dict[str, Any]) -> dict[str, Any]:
    """The image normalisation and resizing in a tag's config. The image size belongs to the architecture."""
    merged = merge_preprocess_dict(asdict(PreprocessCfg()), tag_config)
    return {key: tuple(value) if isinstance(value, list) else value for key, value in merged.items() if key != "size"}


def _absolute(path: str) -> Path:
    """A file's own link is not followed: in the Hugging Face cache it leads away from the files that belong with it."""
    given = Path(path).expanduser()
    return given.resolve() if given.is_dir() else given.parent.resolve() / given.name


def _with_activation(model: str, tag: str) -> str:
    needs_suffix = open_clip.get_pretrained_cfg(model, tag).get("quick_gelu") and not model.endswith(QUICK_GELU)
    return model + QUICK_GELU if needs_suffix else model


def _from_path(name: str) -> Source:
    path = _absolute(name.removeprefix(FOLDER))
    if name and (path / CONFIG_FILE).is_file():
        return Source(FOLDER + path.as_posix())
    # A download by tag leaves a snapshot folder with the weights alone.
    file = next(iter(sorted(path.glob("open_clip_*model.*"))), path) if name and path.is_dir() else path
    if not file.is_file():
        raise DecoopError(
            f"Unknown backbone {name!r}. Use one of {', '.join(SHORT_NAMES)}; an open_clip model as MODEL:TAG, "
            f"MODEL:TAG:FILE or {HUB}OWNER/NAME; or a folder that holds {CONFIG_FILE} and the weights."
        )
    if not (published := _published_as(file)):
        raise DecoopError(
            f"{file} does not say which model it holds. Name the backbone as ViT-B/16:FILE for one of OpenAI's, as "
            f"MODEL:TAG:FILE for one of open_clip's, or by its folder if that holds {CONFIG_FILE}."
        )
    model, tag = published
    return Source(_with_activation(model, tag), tag, file)


def _published_as(file: Path) -> tuple[str, str] | None:
    """The model and tag of a file that lies in the Hugging Face cache, or is one of OpenAI's own."""
    for model, openai_file in OPENAI_FILES.items():
        if file.name == openai_file and is_torchscript(file):
            return model, "openai"
    for model, tag in open_clip.list_pretrained():
        repository = open_clip.get_pretrained_cfg(model, tag).get("hf_hub", "").rpartition("/")[0]
        if repository and f"models--{repository.replace('/', '--')}" in file.parts:
            return model, tag
    return None


def _tag_for(file: Path, model: str, named_tag: str) -> str:
    """The tag with the file's activation and preprocessing. What the file's surroundings say must fit the name."""
    tags = [named_tag] if named_tag else open_clip.list_pretrained_tags_by_model(model)
    if published := _published_as(file):
        known, better_name = open_clip.get_pretrained_cfg(*published), file
    elif file.name.startswith("open_clip_") and (config_file := file.with_name(CONFIG_FILE)).is_file():
        config = json.loads(read_text(config_file))
        known, better_name = config.get("preprocess_cfg", {}) | config.get("model_cfg", {}), file.parent
    elif len({_usage(open_clip.get_pretrained_cfg(model, tag)) for tag in tags}) <= 1:
        return tags[0] if tags else ""
    else:
        raise DecoopError(
            f"Weights for {model} come with different activations or image preprocessing, and {file} does not say "
            f"which it needs. Name the backbone as {model}:TAG:FILE, with the tag that the weights are, or were "
            f"tuned from: {', '.join(tags)}."
        )
    fitting = [tag for tag in tags if _usage(open_clip.get_pretrained_cfg(model, tag)) == _usage(known)]
    if not fitting:
        raise DecoopError(
            f"{file} was trained with another activation or image preprocessing than {model} {named_tag}".rstrip()
            + f". Name the backbone as just {better_name}."
        )
    return published[1] if published and published[1] in fitting else fitting[0]


def _usage(tag_config: dict[str, Any]) -> tuple:
    return bool(tag_config.get("quick_gelu")), *preprocessing(tag_config).values()
