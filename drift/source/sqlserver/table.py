"""Reading one table: all rows, its changes or a few columns, staged and with checked types."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, reduce
from itertools import takewhile
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from drift.codes import Code
from drift.errors import SchemaMoved
from drift.rows.hashes import fingerprint
from drift.rows.key_forms import NOT_PLAIN
from drift.rows.keys import Key, exact, surplus_rows
from drift.schema.columns import OP, POSITION, Column, Shape, digit_name
from drift.schema.lake_types import SPELT, lake_type
from drift.schema.positions import Gap, Position
from drift.source.sqlserver import surrogates, wire
from drift.source.sqlserver.catalog import SourceColumn, row_count
from drift.source.sqlserver.checks import check_columns, check_key, observe_types
from drift.source.sqlserver.database import DatabaseFacts
from drift.source.sqlserver.digits import Digits, any_filled, has_digit, has_digits, has_seven
from drift.source.sqlserver.masks import check_masks
from drift.source.sqlserver.policies import HiddenRows
from drift.source.sqlserver.ranges import SMALLEST_RANGE, find_bounds, predicates, range_column
from drift.source.sqlserver.readers.base import Query, Reader
from drift.source.sqlserver.readers.choice import choose
from drift.source.sqlserver.sample import SAMPLE_ROWS, sample_from
from drift.source.sqlserver.tsql import all_of, bracket
from drift.spark.arrow import from_table
from drift.spark.extract import Coverage, Extract
from drift.spark.failures import Refused
from drift.spark.sql import quote
from drift.spark.stage import DRIVER_ROWS, stage, stage_and_sum

_T = TypeVar("_T")
_OPERATIONS = ("insert", "update", "delete")
_FIRST_ROWS = 2000


@dataclass(frozen=True)
class TableRead:
    """What is asked of the server for one batch."""

    columns: Sequence[SourceColumn]
    queries: Sequence[Query]
    coverage: Coverage


@dataclass(frozen=True)
class Digests:
    sent: str  # of the rows that this read has brought
    to_resend: str  # of those that the next read will bring if nothing changes


@dataclass(frozen=True)
class Fetched:
    """The answer to a read that was made in a group."""

    read: TableRead
    rows: pa.Table  # the table's columns as they are sent, and then the reader's own
    after: DatabaseFacts  # as they were once the rows had been read
    digests: Digests | None = None  # for a reader that sends unchanged rows again


class SourceTable:
    def __init__(
        self,
        full: Reader,
        spark: SparkSession,
        fetched: Fetched | None,
        digits: Digits,
        *,
        is_cached: bool,
        has_stored_rows: Callable[[], bool],
        before: str | None,
        position: Position | None,
        as_stored: Callable[[Column], Column],
    ) -> None:
        self._spark, self._fetched, self._is_cached = spark, fetched, is_cached
        self._connection, self._settings = full.connection, full.settings
        self._has_stored_rows = has_stored_rows
        self.entry, self.selection = full.definition.entry, full.selection
        self.widest = full.connection.server.gate.widest
        self.reader, self.reason = choose(full, before)
        self.digits, self._as_stored = digits, as_stored
        last = position if before == self.reader.name else None
        self.hidden_rows = HiddenRows(self.reader, last, is_cached)
        self._needs_bytes = False  # once U+FFFD has arrived
        self._after: DatabaseFacts | None = None  # of the last read, if that was made in a group

    def read_at(self) -> datetime:
        """By the server's clock, a moment after the last read."""
        return (self._after or self.reader.database.later()).clock().now

    def shape(self, columns: Sequence[SourceColumn]) -> Shape:
        """Before `type_overrides`, but for those that the server can give as text itself."""
        key = tuple(column.name for column in self.selection.key)
        return Shape(tuple(map(self._typed, columns)), key, self.entry.identity)

    def _typed(self, column: SourceColumn) -> Column:
        name, declared, secret = column.name, column.declared, self._settings.hash_key
        if secret and name in self.selection.review.hashed:
            hashed = Column(name, "string", declared, column.column_id, fingerprint(secret))
            return self._as_stored(hashed)
        as_text = self.selection.overrides.get(name) == "string"
        declared = SPELT.get(declared.name, declared) if as_text else declared
        keeps_digit = self.digits.is_kept and has_seven(declared) and not as_text
        type_ = lake_type(declared, as_text=as_text)
        return Column(name, type_, declared, column.column_id, keeps_digit=keeps_digit)

    def find_digits(self, names: Sequence[str], *, in_sample: bool = False) -> None:
        """Ask the server which of these columns have a seventh digit in any row."""
        if not names:
            return
        tests = (
            f"CASE WHEN {has_digit(name)} THEN 1 ELSE 0 END AS c{i}" for i, name in enumerate(names)
        )
        rows = f"SELECT {f'TOP {_FIRST_ROWS} ' * in_sample}{', '.join(tests)} {self.from_where()}"
        most = ", ".join(f"MAX(c{i}) AS d{i}" for i in range(len(names)))
        (found,) = self._connection.rows(f"SELECT {most} FROM ({rows}) AS digits")
        self.digits.found |= {name for name, has in zip(names, found, strict=True) if has}

    def estimate(self) -> int:
        if self.entry.is_result:
            return self.count()
        return int(
            self._connection.rows(f"SELECT {row_count(self.entry.object_id)} AS n")[0].n or 0
        )

    def count(self) -> int:
        return int(self._connection.rows(f"SELECT COUNT_BIG(*) AS n {self.from_where()}")[0].n)

    @property
    def can_share(self) -> bool:
        """Whether its reads are quick, need no check of their own, and have no secret."""
        selection = self.selection
        has_unchecked_key = selection.key and not selection.is_key_indexed
        is_guarded = selection.masked or selection.review.hashed
        is_slow = self.entry.is_result or self.reader.is_scanned
        return not (self._is_cached or is_slow or has_unchecked_key or is_guarded)

    def all_rows(self) -> TableRead:
        """For a table that is too small to be read in ranges."""
        columns = self.selection.columns
        return TableRead(columns, [self._query(columns, "", [])], "complete")

    def changes(self, last: Position, now: Position) -> TableRead:
        reader = self.reader
        coverage: Coverage = "history" if reader.keeps_history else "changes"
        return TableRead(self.selection.columns, reader.changes(last, now), coverage)

    def read_all(self) -> Extract:
        return self._read_table(self.selection.columns)

    def read_unstaged(self, use: Callable[[Extract], _T]) -> _T:
        """All rows, with a rough count. `use` may run one action on them."""
        self.hidden_rows.rule_out(is_whole=True)
        columns = self.selection.columns
        query = self._query(columns, "", self._ranges())
        self.find_digits(self.digits.undecided(self.shape(columns)), in_sample=True)

        def hand_over(shape: Shape) -> _T:
            rows = surrogates.failing_in_doubt(self._frame(shape, query), shape)
            rows = self.digits.failing_at_more(rows, shape)
            return use(self.digits.settled(Extract(rows, shape, self.entry.size, "complete")))

        try:
            if not self._needs_bytes:
                return self._checked(columns, [query], hand_over)
        except Refused as error:
            if error.code is not Code.PASSING_FAILURE:
                raise
        self._needs_bytes = True
        return use(self.read_all())

    def read_columns(self, names: Collection[str], *, if_filled: bool) -> Extract | None:
        """The key and these columns. `if_filled` leaves out the rows where all of them are NULL."""
        own = (column.name for column in self.selection.columns)
        filled = any_filled(names, own) if if_filled else ""
        if filled and not self._connection.rows(
            f"SELECT TOP 1 1 AS found {self.from_where(filled)}"
        ):
            return None
        key = self.selection.key
        columns = [
            c
            for c in self.selection.columns
            if c in key or {c.name, digit_name(c.name)} & set(names)
        ]
        return self._read_table(columns, filled)

    def read_changes(
        self, last: Position, now: Position, *, to_keep: bool = False
    ) -> Extract | Gap:
        reader, read = self.reader, self.changes(last, now)
        read = replace(read, queries=reader.changes_to_keep(last, now)) if to_keep else read
        extract = self._read(read, is_whole=False)
        gap = reader.confirm(last, self._after or reader.database.later())
        # Under Change Tracking and CDC, a table whose name is now another's shows as a gap.
        may_be_replaced = not self._after and (gap or not reader.reports_changes)
        is_same = f"SELECT 1 AS one WHERE {self.entry.has_its_name}"
        if may_be_replaced and not self._connection.rows(is_same):
            raise SchemaMoved(
                "The table was replaced while it was read. The next run reloads it.",
                Code.PASSING_FAILURE,
            )
        if gap:
            return gap
        # Of the changes that Change Tracking sends, only each key's last is kept anyway.
        if reader.reports_changes and not reader.keeps_history:
            return extract
        return self.without_repeats(extract, in_ranges=False)

    def read_sample(self) -> Extract:
        """It is complete if the table has no more rows than a sample."""
        if self._fetched and self._fetched.read == self.all_rows():
            return self._read(self._fetched.read, is_whole=False)
        columns = self.selection.columns
        is_spread = self.selection.is_key_indexed and self.entry.size > SAMPLE_ROWS
        key, where = self.selection.key if is_spread else (), self._settings.where
        rest = sample_from(self._connection, self.entry, columns=columns, key=key, where=where)
        extract = self._read(
            TableRead(columns, [replace(self._query(columns, "", ()), rest=rest)], "changes"),
            is_whole=False,
        )
        is_all = not is_spread and extract.count < SAMPLE_ROWS
        return replace(extract, coverage="complete") if is_all else extract

    @cached_property
    def range_key(self) -> tuple[SourceColumn, ...]:
        """By any but the clustered columns, each range would be a scan of the whole table.

        It takes a key to find a row that moves from range to range, and so is read twice.
        """
        clustered = self.reader.definition.clustered if self.selection.is_key_indexed else ()
        # The bounds are values, and are stored.
        usable = {
            column.column_id: column
            for column in self.selection.columns
            if not (column.is_masked and self._settings.allow_masked)
            if column.name not in self.selection.review.hashed
        }
        columns = tuple(usable[each] for each in takewhile(usable.__contains__, clustered))
        # With no position, a row that moves between ranges would be missing after every run.
        return (
            columns if self.reader.name != "full" or set(columns) <= set(self.selection.key) else ()
        )

    def bounds(self, count: int) -> list[str]:
        return find_bounds(self._connection, self.entry, self.range_key, count)

    def may_repeat(self, *, in_ranges: bool) -> bool:
        """Ranges are read at different moments, whatever the isolation level."""
        moves = in_ranges and not set(self.range_key) <= set(self.selection.key)
        return bool(self.selection.key) and (moves or self.reader.is_locking)

    def without_repeats(self, extract: Extract, *, in_ranges: bool) -> Extract:
        """Either copy will do: the row changed after the position was taken, so it comes again."""
        return self._each_key_once(extract) if self.may_repeat(in_ranges=in_ranges) else extract

    def _each_key_once(self, extract: Extract) -> Extract:
        rows = extract.rows
        names = [*extract.shape.key, *[POSITION] * (POSITION in rows.columns)]
        if extract.count < 2 or not surplus_rows(rows, exact(names)):
            return extract
        alike = ", ".join(map(quote, names))
        copy = f"row_number() OVER (PARTITION BY {alike} ORDER BY 1) AS _drift_copy"
        rows = rows.selectExpr("*", copy).where("_drift_copy = 1").drop("_drift_copy")
        rows, count = stage(rows, are_many=extract.count > DRIVER_ROWS)
        return replace(extract, rows=rows, count=count, reported=None)

    def read_ranges(self, ranges: Sequence[str]) -> Extract:
        """The rows in some of the ranges; all rows if there are none."""
        columns = self.selection.columns
        extract = self._read(TableRead(columns, [self._query(columns, "", ranges)], "changes"))
        return self.digits.settled(extract, with_undecided=True)

    def read_keys(self, columns: Sequence[SourceColumn], queries: Sequence[Query]) -> Extract:
        return self._read(TableRead(columns, queries, "changes"))

    def read_where(
        self, conditions: Sequence[tuple[str, Sequence[str]]], names: Collection[str] | None = None
    ) -> Extract:
        """The rows that meet one of the conditions, each of which may be cut into ranges."""
        columns = [c for c in self.selection.columns if names is None or c.name in names]
        queries = [self._query(columns, *each) for each in conditions]
        extract = self._read(TableRead(columns, queries, "changes"))
        may_repeat = queries[1:] or queries[0].predicates or self.reader.is_locking
        return self._each_key_once(extract) if may_repeat and self.selection.key else extract

    def _read_table(self, columns: Sequence[SourceColumn], condition: str = "") -> Extract:
        query = self._query(columns, condition, self._ranges())
        extract = self._read(TableRead(columns, [query], "changes" if condition else "complete"))
        return self.without_repeats(extract, in_ranges=bool(query.predicates))

    def _ranges(self) -> list[str]:
        return predicates(self.bounds(min(self.widest, self.entry.size // SMALLEST_RANGE)))

    def _query(
        self, columns: Sequence[SourceColumn], condition: str, ranges: Sequence[str]
    ) -> Query:
        key = self.range_key if ranges else ()
        own = {range_column(i): bracket(column.name) for i, column in enumerate(key)}
        return Query(
            {c.name: bracket(c.name) for c in columns}, self.from_where(condition), own, ranges
        )

    def _read(self, read: TableRead, *, is_whole: bool = True) -> Extract:
        """`is_whole` says that a stored row which it does not bring may be taken for deleted."""
        fetched = self._fetched if self._fetched and self._fetched.read == read else None
        self._after = fetched.after if fetched else None
        if fetched:
            extract = self.digits.settled(self._from_group(fetched))
        else:
            extract = self._read_alone(read.columns, read.queries, read.coverage)
        count = extract.count if extract.is_complete and not self._settings.where else None
        self.hidden_rows.rule_out(is_whole=is_whole, count=count, is_alone=not fetched)
        if is_whole and not extract.count:
            self.hidden_rows.rule_out_emptying(self._has_stored_rows)
        if count is not None and count < self.entry.size // 2 and not self._is_cached:
            # The catalog had more rows when the run began, so a policy may have come since.
            later = replace(self.reader, database=self.reader.database.later())
            HiddenRows(later, None).rule_out(is_whole=True)
        return extract

    def _from_group(self, fetched: Fetched) -> Extract:
        shape, query = self.shape(fetched.read.columns), fetched.read.queries[0]
        sent = fetched.rows.rename_columns([*wire.aliases(shape), *query.own])
        rows = wire.decoded(self.reader, from_table(self._spark, sent), shape, query)
        undecided = (pair for pair in wire.aliases(shape).items() if pair[1].keeps_digit)
        self.digits.found |= {c.name for alias, c in undecided if has_digits(sent[alias])}
        reported = None
        if self.reader.is_exact and OP in query.own:
            reported = dict.fromkeys(_OPERATIONS, 0) | Counter(sent[OP].to_pylist())
        uncertain = Key.of(shape.key_columns).uncertain
        texts = (sent[alias] for alias, c in wire.aliases(shape).items() if c.name in uncertain)
        is_odd = any(pc.any(pc.match_substring_regex(each, NOT_PLAIN)).as_py() for each in texts)
        extract = Extract(rows.coalesce(1), shape, len(sent), fetched.read.coverage)
        return replace(extract, reported=reported, has_plain_keys=not is_odd)

    def _read_alone(
        self, columns: Sequence[SourceColumn], queries: Sequence[Query], coverage: Coverage
    ) -> Extract:
        def read(shape: Shape) -> Extract:
            may_doubt = surrogates.text_columns(shape) and not self._needs_bytes
            terms = {"doubts": surrogates.is_in_doubt(shape)} if may_doubt else {}
            is_feed = self.reader.is_exact and all(OP in query.own for query in queries)
            terms |= {op: f"{OP} = '{op}'" for op in _OPERATIONS if is_feed}
            terms |= self.digits.terms(shape)
            key = Key.of(shape.key_columns)
            terms |= {"odd keys": f"NOT {key.is_plain}"} if key.uncertain else {}
            is_large = coverage == "complete" and self.entry.size > DRIVER_ROWS
            parts = []
            # One by one: a union would run its parts side by side, past the cap.
            for query in queries:
                many = is_large or bool(query.predicates)
                parts.append(stage_and_sum(self._frame(shape, query), terms, are_many=many))
                self.digits.take_in(shape, parts[-1].sums)
                if parts[-1].sums.get("doubts"):
                    self._needs_bytes = True
                    return read(shape)
            rows = reduce(lambda left, right: left.union(right), (part.rows for part in parts))
            reported = {op: sum(p.sums[op] for p in parts) for op in _OPERATIONS if is_feed}
            count = sum(part.size for part in parts)
            is_odd = any(part.sums.get("odd keys") for part in parts)
            extract = Extract(rows, shape, count, coverage, reported=reported or None)
            return self.digits.settled(replace(extract, has_plain_keys=not is_odd))

        extract = self._checked(columns, queries, read)
        if self._needs_bytes:
            return surrogates.require_valid(extract, appends=self._settings.logs_changes)
        return extract

    def check_access(self) -> None:
        """Raise if a query could get a mask, or by an old name a column that is left out."""
        check_masks(self.reader)

    def _checked(
        self, columns: Sequence[SourceColumn], queries: Sequence[Query], read: Callable[[Shape], _T]
    ) -> _T:
        self.check_access()
        check_key(self.reader)
        self.reader.database.traits()  # Not within the attempt, which holds its connections.
        columns = observe_types(self.reader, columns)
        shape = self.shape(columns)
        widest = max(len(query.predicates) or 1 for query in queries)
        outcome = self._connection.attempt(lambda: read(shape), connections=widest)
        check_columns(self.reader)
        if observe_types(self.reader, columns) != columns:
            raise SchemaMoved(
                "A column changed its type while it was read. Run again.", Code.PASSING_FAILURE
            )
        return outcome

    def _frame(self, shape: Shape, query: Query) -> DataFrame:
        sql = wire.select(shape, query, as_bytes=self._needs_bytes)
        rows = self._connection.frame(
            sql, query.predicates, snapshot=self.reader.uses_snapshot, spark=self._spark
        )
        # It is one partition anyway. Told so, Spark counts and sorts it with no shuffle.
        rows = rows if query.predicates else rows.coalesce(1)
        return wire.decoded(self.reader, rows, shape, query, as_bytes=self._needs_bytes)

    def from_where(self, condition: str = "") -> str:
        """T-SQL for those of its rows that `where` takes, and that meet the condition."""
        return f"FROM {self.entry.sql_name}{all_of(self._settings.where, condition)}"
