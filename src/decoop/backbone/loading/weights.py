"""Finding a backbone's weights file, and reading it."""

from pathlib import Path

import open_clip
import safetensors.torch
from huggingface_hub import try_to_load_from_cache
from open_clip.pretrained import download_pretrained_from_hf
from torch import Tensor

from decoop.backbone.loading.names import FOLDER, HUB, OPENAI_FILES, QUICK_GELU, Source
from decoop.backbone.loading.torchscript import is_torchscript, read_torchscript
from decoop.util.console import log

HUB_FILE = "open_clip_model.safetensors"
FOLDER_FILES = ("open_clip_*.safetensors", "open_clip_*.bin", "open_clip_*.pth", "*.safetensors", "*.bin", "*.pth")
OPENAI_CACHE = Path("~/.cache/clip")
# OpenAI's files hold these beside the weights.
NOT_WEIGHTS = ("input_resolution", "context_length", "vocab_size", "attn_mask")


def find_weights(source: Source) -> Path:
    """Downloads them if they are not on this machine."""
    if source.file:
        return source.file
    if source.model.startswith(FOLDER):
        return _in_folder(Path(source.model.removeprefix(FOLDER)))
    if source.model.startswith(HUB):
        repository = source.model.removeprefix(HUB)
        return cached_hub_file(repository, HUB_FILE) or Path(download_pretrained_from_hf(repository))
    tag_config = open_clip.get_pretrained_cfg(source.model, source.tag)
    repository, _, name = tag_config.get("hf_hub", "").rpartition("/")
    if repository and (cached := cached_hub_file(repository, name or HUB_FILE)):
        return cached
    try:
        return Path(open_clip.download_pretrained(tag_config))
    except FileNotFoundError:  # what open_clip raises for any failure of the hub
        own = OPENAI_CACHE.expanduser() / OPENAI_FILES.get(source.model.removesuffix(QUICK_GELU), "")
        if source.tag != "openai" or not is_torchscript(own):
            raise
        log.warning(f"The weights cannot be downloaded, so OpenAI's copy of them is used: {own}")
        return own


def cached_hub_file(repository: str, name: str) -> Path | None:
    """Unlike a download, this does not ask the hub for a newer version, which a machine offline would wait for."""
    found = try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def read_weights(file: Path) -> dict[str, Tensor]:
    """By the file's content, since the Hugging Face cache keeps files under their checksums."""
    with file.open("rb") as stream:
        is_safetensors = stream.read(9)[8:] == b"{"  # eight bytes of length, then the JSON header
    if is_safetensors:
        return safetensors.torch.load_file(file)  # mapped, so a tower that is never run is never read
    if is_torchscript(file):
        return {name: value for name, value in read_torchscript(file).items() if not name.endswith(NOT_WEIGHTS)}
    return open_clip.factory.load_state_dict(str(file))


def _in_folder(folder: Path) -> Path:
    for pattern in FOLDER_FILES:
        if files := sorted(folder.glob(pattern)):
            if len(files) > 1 and not pattern.startswith("open_clip_"):
                raise FileNotFoundError(f"{folder} holds several weights files. Keep one of them there.")
            return files[0]
    raise FileNotFoundError(f"{folder} holds no weights file.")
