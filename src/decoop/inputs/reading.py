"""How an image file becomes a tower's pixels. A model keeps the reading that it was fitted with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    as_displayed: bool = True  # see `read_image`
