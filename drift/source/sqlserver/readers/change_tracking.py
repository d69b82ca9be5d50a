"""Change Tracking names the keys that changed; the table itself says what became of them."""

from datetime import timedelta
from functools import cached_property

from drift.codes import Code
from drift.errors import SchemaMoved, TableError
from drift.rows.key_forms import has_one_form
from drift.schema.columns import OP, POSITION, Column
from drift.schema.lake_types import lake_type
from drift.schema.positions import Gap, Position
from drift.source.sqlserver.catalog import column_list
from drift.source.sqlserver.database import DatabaseFacts, Tracking, tracking_of
from drift.source.sqlserver.failures import ON_A_SECONDARY, Denied
from drift.source.sqlserver.questions import Question
from drift.source.sqlserver.readers.base import CLEANED_UP, RESTORED, Query, Reader, was_restored
from drift.source.sqlserver.tsql import all_of, bracket

_AUDITS = 3
_RESET = Gap("the table was truncated, or its Change Tracking was switched off and on")


class ChangeTracking(Reader):
    name = "change_tracking"
    reports_changes = is_exact = True

    @cached_property
    def _tracking(self) -> Tracking:
        if self.database.traits().is_secondary:
            raise TableError(ON_A_SECONDARY, Code.READER_UNAVAILABLE)
        tracking = self.database.tracking(self.definition.entry)
        if tracking is None or tracking.version is None:
            remedy = (
                "run drift doctor, which prints the SQL that switches it on"
                if self.definition.primary_key
                else "give the table a primary key, which Change Tracking needs"
            )
            raise SchemaMoved(
                f"Change Tracking is off for this table. Choose another read, or {remedy}.",
                Code.READER_UNAVAILABLE,
            )
        if tracking.oldest is None:
            raise Denied(
                f"The login may not see this table's changes. Set read: full, or run: GRANT VIEW "
                f"CHANGE TRACKING ON {self.table} TO {bracket(self.connection.login)}"
            )
        if not self.has_primary_key:
            raise TableError(
                "Change Tracking names rows by the table's own primary key. Select that key and "
                "remove primary_key from the settings, or choose another read.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        return tracking

    @property
    def retention(self) -> timedelta | None:
        return self._tracking.retention

    def next_position(self, last: Position | None) -> Position:
        tracking = self._tracking
        now: Position = {
            "version": tracking.version,
            "begin": tracking.begin,
            "enabled": tracking.enabled,
            "fork": self.database.fork(),
        }
        if tracking.begin == tracking.version:
            now["size"] = tracking.size
        if last and "rows" in last and last["version"] == now["version"]:
            now["rows"] = last["rows"]
        return now

    def after_load(self, position: Position, count: int) -> Position:
        # A reset sets `begin` to the current version. While the two are equal, only a count tells.
        return {**position, "rows": count} if position["begin"] == position["version"] else position

    def gap(self, last: Position, now: Position) -> Gap | None:
        return RESTORED if was_restored(last, now) else _gap(last, self._tracking)

    def unread(self, last: Position) -> list[str]:
        oldest = f"CHANGE_TRACKING_MIN_VALID_VERSION({self.definition.entry.object_id})"
        return [
            f"FROM {self._changes_since(last)}",
            f"WHERE {oldest} > {int(last['version'] or 0)}",
        ]

    def unseen(self, last: Position, top: str) -> str:
        keys = (
            f"SELECT {top}{column_list(self.selection.key)} FROM {self._changes_since(last)} "
            "WHERE ct.SYS_CHANGE_OPERATION <> N'D'"
        )
        shown = f"SELECT 1 FROM {self.table} AS t WHERE {self._on}"
        return f"EXISTS (SELECT 1 FROM ({keys}) AS ct WHERE NOT EXISTS ({shown}))"

    def may_be_reset(self, last: Position) -> bool:
        return "rows" in last and last.get("size") != self._tracking.size

    def changes(self, last: Position, now: Position) -> list[Query]:
        key = [bracket(column.name) for column in self.selection.key]
        values = {column.name: f"t.{bracket(column.name)}" for column in self.selection.columns}
        for column, name in zip(self.selection.key, key, strict=True):
            # The table has the key's current spelling, which Change Tracking may not.
            values[column.name] = f"COALESCE(t.{name}, ct.{name})"
        own = {
            OP: f"CASE WHEN t.{key[0]} IS NULL THEN N'delete' "
            "WHEN ct.SYS_CHANGE_OPERATION = N'I' THEN N'insert' ELSE N'update' END",
        }
        if self._needs_positions:
            own[POSITION] = "ct.SYS_CHANGE_VERSION"
        rest = f"FROM {self._changes_since(last)} LEFT JOIN {self._rows} ON {self._on}"
        if self.is_locking:  # The join may miss a row that moves. The next run then brings it.
            rest += (
                f" WHERE t.{key[0]} IS NOT NULL OR ct.SYS_CHANGE_OPERATION = N'D' "
                f"OR NOT EXISTS (SELECT 1 FROM {self._rows} WHERE {self._on})"
            )
        return [Query(values, rest, own)]

    def changes_to_keep(self, last: Position, now: Position) -> list[Query]:
        """The keys alone. One that has changed again since `now` is left to the next run."""
        values = {column.name: f"ct.{bracket(column.name)}" for column in self.selection.key}
        is_due = f"ct.SYS_CHANGE_VERSION <= {int(now['version'] or 0)}"
        return [Query(values, f"FROM {self._changes_since(last)} WHERE {is_due}")]

    @property
    def _needs_positions(self) -> bool:
        """A log stores them. Otherwise they only pick the newest of a key that comes twice."""
        key = (Column(c.name, lake_type(c.declared), c.declared) for c in self.selection.key)
        is_plain = has_one_form(list(key)) and not (
            self.selection.masked or self.selection.overrides
        )
        return self.settings.logs_changes or self.is_locking or not is_plain

    def confirm_questions(self) -> list[Question]:
        return [tracking_of()]

    def confirm(self, last: Position, after: DatabaseFacts) -> Gap | None:
        for _ in range(_AUDITS):
            if not (tracking := after.tracking(self.definition.entry)):
                return _RESET
            is_as_loaded = (tracking.version, tracking.size) == (last["version"], last.get("size"))
            if (gap := _gap(last, tracking)) or "rows" not in last or is_as_loaded:
                return gap
            gap = self._audit(last)
            # Under locks, the counts are of different moments if anything was committed meanwhile.
            if not (gap and self.is_locking) or self._version() == tracking.version:
                return gap
            after = self.database.later()
        return Gap("its rows could not be counted for a truncate, as writers went on", False)

    def _version(self) -> int:
        return int(self.connection.rows("SELECT CHANGE_TRACKING_CURRENT_VERSION() AS v")[0].v or 0)

    def label(self, position: Position) -> str:
        return f"{int(position['version'] or 0):019d}"

    def _audit(self, last: Position) -> Gap | None:
        """Each row that was loaded is either still there untouched, or among the changes."""
        untouched, changed, updated = self.connection.rows(
            f"SELECT (SELECT COUNT_BIG(*) FROM {self._rows} WHERE NOT EXISTS "
            f"(SELECT 1 FROM {self._changes_since(last)} WHERE {self._on})) AS untouched, "
            f"(SELECT COUNT_BIG(*) FROM {self._changes_since(last)}) AS changed, "
            f"(SELECT COUNT_BIG(*) FROM {self._changes_since(last)} "
            "WHERE ct.SYS_CHANGE_OPERATION = N'U') AS updated",
            snapshot=self.uses_snapshot,
        )[0]
        loaded = int(last["rows"] or 0)
        if not untouched <= loaded <= untouched + changed:
            return _RESET
        if loaded and not (untouched or updated):
            return Gap("none of the loaded rows is left, as after a truncate", certain=False)
        return None

    def _changes_since(self, last: Position) -> str:
        return f"CHANGETABLE(CHANGES {self.table}, {int(last['version'] or 0)}) AS ct"

    @property
    def _rows(self) -> str:
        if not self.settings.where:
            return f"{self.table} AS t"
        names = column_list(self.selection.columns)
        return f"(SELECT {names} FROM {self.table}{all_of(self.settings.where)}) AS t"

    @property
    def _on(self) -> str:
        names = (bracket(column.name) for column in self.selection.key)
        return " AND ".join(f"t.{name} = ct.{name}" for name in names)


def _gap(last: Position, tracking: Tracking) -> Gap | None:
    version = int(last["version"] or 0)
    if tracking.version is None or tracking.oldest is None:
        return _RESET
    if version > tracking.version:
        return RESTORED
    was_enabled_again = last["enabled"] and tracking.enabled and last["enabled"] != tracking.enabled
    if last["begin"] != tracking.begin or was_enabled_again:
        return _RESET
    return CLEANED_UP if version < tracking.oldest else None
