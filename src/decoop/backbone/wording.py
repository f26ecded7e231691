"""The texts that the text tower reads for a class: its name in a template, or what describes it."""

import re
from collections.abc import Mapping, Sequence

from decoop.inputs.names import name_key

Descriptions = Mapping[str, Sequence[str]]  # by label
LONGEST_PHRASE = 8  # words


def spoken(classname: str) -> str:
    """A class name as it stands in a prompt."""
    return classname.replace("_", " ")


def written(template: str, classname: str) -> str:
    return template.replace("{}", spoken(classname))


def as_prompt(template: str, description: str) -> str:
    """A phrase takes the name's place in the template, and a sentence stands alone."""
    is_sentence = description.endswith((".", "!", "?")) or len(description.split()) > LONGEST_PHRASE
    return description if is_sentence else written(template, description)


def is_read(label: str, descriptions: Sequence[str]) -> bool:
    """Whether the label itself is worth reading. One that its descriptions never use is taken for a code."""
    key = name_key(label)
    is_used = any(re.search(rf"(?<!\w){re.escape(key)}(?!\w)", name_key(text)) for text in descriptions)
    return not descriptions or (is_used and not key.isdigit())
