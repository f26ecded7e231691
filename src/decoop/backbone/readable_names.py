"""Class names that a backbone's tokenizer cannot tell apart, or cannot read."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

from open_clip import SimpleTokenizer

from decoop.backbone.clip import Backbone
from decoop.backbone.wording import is_read, spoken
from decoop.inputs.classes import Classes, descriptions_of
from decoop.inputs.names import listing, name_key
from decoop.util.console import log

SIGN_WORDS = {"+": "plus", "-": "minus", ".": "point", "/": "slash", "#": "sharp", "&": "and", "%": "percent"}
# Punctuation, but for that inside a word, as in "x-ray", and for an underscore, which is a space.
SIGN = re.compile(r"(?<![^\W\d])[^\w\s]|[^\w\s](?![^\W\d])")


def told_apart(clip: Backbone, classes: Classes, fixed: Collection[str] = ()) -> Classes:
    """SigLIP's tokenizer drops punctuation. Where only that parts two names, it is spelled out: "grade A plus".

    The spelling becomes the class's description, so a model keeps it. Names that are `fixed` stay as they are.
    """
    alike = [name for group in _alike(clip, classes) for name in group if name not in fixed]
    spelled = {name: [_spelled(name)] for name in alike if SIGN.search(name) and not descriptions_of(name)}
    return classes.described(spelled)


def warn_of_unreadable_names(clip: Backbone, classes: Classes) -> None:
    if ties := [" = ".join(new) for group in _alike(clip, classes) if len(new := _without_images(classes, group)) > 1]:
        log.warning(
            f"{clip.name} reads these classes alike, so the first always wins: {listing(ties)}. Rename or describe "
            "them, or give them images."
        )
    foreign = [name for name in classes.names if all(map(_is_in_another_script, _texts(name)))]
    if foreign and isinstance(clip.tokenizer, SimpleTokenizer):  # OpenAI's, which was made for English
        log.warning(
            f"{clip.name} learned from English, and can hardly read {listing(foreign)}. Describe such classes in "
            "English, or use the backbone SigLIP2-B/16, which learned many languages."
        )


def _alike(clip: Backbone, classes: Classes) -> list[list[str]]:
    """Groups of names with the same tokens, of which at least one has no images. Exact twins count once."""
    groups = defaultdict(list)
    for name in {name_key(name): name for name in classes.names if classes.new}.values():
        groups[clip.tokenizer(_texts(name)).numpy().tobytes()].append(name)
    return [group for group in groups.values() if len(group) > 1 and _without_images(classes, group)]


def _without_images(classes: Classes, names: list[str]) -> list[str]:
    return [name for name in names if name not in classes.base]


def _texts(name: str) -> list[str]:
    """What the text tower reads for it."""
    return [spoken(name), *descriptions_of(name)] if is_read(name) else list(descriptions_of(name))


def _spelled(name: str) -> str:
    def word(sign: re.Match[str]) -> str:
        return f" {SIGN_WORDS.get(sign[0]) or unicodedata.name(sign[0], '').lower()} "

    return " ".join(SIGN.sub(word, spoken(name)).split())


def _is_in_another_script(text: str) -> bool:
    is_latin = [unicodedata.name(letter, "").startswith("LATIN") for letter in name_key(text) if letter.isalpha()]
    return 2 * sum(is_latin) < len(is_latin)
