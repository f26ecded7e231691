"""Class names: when two are the same, and how many there may be."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from decoop.errors import DecoopError

MAX_CLASSES = 50_000
LISTED = 12
NONE_OF_THESE = "none of these"  # the label of an image that belongs to no class
DOUBTFUL_FOLDER = "_doubtful"  # of a sorted inbox; it is no class
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # to ASCII, as CLIP's tokenizer has them


def tidy(name: str) -> str:
    """Without what nobody sees: spare spaces, those of no width, and macOS's way of writing accents."""
    name = re.sub(r"[\u200b\u2060\ufeff]", "", name)
    return " ".join(unicodedata.normalize("NFC", name).split())


def name_key(name: str) -> str:
    """Equal for names that CLIP reads alike."""
    return tidy(name.translate(FULL_WIDTH).replace("_", " ")).casefold()


def refuse_near_twins(names: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        if not name_key(name):
            raise DecoopError(f"{name!r} is not a class name: it is blank.")
        if re.search(r"[\ud800-\udfff]", name):  # how Python keeps the bytes of a name in another encoding
            raise DecoopError(f"The class name {name!r} is not UTF-8 text. Rename its folder, or type it again.")
        if (first := spellings.setdefault(name_key(name), name)) != name:
            raise DecoopError(
                f"The classes {first!r} and {name!r} differ only in case or spacing, which CLIP cannot see. If "
                "they are one class, spell them alike; if not, rename one."
            )


def respellings(labels: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For each label, the `known` name that reads like it, or else the label itself."""
    spellings = {name_key(name): name for name in known}
    respelled = {label: spellings.get(name_key(label), label) for label in dict.fromkeys(labels)}
    check_class_count(len(respelled))
    refuse_near_twins(respelled.values())
    return respelled


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise DecoopError(f"{count:,} classes are over the limit of {MAX_CLASSES:,}.")


def listing(items: Sequence[object], most: int = LISTED) -> str:
    """For a message: the first few, and how many more."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
