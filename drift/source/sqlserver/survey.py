"""What the readers must know of a database at the start of a run, each asked at most once."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from drift.errors import SchemaMoved, TableError
from drift.source.sqlserver.catalog import Entry
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.failures import Denied
from drift.source.sqlserver.tsql import all_of

_T = TypeVar("_T")
_UNITS = {1: timedelta(minutes=1), 2: timedelta(hours=1), 3: timedelta(days=1)}
_FORK = (
    "SELECT CONVERT(nvarchar(36), recovery_fork_guid) AS fork "
    "FROM sys.database_recovery_status WHERE database_id = DB_ID()"
)


@dataclass(frozen=True)
class Tracking:
    version: int | None
    oldest: int | None  # None where the login lacks VIEW CHANGE TRACKING
    begin: int
    enabled: str | None  # when; visible to few logins
    retention: timedelta | None


@dataclass(frozen=True)
class CaptureInstance:
    name: str
    created: str
    start: int | None
    columns: dict[int, str]  # by the source's column id

    @property
    def identity(self) -> str:
        return f"{self.name}@{self.created}"


@dataclass(frozen=True)
class Capture:
    instances: tuple[CaptureInstance, ...]  # the oldest first
    newest: int | None
    lag: timedelta | None


def number(lsn: bytes | None) -> int | None:
    return int.from_bytes(lsn or b"") or None


def _of_table(column: str, entry: Entry | None) -> str:
    return all_of(f"{column} = {entry.object_id}", entry.has_its_name) if entry else ""


def _tracking_query(only: Entry | None = None) -> str:
    return (
        "SELECT t.object_id, CHANGE_TRACKING_CURRENT_VERSION() AS version, "
        "CHANGE_TRACKING_MIN_VALID_VERSION(t.object_id) AS oldest, t.begin_version, "
        "CONVERT(nvarchar(30), i.create_date, 121) AS enabled, "
        "d.retention_period, d.retention_period_units FROM sys.change_tracking_tables AS t "
        "LEFT JOIN sys.internal_tables AS i "
        "ON i.parent_object_id = t.object_id AND i.internal_type = 209 "
        "LEFT JOIN sys.change_tracking_databases AS d ON d.database_id = DB_ID()"
        + _of_table("t.object_id", only)
    )


def read_tracking(connection: Connection, only: Entry | None = None) -> dict[int, Tracking]:
    rows = connection.rows(_tracking_query(only))
    return {
        row.object_id: Tracking(row.version, row.oldest, row.begin_version, row.enabled, retention)
        for row in rows
        for retention in [row.retention_period and row.retention_period * _UNITS[row[-1]]]
    }


def _capture_query(only: Entry | None = None) -> str:
    return (
        "SELECT t.source_object_id, t.capture_instance, t.start_lsn, "
        "CONVERT(nvarchar(30), t.create_date, 121) AS created, c.column_id, c.column_name, "
        "m.newest, "
        "DATEDIFF(second, sys.fn_cdc_map_lsn_to_time(m.newest), GETDATE()) AS lag_seconds "
        "FROM cdc.change_tables AS t JOIN cdc.captured_columns AS c ON c.object_id = t.object_id "
        "CROSS JOIN (SELECT sys.fn_cdc_get_max_lsn() AS newest) AS m"
        + _of_table("t.source_object_id", only)
    )


def read_capture(connection: Connection, only: Entry | None = None) -> dict[int, Capture]:
    rows = connection.rows(_capture_query(only))
    tables: dict[int, dict[str, CaptureInstance]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: (row.created, bytes(row.start_lsn or b""))):
        instance = CaptureInstance(row.capture_instance, row.created, number(row.start_lsn), {})
        instance = tables[row.source_object_id].setdefault(instance.name, instance)
        instance.columns[row.column_id] = row.column_name
    return {
        object_id: Capture(
            tuple(instances.values()),
            number(rows[0].newest),
            None if rows[0].lag_seconds is None else timedelta(seconds=rows[0].lag_seconds),
        )
        for object_id, instances in tables.items()
    }


class Survey:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._answers: dict[str, Any] = {}
        self._lock = threading.Lock()

    def foresee(self, readers: Collection[str | None]) -> dict[str, Callable[[], object]]:
        """The queries that tables with these readers will need, each with the call that asks it."""
        calls: dict[str, Callable[[], object]] = {}
        if "change_tracking" in readers or "cdc" in readers:
            calls |= {_tracking_query(): partial(self.tracking, 0), _FORK: self.fork}
        if "cdc" in readers:
            calls[_capture_query()] = partial(self.capture, 0)
        return calls

    def tracking(self, object_id: int) -> Tracking | None:
        return self._once("tracking", lambda: read_tracking(self._connection)).get(object_id)

    def capture(self, object_id: int) -> Capture | None:
        try:
            return self._once("capture", lambda: read_capture(self._connection)).get(object_id)
        except SchemaMoved:  # The schema cdc exists only while the database has CDC.
            return None

    def rowversion(self) -> int:
        """Every rowversion below this one is committed."""
        sql = "SELECT MIN_ACTIVE_ROWVERSION() AS lowest"
        return self._once("rowversion", lambda: int.from_bytes(self._connection.rows(sql)[0][0]))

    def fork(self) -> str | None:
        try:
            rows = self._once("fork", lambda: self._connection.rows(_FORK))
        except (SchemaMoved, Denied):  # Azure SQL Database has no such view.
            return None
        return str(rows[0].fork) if rows and rows[0].fork else None

    def _once(self, question: str, ask: Callable[[], _T]) -> _T:
        with self._lock:
            if question not in self._answers:
                try:
                    self._answers[question] = ask()
                except TableError as error:
                    self._answers[question] = error
        answer: _T | TableError = self._answers[question]
        if isinstance(answer, TableError):
            raise answer
        return answer
