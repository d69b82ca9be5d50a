"""Undoing a table's last migration: columns, rows and position go back together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from drift.commands.context import GivenSettings, find_table, open_run
from drift.commands.discovery import discover
from drift.config import load_settings
from drift.errors import TableError
from drift.reporting.results import Decision
from drift.run.feed import DatabaseAccess, Feed, with_renewal
from drift.run.table import TableJob
from drift.schema.columns import named
from drift.schema.events import SchemaEvent
from drift.state.model import Migration

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def rollback(
    settings: GivenSettings,
    table: str,
    *,
    spark: SparkSession | None = None,
    confirm: Callable[[str], bool] | None = None,
) -> Decision:
    """`confirm` is shown what will be done, and may decline. A refusal raises a TableError."""
    settings = load_settings(settings)
    with open_run(settings.output, settings.state, spark=spark) as run:
        name, _ = find_table(run.ledger, table)
        found = discover(run, settings, name, refresh=False)
        if not found.jobs:
            raise TableError(settings.redact(found.failures[0].error or ""))
        job = found.jobs[0]
        migration = _checked(job)
        events = [
            SchemaEvent("rolled_back", column, after.type, before.type, "rollback")
            for column in migration.columns
            if (after := named(migration.fields_after, column))
            for before in [named(migration.fields_before, column) or after]
        ]
        text = _preview(job, migration, events)
        if confirm and not confirm(text):
            return Decision(name, done=False, message=text)
        target, before = job.pipeline.target, migration.before
        # Should this die before the state is saved, the next run sees a restore and reloads.
        target.restore(migration.version)
        restored = target.describe()
        job.pipeline.record(
            replace(
                before,
                revision=restored.revision if restored else None,
                digest=None,
                pending=(),
                approved=(),
                accepted=tuple(d for d in before.accepted if d.column not in migration.columns),
                appends=job.state.appends,
                names=job.state.names,
                children=job.state.children,
                quarantined=job.state.quarantined,
                batches=job.state.batches,
            ),
            events,
        )
        return Decision(name, done=True, message=text)


def _checked(job: TableJob) -> Migration:
    found, state, target = job.pipeline.open(), job.state, job.pipeline.target
    migration = state.migration

    def refusal(reason: str) -> TableError:
        return TableError(f"Cannot roll back {job.result.table}: {reason}. Nothing was changed.")

    if not (migration and state.revision):
        raise refusal("it has no migration to undo")
    if migration.blocked_by:
        raise refusal(f"a later schema change ({migration.blocked_by}) stands in the way")
    gap = found and target.interference(state.revision)
    if not found or (gap and gap.certain):
        raise refusal(gap.reason if gap else "the target was dropped")
    if found.fields != migration.fields_after:
        raise refusal("a later schema change, made by hand in the target, stands in the way")
    try:
        target.check_restorable(migration.version)
    except TableError as error:
        raise refusal(str(error).rstrip(".")) from error

    def source_gap(database: DatabaseAccess) -> str | None:
        feed = Feed(database, job.table, job.settings, migration.before)
        lost = feed.gap()
        return lost.reason if lost and lost.certain else None

    if reason := with_renewal(job.database, job.table, source_gap):
        raise refusal(f"the source no longer has its changes since then, as {reason}")
    return migration


def _preview(job: TableJob, migration: Migration, events: list[SchemaEvent]) -> str:
    settings = job.settings
    lines = [
        f"Undo the migration of {job.state.target} of {migration.at:%Y-%m-%d %H:%M} UTC:",
        *(f"  {e.column}: {e.source_type} goes back to {e.target_type}" for e in events),
        "Its rows and its position go back too, and later changes are read again.",
        "The next run meets the drift again, under the settings as they then are (now: "
        f"{settings.on_schema_drift_action}, {settings.on_schema_drift_action_handling}).",
    ]
    keeps_past = settings.write == "append" or settings.on_delete != "delete"
    if keeps_past and job.state.reader != "cdc":
        lines.append("Rows and values that came and went in the source since then do not return.")
    return "\n".join(lines)
