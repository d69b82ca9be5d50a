"""How a SQL Server table stands against its saved position. No row is read here."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from pyspark.sql import SparkSession

from drift.config import TableSettings
from drift.config.names import Table
from drift.errors import TableError
from drift.planning.facts import SourceFacts
from drift.planning.groups import MOST_ROWS
from drift.rows.keys import Key
from drift.rows.overrides import overridden_shape
from drift.schema.columns import Shape, is_digit
from drift.schema.events import SchemaEvent
from drift.schema.positions import Gap, Position
from drift.source.exclusions import Hints, Review
from drift.source.lineage import Lineage
from drift.source.old_hashes import hashed_as_stored
from drift.source.protocol import Size
from drift.source.sqlserver.cache import SchemaCache
from drift.source.sqlserver.catalog import Definition
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.database import DatabaseFacts
from drift.source.sqlserver.digits import Digits, without_digits
from drift.source.sqlserver.groups import Member
from drift.source.sqlserver.kept import to_keep, without_unsupported
from drift.source.sqlserver.masks import check_masks
from drift.source.sqlserver.progress import progress_of
from drift.source.sqlserver.questions import Answers, Question
from drift.source.sqlserver.readers.base import Reader
from drift.source.sqlserver.results import with_lasting_ids
from drift.source.sqlserver.selection import select
from drift.source.sqlserver.table import Fetched, SourceTable
from drift.spark.extract import FEW_ROWS, Extract
from drift.state.model import Progress, TableState
from drift.state.waiting import Kept, KeptPart

_FEW_COLUMNS = 20  # A wider row counts as several.
# In a position, the digest of the rows that its next read will bring if nothing changes.
_WRITTEN = "written"


@dataclass(frozen=True, eq=False)
class TableAtPosition:
    spark: SparkSession  # the session of its target
    connection: Connection
    cache: SchemaCache
    database: DatabaseFacts
    name: Table
    settings: TableSettings
    state: TableState
    read_part: Callable[[KeptPart], Extract]
    has_stored_rows: Callable[[], bool]  # in its target
    is_newcomer: bool = False  # a pattern found it after that pattern's first run
    hints: Callable[[Definition, Lineage], Hints] | None = None
    properties: Mapping[str, str] = field(default_factory=dict)  # that its target is to have
    fetched: Fetched | None = None  # what a group has read for it
    is_keeping: bool = False  # it has only the columns that a stopped table may keep

    def at(self, state: TableState) -> Self:
        return replace(self, state=state)

    def afresh(self, *, definition: bool = False) -> Self:
        if definition:
            self.cache.refresh(self.name)
        return replace(self, database=DatabaseFacts(Answers(self.connection)), fetched=None)

    @cached_property
    def table(self) -> SourceTable:
        definition = with_lasting_ids(self.cache.definition(self.name), self.state.names)
        definition = without_unsupported(definition) if self.is_keeping else definition
        lineage = self.cache.lineage(definition) if self.settings.guarded else Lineage()
        selection = select(
            definition,
            self.settings,
            self.state.names,
            hints=self.hints(definition, lineage) if self.hints else None,
            approved=self.state.approved,
            synced=self.state.shape,
            retired=self.state.retired,
            lineage=lineage,
        )
        if self.is_keeping:
            selection = to_keep(selection, keys_only=self.state.reader == "change_tracking")
        return SourceTable(
            Reader(self.connection, self.database, definition, selection, self.settings),
            self.spark,
            self.fetched,
            Digits(self.state.shape, self.state.retired, self.settings.seventh_digit == "keep"),
            position=self.state.position,
            is_cached=self.cache.may_be_stale(self.name),
            has_stored_rows=self.has_stored_rows,
            before=self.state.reader if self.state.position else None,
            as_stored=lambda each: hashed_as_stored(each, self.state, definition.entry.identity),
        )

    @cached_property
    def _successor(self) -> Self | None:
        """The same table under the reader that it takes once Change Tracking is read to its end.

        That reader's position is taken before the last read, as before a load, so no change
        falls between the two.
        """
        if self.table.reader.name != "change_tracking" or not self.table.entry.has_cdc:
            return None
        fresh = self.at(replace(self.state, position=None))
        return fresh if fresh.table.reader.name == "cdc" else None

    @property
    def _events(self) -> Iterator[SchemaEvent]:
        yield from self.table.selection.events
        if self._successor:
            reader, reason = self._successor.reader
            note = f"{self.state.reader} became {reader}: {reason}"
            yield SchemaEvent("reader", action=reader, note=note)

    @property
    def reader(self) -> tuple[str, str]:
        return self.table.reader.name, self.table.reason

    @property
    def last(self) -> Position | None:
        return self.state.position if self.state.reader == self.table.reader.name else None

    @cached_property
    def now(self) -> Position | None:
        if self.table.reader.position_questions(self.last):
            check_masks(self.table.reader)  # A masked position would be no position at all.
        now = self.table.reader.next_position(self.last)
        digests = self.fetched and self.fetched.digests
        return now | {_WRITTEN: digests.to_resend} if now and digests else now

    @cached_property
    def shape(self) -> Shape:
        shape = self.table.shape(self.table.selection.columns)
        return overridden_shape(self.table.digits.shape(shape), self.table.selection.overrides)

    @cached_property
    def _progress(self) -> Progress:
        more = (*sorted((self._comments or {}).items()), *sorted(self.properties.items()))
        return progress_of(
            self.table.reader, without_digits(self.shape), self.now, more, self.cache.place
        )

    @property
    def _comments(self) -> dict[str, str] | None:
        return self.database.comments(self.table.entry) if self.settings.comments else None

    @property
    def _size(self) -> Size:
        entry, weight = self.table.entry, max(1, len(self.table.selection.columns) / _FEW_COLUMNS)
        if entry.size * weight > FEW_ROWS:
            return "large"
        # A cached size may be years old.
        return "unknown" if self.cache.may_be_stale(self.name) or entry.is_result else "small"

    def review(self) -> Review:
        return self.table.selection.review

    def facts(self) -> SourceFacts:
        table, selection, settings = self.table, self.table.selection, self.settings
        table.reader.caveats(self.last)  # Raises, before any row is read, if it cannot serve.
        needs_checks = (
            selection.overrides
            or selection.is_guarded  # Its rows count only once their names are confirmed.
            or selection.json_columns
            or selection.cluster_by
            or selection.partition_by  # A writer may sample the rows to plan its partitions.
            or settings.model
            or settings.expectations
            or settings.contract_of("").discards
            or self.state.quarantined
            or (self.is_newcomer and not self.state.revision)
            or any(Key.of(self.shape.key_columns).collations)
        )
        return SourceFacts(
            self._progress,
            self.shape,
            reason=table.reason,
            events=tuple(self._events),
            gap=self.gap(),
            kept_from=kept.start if (kept := self._kept_alone) else "",
            is_stale=self.cache.may_be_stale(self.name),
            reports_changes=table.reader.reports_changes,
            is_exact=table.reader.is_exact,
            has_cdc=table.entry.has_cdc,
            lag_seconds=table.reader.lag_seconds,
            estimate=table.entry.size,
            is_large=table.entry.size > FEW_ROWS,
            has_ranges=bool(table.range_key),
            needs_no_checks=not needs_checks,
        )

    def gap(self) -> Gap | None:
        synced = self.state.shape
        if self.settings.logs_changes and self.state.position and not self.last:
            return self._former_gap()
        if not (synced and self.last and self.now):
            return None
        # A query goes by the name of its entry, which changes with the table's other targets.
        entry = self.table.entry
        is_rebuilt = synced.identity != entry.identity and not (entry.query or self._elsewhere())
        return Gap("the table was rebuilt") if is_rebuilt else self.feed_gap()

    def _former_gap(self) -> Gap | None:
        """What a log or a history had lost under its last reader is lost under any other."""
        if self.state.reader in ("cdc", "change_tracking"):
            settings = self.settings.model_copy(update={"read": self.state.reader})
            with suppress(TableError):  # It may have been switched off.
                if (former := replace(self, settings=settings, fetched=None)).last:
                    return former.gap()
        return None

    def feed_gap(self) -> Gap | None:
        """Why changes since the saved position are neither kept nor on the server."""
        assert self._since and self.now
        kept = self._kept
        gap = (
            self._elsewhere() or (kept and kept.gap) or self.table.reader.gap(self._since, self.now)
        )
        if gap or not (kept and self.state.scope == self._progress.scope):
            return gap
        key = {column.column_id for column in self.table.selection.key}
        for part in (each for each in kept.parts if each.has_rows):
            if part.where != self.settings.where:
                return Gap("its changes were kept under another where", certain=False)
            # Of a row that the filter leaves out, only the key of that time was kept.
            had = {c.column_id for c in part.shape.key_columns if not is_digit(c.name)}
            if part.is_filtered and not key <= had:
                return Gap("its changes were kept under another key", certain=False)
        return None

    def _elsewhere(self) -> Gap | None:
        """A copy of a database has the same ids, and counts its own changes. Its fork differs."""
        before = self.state.server
        if before in (None, self._progress.server):
            return None
        was, fork = (self.state.position or {}).get("fork"), self.database.fork()
        if fork and fork == was:
            return None
        reason = f"the position was taken on another server, {before}"
        return Gap(reason, certain=bool(fork and was))

    # The changes that were kept while it waited

    @property
    def kept_ahead(self) -> Kept | None:
        """Those after the saved position."""
        kept, reader = self.state.kept, self.table.reader
        return kept.after(reader.name, reader.label(self.last)) if kept and self.last else None

    @property
    def _kept_alone(self) -> Kept | None:
        """Those for which the server's copy cannot stand in."""
        if not (kept := self.kept_ahead):
            return None
        assert self.last and self.now
        return kept if kept.has_erasures or self.table.reader.gap(self.last, self.now) else None

    @cached_property
    def _kept(self) -> Kept | None:
        """None where the server can send them all, and they would need the table or a cast."""
        if not (kept := self.kept_ahead) or self._kept_alone:
            return kept
        assert self.now
        reader = self.table.reader
        are_ready = all(part.digest == self._progress.digest for part in kept.parts)
        return kept if are_ready and not reader.gap(kept.position, self.now) else None

    @property
    def _since(self) -> Position | None:
        """From where the server is read."""
        return self._kept.position if self._kept else self.last

    def beyond_kept(self) -> Self:
        """The same table, as if it had taken them."""
        kept = self.kept_ahead
        return self.at(replace(self.state, position=kept.position, kept=None)) if kept else self

    def resumed(self, label: str = "") -> Self | None:
        """The same table under CDC, at the oldest position from which the server has all."""
        state = self.state
        if state.reader not in (None, "cdc") or not self.table.entry.has_cdc or self._elsewhere():
            return None
        feed = replace(self, settings=self.settings.model_copy(update={"read": "cdc"}))
        position = feed.table.reader.resume(state.position, label)
        return feed.at(replace(state, reader="cdc", position=position)) if position else None

    # What a run asks of many tables at once

    def questions(self) -> list[Question]:
        """About its position and its unread changes. A scan would keep other tables waiting."""
        reader, hidden = self.table.reader, self.table.hidden_rows.questions()
        if self.table.entry.with_clause:  # Its names would hold for the other questions too.
            return hidden
        if not (reader.is_exact or self.table.can_share):  # The answers would spare it nothing.
            return hidden
        unread = filter(None, [self._unread_question, self.beyond_kept()._unread_question])
        return [*hidden, *reader.position_questions(self.last), *unread]

    @cached_property
    def _unread_question(self) -> Question | None:
        if not (self._since and (unread := self.table.reader.unread(self._since))):
            return None
        counts = (
            f"(SELECT COUNT(*) FROM (SELECT TOP {MOST_ROWS + 1} 1 AS one {rest}) AS c)"
            for rest in unread
        )
        sql = f"SELECT {' + '.join(counts)} AS unread WHERE {self.table.entry.has_its_name}"
        return Question(sql, numbers="unread")

    @property
    def is_answered(self) -> bool:
        """Whether the server has answered its `questions`, so that `facts` takes no long wait."""
        needed = [*self.table.reader.position_questions(self.last), self._unread_question]
        return all(self.database.answers.has(each) for each in needed if each)

    @property
    def unread(self) -> int | None:
        """How many changes wait, counted up to just over MOST_ROWS. None if the table is gone."""
        rows = self._unread_question and self.database.answers.rows(self._unread_question)
        return int(rows[0].unread) if rows else None

    @property
    def is_quiet(self) -> bool:
        """Whether it is known that no row has changed since the saved position."""
        reader, last = self.table.reader, self._since
        if self._kept and self._kept.parts:
            return False
        if self._successor or (last and self.table.hidden_rows.are_suspected):
            return False
        if last and self.fetched and self.fetched.digests:
            return self.fetched.digests.sent == last.get(_WRITTEN)
        return bool(last and reader.is_exact and self.unread == 0 and not reader.may_be_reset(last))

    def as_member(self, *, is_whole: bool) -> Member | None:
        """Its read of all rows or of its changes, if a group can make it."""
        table, rows = self.table, self.table.entry.size if is_whole else self.unread
        # CDC's change table may still have the types from before a change of them.
        may_lag = table.reader.keeps_history and self.state.modified != table.entry.modified
        if rows is None or not table.can_share or (may_lag and not is_whole):
            return None
        resent = table.reader.resent_rows(self.now) if self.now else None
        if is_whole:
            return Member(table, table.all_rows(), rows, resent)
        assert self._since and self.now
        return Member(table, table.changes(self._since, self.now), rows, resent)
