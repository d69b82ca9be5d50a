"""The query log, and the faults that a test has asked for."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from drift.sandbox.errors import SqlError

T = TypeVar("T")
# Spark asks for a query's columns before it reads. A fault is meant for the read.
_PROBE = re.compile(r"\bWHERE\s+1\s*=\s*0\s*$", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    database: str
    sql: str
    login: str
    application: str


@dataclass
class Hook(Generic[T]):
    pattern: re.Pattern[str]
    times: int
    effect: T


class Hooks:
    def __init__(self) -> None:
        self.log: list[Query] = []
        self.logging = True
        self.callbacks_before: list[Hook[Callable[[], object]]] = []
        self.callbacks_after: list[Hook[Callable[[], object]]] = []
        self.failures: list[Hook[int]] = []
        self.cuts: list[Hook[int]] = []
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self.callbacks_before, self.callbacks_after, self.failures, self.cuts = [], [], [], []

    def _due(self, hooks: list[Hook[T]], query: Query, limit: int | None = None) -> list[T]:
        if not hooks or _PROBE.search(query.sql):
            return []
        with self._lock:
            due = [hook for hook in hooks if hook.times > 0 and hook.pattern.search(query.sql)]
            for hook in due[:limit]:
                hook.times -= 1
        return [hook.effect for hook in due[:limit]]

    def before(self, query: Query) -> int | None:
        """Raises the error that is due, or gives the number of rows after which to hang up."""
        if self.logging:
            self.log.append(query)
        for callback in self._due(self.callbacks_before, query):
            callback()
        for number in self._due(self.failures, query, 1):
            raise injected(number, query)
        return next(iter(self._due(self.cuts, query, 1)), None)

    def after(self, query: Query) -> None:
        for callback in self._due(self.callbacks_after, query):
            callback()


def injected(number: int, query: Query) -> SqlError:
    """The error as if the query had caused it, with made-up names where its text needs some."""
    facts = {
        229: ("SELECT", "object", query.database, "dbo"),
        230: ("SELECT", "column", "object", query.database, "dbo"),
        1205: (51,),
        18456: (query.login,),
    }
    return SqlError(number, *facts.get(number, [query.database] * 5))
