"""The classes of an open-world task."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Classes:
    """The names to choose among. Columns and labels count the base classes first."""

    base: tuple[str, ...]  # those with training images
    new: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.base + self.new
