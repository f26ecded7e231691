"""The texts that the text tower reads for a class: its name in a template, or what describes it."""

import re

from decoop.inputs.classes import descriptions_of
from decoop.inputs.names import name_key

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


def is_read(name: str) -> bool:
    """Whether the name itself is worth reading. One that its descriptions never use is taken for a code."""
    if not (descriptions := descriptions_of(name)):
        return True
    key = name_key(name)
    return not key.isdigit() and any(re.search(rf"(?<!\w){re.escape(key)}(?!\w)", name_key(t)) for t in descriptions)


def in_prompt(name: str) -> str:
    """What stands for a class in a learned prompt, which has room for only one text."""
    return name if is_read(name) else descriptions_of(name)[0].rstrip(".")
