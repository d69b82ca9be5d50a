"""Comparing targets with their sources by value, and writing only what differs."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame

from drift.batch.casts import align_keys
from drift.batch.differences import DIFFERING, Differences, by_value, count_live
from drift.batch.discards import without_columns
from drift.batch.keys import Key, rows_with_keys, rows_without_keys
from drift.commands.context import GivenSettings, Patterns, Run, open_run
from drift.commands.discovery import discover
from drift.commands.findings import counts, tally
from drift.commands.schedule import log_done, outcome_in, run_side_by_side, workers
from drift.config import load_settings
from drift.engine.sql import quote
from drift.errors import TableError, TableHeld
from drift.reporting.results import RunResult, TableVerification
from drift.run import holds
from drift.run.comparing import Comparer, data_columns
from drift.run.delivery import Delivery, Share
from drift.run.feed import DatabaseAccess, with_renewal
from drift.run.preparing import Prepared
from drift.run.table import TableJob
from drift.schema.changes import RenameColumn
from drift.schema.columns import DELETED_AT
from drift.schema.positions import Revision
from drift.source.sqlserver.table import ChangesLost
from drift.target.protocol import Description, Target

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# The capture job looks at the log every five seconds.
_CAPTURE_SECONDS = 6


def verify(
    settings: GivenSettings,
    *,
    spark: SparkSession | None = None,
    tables: Patterns = None,
    repair: bool = False,
) -> RunResult:
    """A table that differs has the status `differs`, or with `repair`, `ok`."""
    started, settings = time.monotonic(), load_settings(settings)
    with open_run(settings.output, settings.state, spark=spark) as run:
        found = discover(run, settings, tables, refresh=False)
        checks = [_Check(run, job, repair=repair) for job in found.jobs]

        def guarded(check: _Check) -> None:
            with outcome_in(check.result, settings.redact, doing="verifying"):
                with_renewal(check.job.database, check.job.table, check.run)
            check.note()

        tasks = [(check.result, partial(guarded, check)) for check in checks]
        run_side_by_side(tasks, run.ledger, workers=workers(settings), on_done=log_done)
        return RunResult(
            run.id,
            sorted([*found.failures, *(check.result for check in checks)], key=lambda t: t.table),
            pending_drift=sum(bool(job.state.pending) for job in found.jobs),
            warnings=found.warnings,
            seconds=round(time.monotonic() - started, 2),
        )


class _Check:
    def __init__(self, run: Run, job: TableJob, *, repair: bool) -> None:
        self._ledger, self._repair, self.job = run.ledger, repair, job
        self.result = TableVerification(job.result.table, job.result.target)
        job.result = job.pipeline.result = self.result

    def run(self, database: DatabaseAccess) -> None:
        job, result = self.job, self.result
        found, state = job.pipeline.open(), job.state
        if not found:
            raise TableError(f"There is no target at {state.target}. Run sync.")
        job.pipeline.require_own(found)
        if self._repair and (state.pending or state.held or not state.revision):
            raise TableHeld("A repair would get round what stops its sync. See drift status.")
        feed = job.feed(database)
        extract = feed.read_all()
        result.rows_read, result.caveats = extract.count, job.caveats(feed)
        delivery = Delivery(job.pipeline, found, job.order(feed, found))
        shares = delivery.prepare(extract)
        if stop := next((share.stop for share in shares if share.stop), None):
            raise TableError(f"It has drift ({', '.join(map(str, stop.drifts))}). Run sync first.")
        findings = []
        for share in shares:
            if share.prepared and share.found:
                real = self._compare(share, share.prepared, share.found, database)
                findings += [(share, share.prepared, real)] if real.counts else []
            elif share.pipeline.state.revision:
                raise TableError(f"There is no target at {share.pipeline.target.name}. Run sync.")
        if result.rows_pending:
            result.caveats.append(f"{result.rows_pending:,} row(s) changed since the last sync")
        for share, prepared, real in findings:
            tally(result, real, prepared.key.names, child=share.name)
        result.status = "ok"
        if findings and not self._repair:
            result.status = "differs"
            result.error = f"{result.table} differs: {counts(result)}. Run drift verify --repair."
        elif findings:
            delivery.check_expectations(shares[0].extract)
            for share, prepared, real in findings:
                _repair(share, prepared, real)
            result.steps.append(f"repaired: {counts(result)}")

    def _compare(
        self, share: Share, prepared: Prepared, found: Description, database: DatabaseAccess
    ) -> Differences:
        extract = without_columns(prepared.extract, self._unsettled_columns(prepared))
        comparer = Comparer(prepared.key, share.pipeline.settings, share.order)
        suspects = Differences.staged(comparer.lazily(extract, share.pipeline.target.read()))
        real = self._without_recent(suspects, share, prepared, found, database)
        if real.counts and self.job.state.reader == "cdc":
            time.sleep(_CAPTURE_SECONDS)
            real = self._without_recent(real, share, prepared, found, database)
        self.result.rows_pending += sum(suspects.counts.values()) - sum(real.counts.values())
        return real

    def note(self) -> None:
        """Counts and column names only: keys are row values."""
        result = self.result
        totals = ("rows_missing", "rows_extra", "rows_different", "rows_pending")
        self._ledger.note(
            "verification",
            source_table=result.table,
            action="repair" if self._repair else "verify",
            status=result.status,
            rows_read=result.rows_read,
            rows_written=result.rows_written,
            rows_deleted=result.rows_deleted,
            seconds=result.seconds,
            message=result.error,
            detail={name: getattr(result, name) for name in (*totals, "differing_columns")},
        )

    def _unsettled_columns(self, prepared: Prepared) -> list[str]:
        """The columns that a schema change since the last sync has touched."""
        plan, extract = prepared.plan, prepared.extract
        touched = {
            *prepared.backfill,
            *(change.column for change in plan.changes),
            *(change.to for change in plan.changes if isinstance(change, RenameColumn)),
        }
        if touched & set(extract.shape.key) or (self._repair and (plan.changes or plan.backfill)):
            raise TableError("Its schema has changed since the last sync. Run sync first.")
        if left_out := [name for name in extract.rows.columns if name in touched]:
            self.result.caveats.append(f"{', '.join(left_out)}: not yet synced, so not compared")
        return left_out

    def _without_recent(
        self,
        suspects: Differences,
        share: Share,
        prepared: Prepared,
        found: Description,
        database: DatabaseAccess,
    ) -> Differences:
        """Leave out the rows that the source has changed since the last sync."""
        job, state, revision = self.job, self.job.state, share.pipeline.state.revision
        if not (suspects.counts and revision and revision.table_id == found.revision.table_id):
            return suspects
        # Asked after the rows were read, so that no change falls between the two.
        feed = job.feed(database.resurveyed())
        if state.scope != feed.scope or state.reader != feed.reader.name or feed.gap():
            self.result.caveats.append("a reload is due, so recent changes count as differences")
            return suspects
        columns = data_columns(suspects.rows)
        # A row without a key is known by all its values.
        key = prepared.key if prepared.key.names else Key((*columns,), (None,) * len(columns))
        recent = suspects.rows.select(*map(quote, key.names))
        if feed.last:
            try:
                changes = feed.read_changes()
            except ChangesLost:
                return suspects
            known_by = map(quote, changes.shape.key or key.names)
            recent = align_keys(changes.rows.select(*known_by), prepared.plan.casts)
        rows = rows_without_keys(suspects.rows, recent, key)
        if not feed.reader.is_exact and found.revision != revision:
            # This reader names more rows than changed. It excuses none that someone wrote to.
            if (written := _written_since(share.pipeline.target, revision, columns)) is None:
                return suspects
            excused = rows_without_keys(
                rows_with_keys(suspects.rows, recent, key, size=0), written, key
            )
            rows = rows_without_keys(suspects.rows, excused, key)
        return Differences.staged(rows)


def _written_since(target: Target, revision: Revision, columns: list[str]) -> DataFrame | None:
    """None if the marked version can no longer be read."""
    now = target.read()
    columns = columns + ([DELETED_AT] if DELETED_AT in now.columns else [])
    try:
        return by_value(now, target.read(revision.version), columns=columns).localCheckpoint()
    except Exception:
        return None


def _repair(share: Share, prepared: Prepared, real: Differences) -> None:
    pipeline, order = share.pipeline, share.order
    real = replace(real, rows=real.rows.drop(DIFFERING))
    if order.write == "merge" and not share.name:
        removed = real.deleted - (0 if prepared.key.names else real.written)
        holds.check_removal(removed, lambda: count_live(prepared.stored))
    if prepared.key.names or order.write != "merge" or not share.found:
        pipeline.write(real, prepared.key, pipeline.state)
    else:
        pipeline.apply(prepared, real, share.found, order)
