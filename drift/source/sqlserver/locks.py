"""A query about many tables must not wait for one of them, which open DDL may lock for hours."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from drift.codes import Code
from drift.errors import SchemaMoved, StartError, TableError
from drift.source.sqlserver.failures import Locked, NoDatabase, Outage

SHORT_WAIT = 2_000  # milliseconds, which most DDL is done in
_T = TypeVar("_T")
_R = TypeVar("_R")


def around_locks(
    tables: Sequence[_T],
    ask: Callable[[Sequence[_T], int], Sequence[_R]],
    lock_wait: int = SHORT_WAIT,
) -> tuple[list[_R], list[_T]]:
    """The answers for the tables that are free, and the tables that are locked."""
    try:
        return list(ask(tables, lock_wait)) if tables else [], []
    except Locked:
        if not (half := len(tables) // 2):
            return [], list(tables)
    first, second = (around_locks(each, ask, 0) for each in (tables[:half], tables[half:]))
    return first[0] + second[0], first[1] + second[1]


def in_halves(items: Sequence[_T], ask: Callable[[Sequence[_T], int], None]) -> None:
    """Ask about all, and after a failure about each half. What fails alone is left out.

    Its table then asks by itself, with the waits and retries of the settings, and gets the error.
    """
    waiting = [(items, SHORT_WAIT)]
    while waiting:
        some, lock_wait = waiting.pop()
        try:
            ask(some, lock_wait)
        except (Outage, NoDatabase, StartError):
            return
        except TableError:
            half = len(some) // 2
            waiting += [(some[half:], 0), (some[:half], 0)] if half else []


def being_changed() -> SchemaMoved:
    """The table's own work answers this by looking the table up again, and then it does wait."""
    return SchemaMoved(
        "Another session has locked its definition. Run again once that has ended.",
        Code.PASSING_FAILURE,
    )
