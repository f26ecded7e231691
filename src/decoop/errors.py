"""The errors that a user can put right."""

from collections.abc import Mapping


class DecoopError(ValueError):
    """Bad input. The message names the cause; the command line prints it without a traceback."""


class UnreadableImages(DecoopError):
    """Every image that could not be read, each with its reason."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        self.problems = dict(problems)
        listing = "".join(f"\n  {name}: {reason}" for name, reason in problems.items())
        super().__init__(f"{len(problems)} image(s) cannot be read. Replace or remove them:{listing}")

    def __reduce__(self) -> tuple[type, tuple[dict[str, str]]]:
        return type(self), (self.problems,)
