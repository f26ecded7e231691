"""The errors that a user can put right."""

import re
from collections.abc import Mapping


def without_escapes(text: str) -> str:
    """With control characters, which a terminal would obey, and bytes that are not text written out. Lines stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


class DecoopError(ValueError):
    """Bad input. The message names the cause; the command line prints it without a traceback."""

    def __str__(self) -> str:
        return without_escapes(super().__str__())


class UnreadableImages(DecoopError):
    """Every image that could not be read, each with its reason."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        self.problems = dict(problems)
        listing = "".join(f"\n  {name}: {reason}" for name, reason in problems.items())
        super().__init__(f"{len(problems)} image(s) cannot be read. Replace or remove them:{listing}")

    def __reduce__(self) -> tuple[type, tuple[dict[str, str]]]:
        return type(self), (self.problems,)
