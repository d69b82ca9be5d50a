"""Change Data Capture, read from its change tables: only they have the order within a commit."""

import re
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property

from drift.codes import Code
from drift.errors import SchemaMoved, TableError
from drift.schema.columns import OP, POSITION
from drift.schema.positions import Gap, Position
from drift.source.sqlserver.catalog import Entry, SourceColumn, column_list
from drift.source.sqlserver.clock import commit_time
from drift.source.sqlserver.conditions import columns_in
from drift.source.sqlserver.database import (
    AZURE_CAPTURE_SECONDS,
    Capture,
    CaptureInstance,
    DatabaseFacts,
    capture_of,
)
from drift.source.sqlserver.failures import Denied
from drift.source.sqlserver.questions import Question
from drift.source.sqlserver.readers.base import (
    CHEAP_SCAN,
    CLEANED_UP,
    RESTORED,
    Query,
    Reader,
    was_restored,
)
from drift.source.sqlserver.readers.borrowed import own_name
from drift.source.sqlserver.readers.change_table import ChangeTable, change_table, same_key
from drift.source.sqlserver.tsql import all_of, binary, bracket, text

_POSITION = " + ':' + ".join(
    f"CONVERT(varchar(20), {part}, 2)"
    for part in (
        "[__$start_lsn]",
        "CONVERT(binary(4), ISNULL([__$command_id], 0))",
        "[__$seqval]",
        "CONVERT(binary(1), [__$operation])",
    )
)
_OPERATION = "CASE [__$operation] WHEN 2 THEN N'insert' WHEN 4 THEN N'update' ELSE N'delete' END"


class Cdc(Reader):
    name = "cdc"
    reports_changes = is_exact = keeps_history = True
    retention = timedelta(days=3)  # The default. The login cannot read the real one, in msdb.

    @property
    def lag_seconds(self) -> int:
        # SQL Server's job looks at the log every five.
        return AZURE_CAPTURE_SECONDS if self.database.traits().is_azure_database else 6

    @property
    def is_filtered(self) -> bool:
        return bool(self._condition())

    @property
    def policy_call(self) -> str | None:
        """A security policy does not apply to change tables, so a log applies it to each change."""
        call = self.database.policy_call(self.definition.entry.object_id)
        return call if self.settings.logs_changes else None

    @property
    def _asks_the_table(self) -> bool:
        """Whether a change counts only if the login sees its row. To a mirror that is no loss."""
        has_policy = self.database.has_policy(self.definition.entry.object_id)
        return has_policy is not False and not self.policy_call

    @property
    def must_see_policies(self) -> bool:
        """No count tells whether a policy hid a version that is gone by now."""
        settings = self.settings
        return settings.logs_changes and self._asks_the_table and not settings.allow_filtered

    @cached_property
    def _capture(self) -> Capture:
        entry, limit = self.definition.entry, self.settings.cdc_max_lag
        capture, is_azure = self.database.capture(entry), self.database.traits().is_azure_database
        if capture and is_azure and _is_stale(capture, limit):
            capture = self.database.capture(entry, may_be_waking=True)
        if capture is None:
            raise SchemaMoved(
                "CDC is off for this table. Choose another read, or run drift doctor, which "
                "prints the SQL that switches it on.",
                Code.READER_UNAVAILABLE,
            )
        if not self.selection.key:
            raise TableError(
                "CDC needs a key to apply changes by. Set primary_key or read: full.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        if self.must_see_policies:
            raise Denied(
                "CDC also has the changes of rows that a security policy hides, and this login "
                "cannot see whether the table has one. Nothing was written. Run in "
                f"{self.connection.database}: GRANT VIEW DEFINITION TO "
                f"{bracket(self.connection.login)}. To go without the changes of rows that are "
                "gone when a run reads them, set allow_filtered: true instead."
            )
        if _is_stale(capture, limit):
            since = f"for {capture.lag}" if capture.lag and capture.lag > limit else "yet"
            remedy = (
                "Azure runs the job itself, and sys.dm_cdc_errors tells what stops it"
                if is_azure
                else "Start SQL Server Agent and the job: EXEC sys.sp_cdc_start_job @job_type = "
                "N'capture'"
            )
            raise TableError(
                f"CDC is stale: the capture job has recorded nothing {since}, so changes cannot be "
                f"seen (cdc_max_lag is {limit}). {remedy}. The position is kept.",
                Code.READER_UNAVAILABLE,
            )
        return capture

    def _instance(self, last: Position | None) -> CaptureInstance:
        """The newest instance; but the old one serves until capture reaches the new one's start."""
        newest = _started(self._capture)[-1]
        reached = max(self._capture.newest or 0, _lsn(last) if last else 0) + 1
        if last and (newest.start or 0) > reached:
            return _instance_of(last, self._capture) or newest
        return newest

    def unreported(self, last: Position | None) -> tuple[SourceColumn, ...]:
        """An update of only these writes no change row. An old instance counts while it is read."""
        instances = self._instance(last), last and _instance_of(last, self._capture)
        late = (column for each in instances if each for column in ChangeTable(self, each).late)
        return tuple(dict.fromkeys((*super().unreported(last), *late)))

    def obstacle(self, capture: Capture) -> str | None:
        """Why CDC cannot serve this table, however well its job runs."""
        instance = (_started(capture) or capture.instances)[-1]
        if obstacle := self._lacks_key(instance):
            return obstacle
        lacking = (column.name for column in ChangeTable(self, instance).uncaptured)
        if needed := [name for name in lacking if name in self.selection.partition_by]:
            return f"CDC does not capture the partition column {', '.join(needed)}"
        return self._lacks_filter(instance)

    def _lacks_filter(self, instance: CaptureInstance) -> str | None:
        where, uncaptured = self.settings.where, set(ChangeTable(self, instance).uncaptured)
        if set(columns_in(self.policy_call, self.definition.columns)) & uncaptured:
            return "CDC does not capture a column that the security policy needs"
        if set(columns_in(where, self.definition.columns)) & uncaptured:
            # Only the server knows whether that word is the column.
            try:
                rows = ChangeTable(self, instance).rows("", after=None)
                self.connection.columns(f"SELECT 1 AS one FROM {rows}{all_of(where)}")
            except SchemaMoved:
                return "CDC does not capture a column that where needs"
        return None

    def _lacks_key(self, instance: CaptureInstance) -> str | None:
        key = self.selection.key
        lacking = [c.name for c in key if c.is_computed or c.column_id not in instance.columns]
        if lacking:
            return f"CDC does not capture the key column {', '.join(lacking)}"
        if recoded := [c.name for c in key if c.column_id in self.definition.recoded]:
            names = ", ".join(recoded)
            return f"CDC may garble the key column {names}, whose code page is not the database's"
        return None

    def caveats(self, last: Position | None) -> list[str]:
        instance, entry, caveats = self._instance(last), self.definition.entry, []
        if obstacle := self._lacks_key(instance):
            raise TableError(f"{obstacle}. Choose another read.", Code.READER_UNAVAILABLE)
        table = ChangeTable(self, instance)
        late, borrowed = table.late, table.borrowed
        unknown = "it is NULL in a change that another has followed by the time of the read"
        effects = {
            unknown: self.settings.logs_changes,
            "each run scans the table to check it": entry.size > CHEAP_SCAN,
        }
        effect = ", and ".join(text for text, holds in effects.items() if holds)
        if effect and late:
            names = (f"{entry.schema}_{entry.name}_v{n}" for n in (2, 3))
            second = next(name for name in names if name != instance.name)
            caveats.append(
                f"{', '.join(c.name for c in late)}: the capture instance {instance.name} lacks "
                f"it, so {effect}. A second instance ends that, if the login may read its change "
                f"table: {enabling_sql(entry, second)}"
            )
        if computed := [c.name for c in borrowed if c.is_computed]:
            caveats.append(
                f"{', '.join(computed)}: CDC keeps no computed values, and the captured ones do "
                f"not give this one, so {unknown}"
            )
        if recoded := [c.name for c in borrowed if not (c.is_computed or c in late)]:
            caveats.append(
                f"{', '.join(recoded)}: CDC may garble text in another code page than the "
                f"database's, so {unknown}; nvarchar avoids that"
            )
        if self.settings.logs_changes and self._asks_the_table:
            caveats.append(
                "row-level security does not apply to CDC, so only changes of rows that the login "
                "sees in the table are taken, and none of a row that is gone by then "
                "(allow_filtered without VIEW DEFINITION)"
            )
        return [*caveats, *super().caveats(last)]

    def next_position(self, last: Position | None) -> Position:
        instance, newest = self._instance(last), self._capture.newest or 0
        return {
            "lsn": f"{max(newest, (instance.start or 1) - 1):020X}",
            "captured": f"{newest:020X}",
            "instance": instance.identity,
            "fork": self.database.fork(),
            **({"offset": self.database.clock().offset} if self._is_dated else {}),
        }

    @property
    def _is_dated(self) -> bool:
        return self.settings.write == "history"

    def gap(self, last: Position, now: Position) -> Gap | None:
        return RESTORED if was_restored(last, now) else _gap(last, self._capture)

    def resume(self, last: Position | None, label: str) -> Position | None:
        lsn = self.label(last) if last else label
        capture = self.database.capture(self.definition.entry)
        if not (capture and re.fullmatch("[0-9A-F]{20}", lsn)):
            return None
        if obstacle := self.obstacle(capture):
            raise TableError(f"{obstacle}.", Code.READER_UNAVAILABLE)
        now = self.next_position(None)
        gap = last and self.gap(last, now)
        is_unbroken = last and not gap
        if not is_unbroken and (gap == RESTORED or lsn > self.label(now)):
            return None
        instance = (last and _instance_of(last, self._capture)) or _started(self._capture)[0]
        first = max(int(lsn, 16), (instance.start or 1) - 1)
        is_read = first + 1 < (_started(self._capture)[-1].start or 0)  # The newest has the rest.
        if is_read and (obstacle := self._lacks_key(instance) or self._lacks_filter(instance)):
            raise TableError(f"{obstacle}.", Code.READER_UNAVAILABLE)
        if is_unbroken:
            return last
        return now | {"lsn": f"{first:020X}", "instance": instance.identity}

    def unread(self, last: Position) -> list[str]:
        spans = self._spans(last, self.next_position(last))
        name = (_instance_of(last, self._capture) or self._instance(last)).name
        first = binary((_lsn(last) + 1).to_bytes(10))
        return [
            *(f"FROM {rows} WHERE {span}" for _, rows, span in spans),
            f"FROM cdc.change_tables WHERE capture_instance = {text(name)} AND start_lsn > {first}",
        ]

    def unseen(self, last: Position, top: str) -> str:
        """A row that was deleted again is rightly missing."""
        key, tests = column_list(self.selection.key), []
        shown = f"SELECT 1 FROM {self.table} AS t WHERE {same_key(self, 't')}"
        for instance, table, span in self._spans(last, self.next_position(last)):
            keys = (
                f"SELECT {top}{key}, [__$start_lsn] FROM {table} "
                f"WHERE {span} AND [__$operation] IN (2, 4)"
            )
            left = (
                f"SELECT 1 FROM {change_table(instance)} AS d WHERE d.[__$operation] = 1 "
                f"AND d.[__$start_lsn] >= ct.[__$start_lsn] AND {same_key(self, 'd')}"
            )
            rows = f"({keys}) AS ct WHERE NOT EXISTS ({shown}) AND NOT EXISTS ({left})"
            tests.append(f"EXISTS (SELECT 1 FROM {rows})")
        return " OR ".join(tests)

    def changes(self, last: Position, now: Position) -> list[Query]:
        where = self._condition()
        own = {OP: _OPERATION, POSITION: _POSITION}
        if self._is_dated:
            offset = int(now["offset"] or 0)
            offsets = int(last.get("offset", offset) or 0), offset
            time = commit_time(self.connection, "[__$start_lsn]", (_lsn(last), _lsn(now)), offsets)
            own[POSITION] += f" + '@' + {time}"
        queries = []
        for instance, _, span in self._spans(last, now):
            if obstacle := self._lacks_filter(instance):
                raise TableError(
                    f"{obstacle} in its capture instance {instance.name}. Choose another read, or "
                    "have a second instance capture that column and then run sync --reload.",
                    Code.READER_UNAVAILABLE,
                )
            values = {column.name: bracket(column.name) for column in self.selection.columns}
            table = ChangeTable(self, instance)
            values |= {column.name: own_name(column) for column in table.borrowed}
            rest = f"FROM {table.rows(span, after=_lsn(last))}"
            if not where:
                queries.append(Query(values, rest, own))
                continue
            # Of a row that is outside `where`, only the key leaves the server.
            key = {column.name: values[column.name] for column in self.selection.key}
            outside = f"CASE WHEN ({where}) THEN 1 ELSE 0 END = 0"
            queries.append(Query(values, rest + all_of(where), own))
            queries.append(Query(key, rest + all_of(outside), own | {OP: "N'delete'"}))
        return queries

    def confirm_questions(self) -> list[Question]:
        return [capture_of()]

    def confirm(self, last: Position, after: DatabaseFacts) -> Gap | None:
        return _gap(last, after.capture(self.definition.entry))

    def label(self, position: Position) -> str:
        return str(position["lsn"])

    def _condition(self) -> str | None:
        """Which changes are of rows that a load would bring."""
        where = self.settings.where
        if self.policy_call:
            is_seen = f"EXISTS (SELECT 1 FROM {self.policy_call} AS _drift_seen)"
        elif self._asks_the_table:
            same = same_key(self, "_drift_seen", bracket(self.definition.entry.name))
            is_seen = f"EXISTS (SELECT 1 FROM {self.table} AS _drift_seen WHERE {same})"
        else:
            return where
        return f"({where}) AND {is_seen}" if where else is_seen

    def _spans(self, last: Position, now: Position) -> Iterator[tuple[CaptureInstance, str, str]]:
        """The old instance below the new one's start, and the new one from there."""
        old, new = _instance_of(last, self._capture), self._instance(last)
        first, final = _lsn(last) + 1, _lsn(now)
        border = first if old in (new, None) else max(first, new.start or 0)
        earlier = [(old, first, min(border - 1, final))] if old and border > first else []
        for instance, low, high in (*earlier, (new, border, final)):
            bounds = " AND ".join(binary(lsn.to_bytes(10)) for lsn in (low, high))
            table = f"{change_table(instance)} AS ct"
            yield instance, table, f"ct.[__$start_lsn] BETWEEN {bounds}"


def enabling_sql(entry: Entry, instance: str | None = None) -> str:
    return (
        f"EXEC sys.sp_cdc_enable_table @source_schema = {text(entry.schema)}, "
        f"@source_name = {text(entry.name)}, @role_name = NULL"
        + (f", @capture_instance = {text(instance)}" if instance else "")
    )


def granting_sql(instance: str, login: str) -> str:
    """A grant on the whole schema would open the changes of every table."""
    return f"GRANT SELECT ON cdc.{bracket(instance + '_CT')} TO {bracket(login)}"


def _is_stale(capture: Capture, limit: timedelta) -> bool:
    return capture.lag is None or capture.lag > limit or not _started(capture)


def _started(capture: Capture) -> list[CaptureInstance]:
    return [instance for instance in capture.instances if instance.start]


def _lsn(position: Position) -> int:
    return int(str(position["lsn"]), 16)


def _instance_of(last: Position, capture: Capture) -> CaptureInstance | None:
    return next((each for each in capture.instances if each.identity == last["instance"]), None)


def _gap(last: Position, capture: Capture | None) -> Gap | None:
    instance = capture and _instance_of(last, capture)
    if not (capture and instance and instance.start):
        return Gap("the capture instance was disabled, and its unread changes with it")
    if (capture.newest or 0) < int(str(last["captured"]), 16):
        return RESTORED
    return CLEANED_UP if instance.start > _lsn(last) + 1 else None
