"""Asking many tables at once whether they changed, so that an idle one is nearly free."""

from collections.abc import Mapping, Sequence

from drift.errors import TableError
from drift.source.sqlserver.catalog import Entry
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.failures import Locked, Transient
from drift.source.sqlserver.locks import SHARED_PATIENCE
from drift.source.sqlserver.together import asked_together

_TABLES_PER_QUERY = 200
_Conditions = Sequence[tuple[Entry, str]]


def idle_tables(asked: Mapping[Connection, Mapping[Entry, str]]) -> set[tuple[Connection, Entry]]:
    """The tables whose wake condition is false, and whose name is still their own."""
    batches = [
        (connection, conditions[start : start + _TABLES_PER_QUERY])
        for connection, each in asked.items()
        for conditions in [list(each.items())]
        for start in range(0, len(conditions), _TABLES_PER_QUERY)
    ]
    with asked_together([(connection, _query(batch)) for connection, batch in batches]):
        return {
            (where, entry)
            for where, batch in batches
            for entry in _ask(where, batch, SHARED_PATIENCE)
        }


def _query(conditions: _Conditions) -> str:
    return " UNION ALL ".join(
        f"SELECT {i} AS i, CASE WHEN NOT ({entry.has_its_name}) OR {condition} "
        "THEN 1 ELSE 0 END AS woken"
        for i, (entry, condition) in enumerate(conditions)
    )


def _ask(connection: Connection, conditions: _Conditions, patience: int) -> list[Entry]:
    try:
        rows = connection.rows(_query(conditions), patience=patience)
    except TableError as error:
        if isinstance(error, Transient) and not isinstance(error, Locked):
            return []
        # One table spoils the query for all. Its own read will say what is wrong.
        half = len(conditions) // 2
        halves = (conditions[:half], conditions[half:]) if half else ()
        return [entry for each in halves for entry in _ask(connection, each, 0)]
    return [conditions[row.i][0] for row in rows if not row.woken]
