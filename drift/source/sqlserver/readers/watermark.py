"""Readers that go by a column whose value rises whenever its row changes."""

from datetime import datetime, timedelta
from functools import cache, cached_property, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from drift.codes import Code
from drift.errors import TableError
from drift.schema.declared import DATE_AND_TIME, DECIMALS, INTEGERS
from drift.schema.lake_types import TEMPORAL
from drift.schema.positions import Gap, Position
from drift.source.sqlserver.catalog import SourceColumn
from drift.source.sqlserver.database import DatabaseFacts
from drift.source.sqlserver.questions import Question
from drift.source.sqlserver.readers.base import RESTORED, Query, Reader, was_restored
from drift.source.sqlserver.tsql import all_of, binary, bracket, text
from drift.source.sqlserver.types import encode

DEFAULT_LOOKBACK = timedelta(minutes=15)
_EARLIEST = datetime(1900, 1, 1)  # that every date type can hold


class Watermark(Reader):
    name = "watermark"

    @property
    def column(self) -> SourceColumn:
        rowversions = (c for c in self.selection.columns if c.declared.name == "rowversion")
        return self.selection.watermark or next(rowversions)

    @property
    def unindexed(self) -> list[tuple[SourceColumn, ...]]:
        # The indexes below a view are not known.
        is_table = not self.definition.entry.is_result
        is_scanned = is_table and self.column.column_id not in self.definition.seekable
        return [*super().unindexed, *[(self.column,)] * is_scanned]

    def unreported(self, last: Position | None) -> tuple[SourceColumn, ...]:
        """With the key, the watermark shows each row that has gone, or has come too late."""
        if self.settings.on_delete == "ignore":  # The target has other keys than the source.
            return ()
        if not self.definition.entry.is_result:
            return (self.column,)
        # The values from below a view may change while their row's watermark does not. Those that
        # take a read of all rows to compare are left to the proofs.
        selection = self.selection
        unread = {*selection.review.hashed, *(column.name for column in selection.json_columns)}
        return tuple(column for column in selection.columns if column.name not in unread)

    def gap(self, last: Position, now: Position) -> Gap | None:
        if was_restored(last, now):
            return RESTORED
        if last["column"] != now["column"]:
            return Gap("the watermark is another column or has another type", certain=False)
        return None

    def unread(self, last: Position) -> list[str]:
        is_same = last["column"] == self._position(None)["column"]
        return [query.rest for query in self.changes(last, last)] if is_same else []

    def _position(self, value: str | int | None) -> Position:
        if not (self.selection.key or self.settings.appends):
            raise TableError(
                "A watermark needs a key to merge by. Set primary_key, write: append or "
                "read: full.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        signature = f"{self.column.column_id} {self.column.declared}"
        return {"value": value, "column": signature, "fork": self.database.fork()}

    def _rows(self, condition: str | None) -> list[Query]:
        values = {column.name: bracket(column.name) for column in self.selection.columns}
        return [Query(values, f"FROM {self.table}{all_of(condition, self.settings.where)}")]


class Rowversion(Watermark):
    """Exact: no row below MIN_ACTIVE_ROWVERSION() is still to be committed."""

    is_exact = True

    @cached_property
    def _counter(self) -> DatabaseFacts:
        """Each database counts its own rowversions, and a view may show another's."""
        base = self.definition.base_of(self.column.name)
        if base and not base.server:
            return self.database.of_database(base.database)
        # Unless deletes are ignored, each run's checksum finds what a wrong counter passes over.
        if base or (self.definition.entry.is_result and self.settings.on_delete == "ignore"):
            raise TableError(
                f"{self.column.name} comes from a linked server or from several tables, so nothing "
                "tells which of its values are still to be committed. Set read: full, or a "
                "watermark_column that is a time.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        return self.database

    def _position(self, value: str | int | None) -> Position:
        position = super()._position(value)
        if self._counter is self.database:
            return position
        column = f"{position['column']} in {self._counter.answers.connection.database}"
        return position | {"column": column, "fork": self._counter.fork()}

    def next_position(self, last: Position | None) -> Position:
        if self._counter.traits().is_secondary:
            raise TableError(
                "A secondary replica cannot tell which rowversions are still to be committed. "
                "Connect to the primary, or choose another read.",
                Code.READER_UNAVAILABLE,
            )
        return self._position(self._counter.rowversion())

    def gap(self, last: Position, now: Position) -> Gap | None:
        gap = super().gap(last, now)
        return gap or (RESTORED if int(now["value"] or 0) < int(last["value"] or 0) else None)

    def changes(self, last: Position, now: Position) -> list[Query]:
        return self._rows(self._since(last))

    def _since(self, last: Position) -> str:
        # No upper bound: a row that is read early is only read again.
        return f"{bracket(self.column.name)} >= {binary(int(last['value'] or 0).to_bytes(8))}"


class RisingValue(Watermark):
    """A time or a number. Ties, NULLs and the lookback are read again, and compared."""

    @property
    def _is_time(self) -> bool:
        return self.column.declared.name in TEMPORAL - {"time"}

    @property
    def _lookback(self) -> timedelta | int:
        given, declared = self.settings.lookback, self.column.declared
        is_whole = declared.name in INTEGERS or (declared.name in DECIMALS and not declared.scale)
        if not (self._is_time or is_whole):
            raise TableError(
                f"The watermark_column {self.column.name} is {declared}. Choose a rowversion, a "
                "date and time, or an integer.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        if given and isinstance(given, timedelta) != self._is_time:
            wanted = "a duration such as 15min" if self._is_time else "a plain number"
            raise TableError(
                f"{self.column.name} is {declared}, so lookback must be {wanted}.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        if self._is_time:
            return DEFAULT_LOOKBACK if given is None else given or timedelta(0)
        return given or 0

    def caveats(self, last: Position | None) -> list[str]:
        late = (
            f"a row that commits more than the lookback ({self._lookback}) late arrives only with "
            "its next proof (on_delete: ignore)"
        )
        return [*super().caveats(last), *[late] * (self.settings.on_delete == "ignore")]

    def position_questions(self, last: Position | None) -> list[Question]:
        name = bracket(self.column.name)
        # One row dated in the future must not carry the watermark past all others. The column's
        # zone is not known, so the earlier clock counts.
        past = self._is_time and f"{name} <= SYSDATETIME() AND {name} <= SYSUTCDATETIME()"
        value = last["value"] if last and last["column"] == self._position(None)["column"] else None
        if value and self._repeated(value):  # Once the clock is put back, it is in the future.
            past = f"({past}) OR {name} <= CONVERT({self.column.declared}, {text(str(value))}, 121)"
        # As text, since a decimal may have more digits than a bigint.
        highest = f"CONVERT(varchar(50), {encode(f'MAX({name})', self.column.declared)})"
        rest = f"FROM {self.table}{all_of(past or None, self.settings.where)}"
        return [Question(f"SELECT {highest} AS highest {rest}", texts="highest")]

    def next_position(self, last: Position | None) -> Position:
        self.database.traits()  # On a secondary, that keeps the position to one replica.
        highest = self.database.rows(*self.position_questions(last))[0].highest
        return self._position(highest if self._is_time or highest is None else int(highest))

    def gap(self, last: Position, now: Position) -> Gap | None:
        gap = super().gap(last, now)
        if gap or last["value"] is None:
            return gap
        if now["value"] is None or _ordinal(now["value"]) < _ordinal(last["value"]):
            return Gap("the watermark's highest value has fallen", certain=False)
        return None

    def changes(self, last: Position, now: Position) -> list[Query]:
        return self._rows(self._since(last))

    def resent_rows(self, now: Position) -> str:
        return self._since(now) or "1 = 1"

    def _since(self, position: Position) -> str | None:
        bound, name = self._bound(position["value"]), bracket(self.column.name)
        return bound and f"{name} >= {bound} OR {name} IS NULL"

    def _repeated(self, value: str | int) -> timedelta:
        if self.column.declared.name not in DATE_AND_TIME:
            return timedelta(0)
        return repeated_span(datetime.fromisoformat(str(value)[:19]))

    def _bound(self, value: str | int | None) -> str | None:
        lookback, declared = self._lookback, self.column.declared
        if value is None:
            return None
        if isinstance(lookback, int):
            return str(int(value) - lookback)
        # Cut to what every type holds exactly, so that no rounding lifts the bound past a row.
        moment = datetime.fromisoformat(str(value)[:19])
        lookback += self._repeated(value)
        if moment - _EARLIEST < lookback:
            return None
        length = {"date": 10, "smalldatetime": 16}.get(declared.name, 19)
        zone = str(value)[-7:] if declared.name == "datetimeoffset" else ""
        return f"CONVERT({declared}, {text(str(moment - lookback)[:length] + zone)}, 121)"


@lru_cache
def repeated_span(moment: datetime) -> timedelta:
    """How far a clock that shows this is soon put back, in any zone: the column's is unknown."""
    spans = [timedelta(0)]
    for zone in _zones():
        first, second = (zone.utcoffset(moment.replace(fold=fold)) for fold in (0, 1))
        spans.append((first or timedelta(0)) - (second or timedelta(0)))
    return max(spans)


@cache
def _zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in available_timezones()]


def _ordinal(value: str | int) -> float:
    if isinstance(value, int):
        return value
    moment = datetime.fromisoformat(value.replace(" +", "+").replace(" -", "-"))
    offset = moment.utcoffset() or timedelta(0)
    return (moment.replace(tzinfo=None) - _EARLIEST - offset).total_seconds()
