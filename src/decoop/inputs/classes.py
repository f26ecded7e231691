"""The classes of an open-world task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from decoop.inputs.names import name_key

Descriptions = Mapping[str, Sequence[str]]  # by class name


class DescribedName(str):
    """A class name that brings its descriptions wherever it is passed, so that the text tower can read them."""

    descriptions: tuple[str, ...] = ()


def descriptions_of(name: str) -> tuple[str, ...]:
    return name.descriptions if isinstance(name, DescribedName) else ()


def described(names: Sequence[str], descriptions: Descriptions) -> tuple[str, ...]:
    by_key = {name_key(name): tuple(texts) for name, texts in descriptions.items() if texts}

    def with_texts(name: str) -> str:
        if not (texts := by_key and by_key.get(name_key(name))):
            return name
        own = DescribedName(name)
        own.descriptions = texts
        return own

    return tuple(map(with_texts, names))


@dataclass(frozen=True)
class Classes:
    """The names to choose among. Columns and labels count the base classes first."""

    base: tuple[str, ...]  # those with training images
    new: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.base + self.new

    @property
    def descriptions(self) -> dict[str, tuple[str, ...]]:
        """By `name_key`."""
        return {name_key(name): texts for name in self.names if (texts := descriptions_of(name))}

    def described(self, descriptions: Descriptions) -> "Classes":
        return Classes(described(self.base, descriptions), described(self.new, descriptions))
