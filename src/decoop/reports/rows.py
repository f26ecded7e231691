"""The rows that a user has chosen, and their names."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from decoop.errors import DecoopError
from decoop.inputs.names import listing
from decoop.reports.groups import Group


class RowChoice(NamedTuple):
    wanted: Sequence[str] = ()  # in their order; none means all
    names: Sequence[tuple[str, str]] = ()  # old and new

    def of(self, groups: Sequence[Group]) -> list[Group]:
        """Of one table's groups, those that are wanted, under their new names."""
        groups = self._renamed(groups)
        rows = dict.fromkeys(row for given in self.wanted for row in rows_called(given, groups))
        return [group for row in rows for group in groups if group.method == row] if self.wanted else groups

    def check(self, tables: Iterable[Sequence[Group]]) -> None:
        """A table may lack a row, but a name that none has is a mistake."""
        everything = [group for groups in tables for group in self._renamed(groups)]
        for given in (*self.wanted, *dict(self.names)):
            if everything and not rows_called(given, everything):
                raise DecoopError(f"There is no row {given!r}. The rows are {row_listing(everything)}.")

    def _renamed(self, groups: Sequence[Group]) -> list[Group]:
        names = {old.lower(): new for old, new in self.names}
        renamed = [dataclasses.replace(group, new_names=names) for group in groups]
        labels: dict[str, str] = {}
        for group in renamed:
            if (first := labels.setdefault(group.method, group.label)) != group.label:
                raise DecoopError(f"The rows {first!r} and {group.label!r} cannot both be called {group.method!r}.")
        return renamed


EVERY_ROW = RowChoice()


def rows_called(given: str, groups: Sequence[Group]) -> list[str]:
    """The row of just that name, or else those whose label or method it is, in any case."""
    rows = dict.fromkeys(
        group.method
        for group in groups
        if given.lower() in map(str.lower, (group.method, group.shown_name, group.label, group.name))
    )
    return [given] if given in rows else list(rows)


def row_listing(groups: Sequence[Group]) -> str:
    return listing([*dict.fromkeys(repr(group.method) for group in groups)], most=30)
