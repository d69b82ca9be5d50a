"""One SQL Server table in one run: whether it is idle, and how its rows reach the pipeline."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from drift.batch.keys import Key
from drift.commands.context import Run
from drift.config import TableSettings
from drift.config.names import Table
from drift.engine.extract import FEW_ROWS, Extract
from drift.errors import TableError
from drift.reporting.results import TableResult
from drift.run import holds
from drift.run.delivery import Delivery, lasting_caveats
from drift.run.feed import DatabaseAccess, Feed, with_renewal
from drift.run.order import Advance, Order
from drift.run.pipeline import Pipeline
from drift.run.preparing import NeedsAllRows
from drift.run.reloads import Reload, Request, has_other_key, permit, why_reload
from drift.run.staging import StagedLoad, discard_staging
from drift.schema.events import SchemaEvent
from drift.source.sqlserver.failures import SchemaMoved
from drift.source.sqlserver.table import ChangesLost
from drift.state.model import TableState
from drift.target.locate import is_path
from drift.target.protocol import Description, Target


class TableJob:
    def __init__(
        self,
        run: Run,
        database: DatabaseAccess,
        table: Table,
        settings: TableSettings,
        target: Target,
    ) -> None:
        self.database, self.table, self.settings = database, table, settings
        origin = (database.connection.database, *table)
        self.result = TableResult(".".join(origin), target.name)
        state = run.ledger.state(self.result.table) or TableState(target.name, origin)
        if state.target != target.name:
            # The old position tells nothing about another target.
            state = TableState(target.name, origin, names=state.names)
        self.is_newcomer = False  # a pattern found it after that pattern's first run
        self.pipeline = Pipeline(run, self.result, target, settings, state)

    @property
    def state(self) -> TableState:
        return self.pipeline.state

    def feed(self, database: DatabaseAccess | None = None) -> Feed:
        feed = Feed(database or self.database, self.table, self.settings, self.state)
        self.result.read, self.result.read_reason = feed.reader.name, feed.source.reason
        return feed

    def wake_condition(self, feed: Feed) -> str | None:
        """T-SQL that is false only if there is nothing to do; None if there may be anyway."""
        state = self.state
        intents = any(each.intent for each in (state, *state.children.values()))
        is_settled = not (intents or state.pending or state.held or state.reload_owed)
        if not (feed.reader.is_exact and feed.last and state.revision and is_settled):
            return None
        if (state.owed and self.settings.backfill) or state.digest != feed.digest or feed.gap():
            return None
        if self.pipeline.target.has_moved(state.revision):
            return None
        return feed.reader.wake_condition(feed.last)

    def rows_ahead(self, request: Request) -> int:
        """Roughly how many rows a sync must read. Changes count as none."""
        with suppress(TableError):
            feed = self.feed()
            # An exact reader tells of a gap with no query of its own.
            is_lost = not feed.last or (feed.reader.is_exact and feed.gap())
            if is_lost or request == "reload" or self.state.reload_owed:
                return feed.source.entry.size
        return 0

    def rest(self, feed: Feed) -> None:
        """Nothing changed. The position moves all the same, or cleanup would overtake it."""
        self.pipeline.record(self._advanced(self.state, feed), feed.source.selection.events)
        self.result.caveats = self.caveats(feed)

    def sync(self, request: Request) -> None:
        try:
            with_renewal(self.database, self.table, lambda database: self._sync(database, request))
        except holds.ReloadHeld as held:
            self.pipeline.record(replace(self.state, held=str(held)))
            raise

    def caveats(self, feed: Feed) -> list[str]:
        state, settings = self.state, self.settings
        caveats = feed.reader.caveats(feed.now)
        if self.database.cache.may_be_stale(self.table):
            caveats.append(
                "the column list is cached, so DDL that no read shows waits for the next refresh"
            )
        if state.owed:
            caveats.append(f"{', '.join(state.owed)}: older rows may differ (backfill: false)")
        caveats += lasting_caveats(state)
        if loose := Key.of(feed.shape.key_columns).unfolded:
            caveats.append(
                f"{', '.join(loose)}: its collation ignores accents by rules that lakedrift lacks, "
                "so a key that changes only in an accent leaves its old row"
            )
        if settings.allow_masked and feed.source.selection.masked:
            caveats.append("masked columns may hold their masks, not their values")
        if not feed.shape.key and settings.write == "merge" and settings.on_delete != "delete":
            caveats.append("without a key, all rows are replaced, whatever on_delete says")
        elif settings.on_delete == "ignore":
            caveats.append("rows deleted in the source stay (on_delete: ignore)")
        return caveats

    def _sync(self, database: DatabaseAccess, request: Request) -> None:
        found = self.pipeline.open()
        self.pipeline.require_own(found, adopt=request == "adopt")
        feed = self.feed(database)
        feed.reader.caveats(feed.last)  # Raises, before any row is read, if it cannot serve.
        reload = why_reload(self.pipeline, feed, found, request)
        if request == "replay" and self.state.quarantined and not reload:
            reload = Reload("--replay takes discarded rows as the source now has them", "replay")
        if found and feed.last and not reload:
            try:
                self._carry(feed, feed.read_changes(), found, None)
            except ChangesLost as lost:
                reload = Reload.of(lost.gap)
            except NeedsAllRows as needed:
                reload = Reload(str(needed), "doubt" if needed.is_routine else "changed")
            else:
                return
        if reload:
            if database.cache.may_be_stale(self.table):
                raise SchemaMoved("A reload starts from the table as it is now.")
            permit(self.pipeline, reload, feed)
        feed = self._from_scratch(feed, database)
        staged = StagedLoad(self.pipeline, feed)
        if not ((reload or not found) and staged.is_called_for()):
            if found or not self._may_pour(feed):
                self._carry(feed, feed.read_all(), found, reload)
            else:
                self._pour(feed, reload)
            return
        if reload and reload.cause == "asked":
            self.pipeline.record(replace(self.state, reload_owed=reload.reason))
        self._carry(feed, staged.read(), found, reload)
        if staged.was_resumed:
            # Its first ranges are as old as the run that was killed.
            self._sync(database.resurveyed(), "sync")

    def _may_pour(self, feed: Feed) -> bool:
        """Whether a first load's write would be the only reader of its rows."""
        order = self.order(feed, None)
        # A writer may sample the rows to plan its partitions.
        is_read_twice = order.is_barred or order.partition_by or not feed.is_plain
        # The reload that an unconfirmed load owes would skip a stretch of a log's history.
        is_written = order.write == "merge" and not self.pipeline.run.dry_run
        # In a metastore's folder, the files of a broken-off load would block the next attempt.
        return order.is_large and is_written and not is_read_twice and is_path(self.state.target)

    def _pour(self, feed: Feed, reload: Reload | None) -> None:
        """The types can be confirmed only after the commit, so a reload is owed until then."""
        pipeline, result = self.pipeline, self.result

        def unconfirmed(state: TableState) -> TableState:
            state = self._advanced(state, feed, reload)
            return replace(state, reload_owed="its first load was not confirmed")

        def create(extract: Extract) -> None:
            result.steps.clear()
            pipeline.open()  # An earlier attempt has left its intent.
            self._deliver(feed, extract, None, reload, unconfirmed)
            result.rows_written = 0

        feed.source.pour_all(create)
        result.rows_read = result.rows_written = count = pipeline.target.count_created()
        pipeline.record(replace(_loaded(self.state, feed, count), reload_owed=None))
        pipeline.run.ledger.flush()

    def _from_scratch(self, feed: Feed, database: DatabaseAccess) -> Feed:
        if feed.last:
            feed = Feed(database, self.table, self.settings, replace(self.state, position=None))
        _ = feed.now  # The position is taken before the first row is read.
        return feed

    def order(self, feed: Feed, found: Description | None) -> Order:
        selection, write = feed.source.selection, self._write_mode(feed, found)
        is_large = feed.source.entry.size > FEW_ROWS
        # Any other target may have outgrown its source, and a cached size may be years old.
        is_mirror = (write, self.settings.on_delete) == ("merge", "delete")
        return Order(
            write,
            label=feed.reader.label(feed.now) if feed.now else "",
            fetch=feed.read_columns,
            partition_by=selection.partition_by,
            json_columns=tuple(column.name for column in selection.json_columns),
            is_large=is_large,
            is_small=is_mirror and not (is_large or self.database.cache.may_be_stale(self.table)),
            is_barred=self.is_newcomer and not (found or self.state.revision),
        )

    def _carry(
        self, feed: Feed, extract: Extract, found: Description | None, reload: Reload | None
    ) -> None:
        def advance(state: TableState) -> TableState:
            state = self._advanced(state, feed, reload)
            return _loaded(state, feed, extract.count) if extract.is_complete else state

        self.result.rows_read += extract.count
        self._deliver(feed, extract, found, reload, advance)

    def _deliver(
        self,
        feed: Feed,
        extract: Extract,
        found: Description | None,
        reload: Reload | None,
        advance: Advance,
    ) -> None:
        self.result.steps += [f"reload: {reload.reason}"] if reload else []
        order = replace(
            self.order(feed, found),
            advance=advance,
            events=tuple(self._events(feed, reload)),
            may_remove_most=bool(reload and reload.cause == "asked"),
            is_replay=bool(reload and reload.cause == "replay"),
        )
        Delivery(self.pipeline, found, order).deliver(extract)
        discard_staging(self.pipeline)
        self.result.caveats = [*dict.fromkeys((*self.caveats(feed), *self.result.caveats))]

    def _advanced(self, state: TableState, feed: Feed, reload: Reload | None = None) -> TableState:
        if reload and reload.cause == "lost":
            state = replace(state, reloads=(*holds.recent(state.reloads), datetime.now(UTC)))
        retention = feed.reader.retention
        return replace(
            state,
            names=feed.source.selection.names,
            reader=feed.reader.name,
            position=feed.now,
            server=feed.server,
            retention_seconds=int(retention.total_seconds()) if retention else None,
            scope=feed.scope,
            digest=feed.digest,
        )

    def _write_mode(self, feed: Feed, found: Description | None) -> str:
        before = self.state.write if found else None
        wanted: str = self.settings.write
        if wanted == "append" and (
            feed.reader.reports_changes or (before == "log" and feed.shape.key)
        ):
            wanted = "log"
        if before and before != wanted:
            kinds = {"merge": "a mirror", "append": "appended rows", "log": "a change log"}
            raise TableError(
                f"The target holds {kinds[before]}, and the settings now ask for {kinds[wanted]}. "
                "Nothing was written. Set another destination, or put write and read back."
            )
        return wanted

    def _events(self, feed: Feed, reload: Reload | None) -> list[SchemaEvent]:
        state, events = self.state, list(feed.source.selection.events)
        if state.reader not in (None, feed.reader.name):
            note = f"{state.reader} became {feed.reader.name}: {feed.source.reason}"
            events.append(SchemaEvent("reader", action=feed.reader.name, note=note))
        if has_other_key(state.shape, feed.shape):
            note = f"the key is now ({', '.join(feed.shape.key)})"
            events.append(SchemaEvent("key", action="reload", note=note))
        if reload and not state.revision:
            events.append(SchemaEvent("adopted", action="repair", note=reload.reason))
        elif reload and reload.cause not in ("doubt", "replay"):
            events.append(SchemaEvent("reloaded", action="reload", note=reload.reason))
        return events


def _loaded(state: TableState, feed: Feed, count: int) -> TableState:
    return replace(state, position=state.position and feed.reader.after_load(state.position, count))
