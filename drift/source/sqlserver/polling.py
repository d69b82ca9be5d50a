"""Asking many tables at once whether they changed, so that an idle one is nearly free."""

from collections.abc import Mapping, Sequence

from drift.errors import TableError
from drift.source.sqlserver.catalog import Entry
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.failures import Transient

_TABLES_PER_QUERY = 200


def idle_tables(connection: Connection, conditions: Mapping[Entry, str]) -> set[Entry]:
    """The tables whose wake condition is false, and whose name is still their own."""

    def ask(entries: Sequence[Entry]) -> set[Entry]:
        branches = (
            f"SELECT {i} AS i, CASE WHEN NOT ({entry.has_its_name}) OR {conditions[entry]} "
            "THEN 1 ELSE 0 END AS woken"
            for i, entry in enumerate(entries)
        )
        try:
            rows = connection.rows(" UNION ALL ".join(branches))
        except Transient:
            return set()
        except TableError:
            # One table spoils the query for all. Its own read will say what is wrong.
            half = len(entries) // 2
            return ask(entries[:half]) | ask(entries[half:]) if half else set()
        return {entries[row.i] for row in rows if not row.woken}

    entries = list(conditions)
    starts = range(0, len(entries), _TABLES_PER_QUERY)
    return {entry for start in starts for entry in ask(entries[start : start + _TABLES_PER_QUERY])}
