"""A SQL Server table as a source: its reads, and what they cannot promise."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame

from drift.rows.nul import without_nul
from drift.rows.overrides import override
from drift.schema.columns import Field, Shape, digit_name
from drift.schema.positions import Gap, Position
from drift.source.old_hashes import old_hash_caveats
from drift.source.protocol import Batch
from drift.source.sqlserver.at_position import TableAtPosition
from drift.source.sqlserver.capture_job import lags_behind
from drift.source.sqlserver.catalog import column_list
from drift.source.sqlserver.caveats import caveats_of
from drift.source.sqlserver.conditions import columns_in, is_volatile, with_spark_quotes
from drift.source.sqlserver.given_rows import read_given
from drift.source.sqlserver.kept import with_kept
from drift.source.sqlserver.prover import TableProver
from drift.source.sqlserver.ranges import predicates
from drift.source.sqlserver.stored_keys import look_up, rows_of
from drift.spark.extract import Extract
from drift.state.model import Progress
from drift.state.waiting import Kept


class SqlServerSource(TableAtPosition):
    def caveats(self) -> list[str]:
        is_cached = self.cache.may_be_stale(self.name)
        caveats = caveats_of(self.table.reader, self.now, is_cached=is_cached)
        return caveats + old_hash_caveats(self.shape.columns)

    def count(self) -> int:
        estimate, settings, state = self.table.estimate(), self.settings, self.state
        limit = min(settings.hold_above_rows, settings.stage_above_rows)
        if not settings.where or estimate <= limit:
            return estimate
        # Only a scan tells how many rows `where` takes, so a hold goes on with its first number.
        asked, is_same = state.asked, state.held and state.asked.digest == self._progress.digest
        shown = asked.reload if is_same else None
        return self.table.count() if shown is None else min(shown, estimate)

    def estimate(self) -> int:
        return self.table.estimate()

    def read_rows_of(self, key: Shape, keys: DataFrame) -> Batch:
        return self._batch(read_given(self.table, key, keys), self._progress)

    def read_all(self) -> Batch:
        position = self.now  # It is taken before the first row is read.
        return self._whole(self.table.read_all(), position)

    def read_changes(self) -> Batch | Gap:
        assert self._since
        found = self._read_changes(self._kept, self._since)
        if isinstance(found, Gap) and self.kept_ahead and not self._kept:
            # Cleanup has overtaken the read, which the kept changes were not needed for.
            return self._read_changes(self.kept_ahead, self.kept_ahead.position)
        return found

    def _read_changes(self, kept: Kept | None, since: Position) -> Batch | Gap:
        assert self.now
        progress, settings = (self._successor or self)._progress, self.settings
        # Under a contract that discards new columns, or a model, those get no backfill.
        new_too = not (settings.model or settings.contract_of("").columns.startswith("discard"))
        self.table.find_digits(self.table.digits.unwatched(self.shape, new_too=new_too))
        if isinstance(found := self.table.read_changes(since, self.now), Gap):
            return found
        if kept and kept.parts:
            return self._with_kept(kept, found, progress)
        return replace(self._batch(found, self._progress), progress=progress, may_miss_rows=False)

    def _with_kept(self, kept: Kept, new: Extract | None, progress: Progress) -> Batch:
        extract = with_kept(self.table, kept, [self.read_part(each) for each in kept.parts], new)
        batch = self._batch(extract, self._progress)
        return replace(
            batch,
            progress=progress,
            may_miss_rows=batch.may_miss_rows and extract.coverage != "history",
            is_filtered=batch.is_filtered or any(each.is_filtered for each in kept.parts),
        )

    def read_sample(self) -> Batch:
        extract = self.table.read_sample()
        return replace(self._batch(extract, self._progress), read_columns=None)

    def read_missed(self, label: str) -> Batch | None:
        state, feed = self.state, self.resumed(label)
        start = str(state.position.get("lsn")) if state.position else label
        kept = state.kept.after("cdc", start) if state.kept else None
        if kept and not (feed and feed.last == state.position):  # The server lacks some.
            feed = self.at(replace(state, position=kept.position, kept=None)).resumed()
            found = feed._read_changes(kept, feed.last) if feed and feed.last else None
        else:
            found = feed.read_changes() if feed else None
        if isinstance(found, Batch):
            return found
        if not (kept and kept.parts):
            return None
        # They are from before a restore, or before CDC was switched off.
        progress = replace(self._progress, reader=kept.reader, position=kept.position)
        return self._with_kept(kept, None, progress)

    def _read_columns(self, names: Collection[str], *, if_filled: bool) -> Extract | None:
        extract = self.table.read_columns(names, if_filled=if_filled)
        extract = extract and override(extract, self.table.selection.overrides, self.settings)
        return extract and without_nul(extract, self.settings.on_nul)

    def _look_up(self, keys: DataFrame, *, by_name: bool) -> DataFrame:
        if by_name and (found := look_up(self.table, keys)) is not None:
            return found
        scan = self._read_columns((), if_filled=False)
        assert scan
        return scan.rows

    def _batch(self, extract: Extract, progress: Progress) -> Batch:
        table, selection = self.table, self.table.selection
        batch = Batch(
            override(extract, selection.overrides, self.settings),
            progress,
            label=table.reader.label(progress.position) if progress.position else "",
            read_columns=self._read_columns,
            look_up=self._look_up,
            may_miss_rows=table.may_repeat(in_ranges=True),
            partition_by=selection.partition_by,
            cluster_by=selection.cluster_by,
            comments=self._comments,
            json_columns=tuple(column.name for column in selection.json_columns),
            forms=selection.forms,
            guard=selection.review.guard,
            size=self._size,
            is_newcomer=self.is_newcomer,
            ignored=(*selection.ignored, *map(digit_name, selection.ignored)),
            is_filtered=table.reader.is_filtered,
            volatile=self.volatile,
        )
        is_dated = self.settings.write == "history"
        return replace(batch, read_at=table.read_at()) if is_dated else batch

    def _loaded(self, position: Position | None, count: int) -> Progress:
        position = position and self.table.reader.after_load(position, count)
        return replace(self._progress, position=position)

    # Its proof

    @property
    def volatile(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.table.selection.columns if column.is_volatile)

    @property
    def unreported(self) -> tuple[str, ...] | None:
        """The columns that each run must check with the key. None if the reader sees all."""
        reader = self.table.reader
        ids = kept.unreported if (kept := self.kept_ahead) else ()
        earlier = (column for column in self.table.selection.columns if column.column_id in ids)
        names = (*(c.name for c in (*reader.unreported(self.last), *earlier)), *self.volatile)
        may_miss = names or is_volatile(self.settings.where, reader.definition.columns)
        # A policy may hide or show a row that has not changed. A log leaves that to its proofs.
        if self.settings.allow_filtered and not self.settings.logs_changes:
            may_miss = may_miss or self.database.has_policy(self.table.entry.object_id) is not False
        return tuple(dict.fromkeys(names)) if may_miss and reader.name != "full" else None

    def after_load(self, count: int) -> Progress:
        return self._loaded(self.now, count)

    def prover(self, fields: Sequence[Field], names: Collection[str] | None = None) -> TableProver:
        """It asks nothing yet. Before its first checksum, `facts` must take the position."""

        def as_batch(extract: Extract) -> Batch:
            return self._batch(extract, self._progress)

        return TableProver(self.table, self.state, fields, names, as_batch)

    def lags_behind(self, since: str | None) -> str | None:
        return lags_behind(self.connection, since, lag_seconds=self.table.reader.lag_seconds)

    def read_where(self, condition: str) -> Batch:
        progress = self._progress
        return self._batch(self.table.read_where([(condition, [])]), progress)

    def read_keys(self, keys: DataFrame) -> Batch | None:
        extract = rows_of(self.table, keys)
        return self._batch(extract, self._progress) if extract else None

    def in_spark(self, condition: str) -> str | None:
        selection = self.table.selection
        names = {column.name for column in columns_in(condition, selection.columns)}
        return None if names & set(selection.review.hashed) else with_spark_quotes(condition)

    # The other ways to read all rows

    @property
    def may_repeat_rows(self) -> bool:
        return self.table.may_repeat(in_ranges=True)

    def range_form(self) -> tuple[Shape, int, str]:
        table = self.table
        split = "" if table.range_key == table.selection.key else column_list(table.range_key)
        shape = table.digits.shape(table.shape(table.selection.columns), with_undecided=True)
        return shape, table.widest, split

    def bounds(self, count: int) -> tuple[str, ...]:
        return tuple(self.table.bounds(count))

    def read_ranges(self, bounds: Sequence[str], which: slice) -> Extract:
        return self.table.read_ranges(predicates(bounds)[which])

    def has_changes_since(self, position: Position) -> bool:
        reader, kept = self.table.reader, self.state.kept
        if (kept := kept and kept.after(reader.name, reader.label(position))) and not kept.gap:
            position = kept.position
        return not (self.now and reader.gap(position, self.now))

    def from_ranges(self, extract: Extract, position: Position | None) -> Batch:
        extract = self.table.digits.sifted(extract)
        return self._whole(self.table.without_repeats(extract, in_ranges=True), position)

    def _whole(self, extract: Extract, position: Position | None) -> Batch:
        return self._batch(extract, self._loaded(position, extract.count))

    def read_directly(self, write: Callable[[Batch], int]) -> tuple[Progress, int]:
        progress = self._progress

        def use(extract: Extract) -> int:
            return write(replace(self._batch(extract, progress), is_confirmed=False))

        count = self.table.read_unstaged(use)
        return self._loaded(progress.position, count), count
