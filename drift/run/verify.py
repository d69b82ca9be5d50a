"""Comparing targets with their sources by value, and writing only what differs."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.batch.casts import align, convert
from drift.batch.differences import DIFFERING, Differences, by_value
from drift.batch.keys import Key
from drift.config import load_settings
from drift.engine.sql import quote
from drift.errors import TableError, TableHeld
from drift.reporting.results import RunResult, TableVerification
from drift.run import holds
from drift.run.comparing import Comparer
from drift.run.context import GivenSettings, Patterns, Run, open_run
from drift.run.discovery import discover
from drift.run.feed import DatabaseAccess, with_renewal
from drift.run.pipeline import count_live
from drift.run.preparing import Prepared, Preparer
from drift.run.schedule import log_done, outcome_in, run_side_by_side, workers
from drift.run.table import TableJob
from drift.schema.changes import RenameColumn
from drift.schema.columns import DELETED_AT, OP
from drift.source.survey import Survey
from drift.source.table import ChangesLost
from drift.target.protocol import Description

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

KEYS_SHOWN = 20
# The capture job looks at the log every five seconds.
_CAPTURE_SECONDS = 6
_PROBLEMS = {"insert": "missing", "update": "differs in", "purge": "repeated"}


def verify(
    settings: GivenSettings,
    *,
    spark: SparkSession | None = None,
    tables: Patterns = None,
    repair: bool = False,
) -> RunResult:
    """A table that differs has the status `differs`, or with `repair`, `ok`."""
    started, settings = time.monotonic(), load_settings(settings)
    with open_run(settings.state, spark=spark, iceberg=settings.output.format == "iceberg") as run:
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
        if self._repair and (state.pending or state.held or not state.mark):
            raise TableHeld("A repair would get round what stops its sync. See drift status.")
        feed = job.feed(database)
        extract = feed.read_all()
        result.rows_read, result.caveats = extract.count, job.caveats(feed)
        prepared = Preparer(job.pipeline.target, found, state, job.settings).prepare(extract)
        if prepared.plan.stop:
            raise TableError(f"{prepared.plan.stop.splitlines()[0]}. Run sync first.")
        columns = self._settled_columns(prepared)
        shape = replace(
            extract.shape, columns=tuple(c for c in extract.shape.columns if c.name in columns)
        )
        label = feed.reader.label(feed.last) if feed.last else ""
        comparer = Comparer(prepared.key, job.settings, state.write or job.settings.write, label)
        stored = job.pipeline.target.read()
        suspects = Differences.staged(
            comparer.lazily(replace(prepared.extract, shape=shape), stored)
        )
        # A row without a key is known by all its values.
        key = prepared.key if shape.key else Key(tuple(columns), (None,) * len(columns))
        real = self._without_recent(suspects, key, prepared, found, database)
        if real.counts and feed.reader.keeps_history:
            time.sleep(_CAPTURE_SECONDS)
            real = self._without_recent(real, key, prepared, found, database)
        result.rows_pending = sum(suspects.counts.values()) - sum(real.counts.values())
        if result.rows_pending:
            result.caveats.append(f"{result.rows_pending:,} row(s) changed since the last sync")
        result.status = "ok"
        if not real.counts:
            return
        self._describe(real, shape.key)
        if not self._repair:
            result.status = "differs"
            result.error = f"{result.table} differs: {self._counts()}. Run drift verify --repair."
        elif shape.key or comparer.write != "merge":
            if comparer.write == "merge":
                holds.check_removal(real.deleted, lambda: count_live(stored))
            job.pipeline.write(replace(real, rows=real.rows.drop(DIFFERING)), key, state)
        else:
            job.pipeline.carry(extract, found, state, ())
        if self._repair:
            result.steps.append(f"repaired: {self._counts()}")

    def note(self) -> None:
        """Counts and column names only: keys are row values."""
        result = self.result
        counts = ("rows_missing", "rows_extra", "rows_different", "rows_pending")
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
            detail={name: getattr(result, name) for name in (*counts, "differing_columns")},
        )

    def _settled_columns(self, prepared: Prepared) -> list[str]:
        """The columns that no schema change since the last sync has touched."""
        changes, shape = prepared.plan.changes, prepared.extract.shape
        touched = {
            *prepared.backfill,
            *(change.column for change in changes),
            *(change.to for change in changes if isinstance(change, RenameColumn)),
        }
        if touched & set(shape.key) or (self._repair and (changes or prepared.plan.backfill)):
            raise TableError("Its schema has changed since the last sync. Run sync first.")
        if left_out := [name for name in shape.names if name in touched]:
            self.result.caveats.append(f"{', '.join(left_out)}: not yet synced, so not compared")
        return [name for name in shape.names if name not in touched]

    def _without_recent(
        self,
        suspects: Differences,
        key: Key,
        prepared: Prepared,
        found: Description,
        database: DatabaseAccess,
    ) -> Differences:
        """Leave out the rows that the source has changed since the last sync."""
        job, state = self.job, self.job.state
        if not (suspects.counts and state.mark):
            return suspects
        # Asked after the rows were read, so that no change falls between the two.
        feed = job.feed(replace(database, survey=Survey(database.connection)))
        names = [quote(name) for name in key.names]
        if state.scope != feed.scope or state.reader != feed.reader.name or feed.gap():
            self.result.caveats.append("a reload is due, so recent changes count as differences")
            return suspects
        recent = suspects.rows
        if feed.last:
            try:
                recent = align(feed.read_changes().rows, prepared.plan.casts)
            except ChangesLost:
                return suspects
        recent = recent.select(*names)
        if not feed.reader.is_exact and found.mark != state.mark:
            # This reader names more rows than changed. Those that someone wrote to are not excused.
            try:
                written = self._written_since(state.mark.version, suspects.rows.columns)
                recent = _without_keys(recent, written, key)
            except Exception:
                return suspects
            if found.mark.table_id != state.mark.table_id:
                return suspects
        return Differences.staged(_without_keys(suspects.rows, recent, key))

    def _written_since(self, version: str, compared: list[str]) -> DataFrame:
        target = self.job.pipeline.target
        now, then = target.read(), target.read(version)
        columns = [name for name in compared if name not in (OP, DIFFERING)]
        columns += [DELETED_AT] if DELETED_AT in now.columns else []
        return by_value(now, then, columns=columns).localCheckpoint()

    def _describe(self, real: Differences, key: tuple[str, ...]) -> None:
        result, counts, rows = self.result, real.counts, real.rows
        repeated = counts.get("purge", 0)
        result.rows_missing = counts.get("insert", 0) - repeated
        result.rows_extra = real.deleted + repeated
        result.rows_different = counts.get("update", 0)
        if DIFFERING not in rows.columns:
            rows = rows.selectExpr(
                "*", f"array_compact(array(CAST(NULL AS string))) AS {DIFFERING}"
            )
        per_column = rows.where(f"{OP} = 'update'").select(F.explode(DIFFERING).alias("name"))
        if result.rows_different:
            result.differing_columns = dict(sorted(per_column.groupBy("name").count().collect()))
        if not key:
            return
        types = dict(rows.dtypes)
        spelt = (convert(quote(name), source=types[name], target="string").value for name in key)
        shown = (
            rows.orderBy(*map(quote, key))
            .selectExpr(OP, DIFFERING, *(f"{value} AS k{i}" for i, value in enumerate(spelt)))
            .take(KEYS_SHOWN)
        )
        twice = {values[2:] for values in shown if values[0] == "purge"}
        result.differing_keys = [
            {
                "key": dict(zip(key, values, strict=True)),
                "problem": _PROBLEMS.get(operation, "extra"),
                "columns": list(columns) if operation == "update" else [],
            }
            for operation, columns, *values in shown
            if operation == "purge" or tuple(values) not in twice
        ]

    def _counts(self) -> str:
        result = self.result
        columns = ", ".join(result.differing_columns)
        return (
            f"{result.rows_missing:,} missing, {result.rows_extra:,} extra, "
            f"{result.rows_different:,} different" + (columns and f" (in {columns})")
        )


def _without_keys(rows: DataFrame, others: DataFrame, key: Key) -> DataFrame:
    return rows.alias("t").join(others.alias("s"), F.expr(key.matches("t", "s")), "left_anti")
