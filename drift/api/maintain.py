"""Compacting targets and the control table, and expiring their old files."""

from datetime import UTC, datetime, timedelta
from functools import partial

from pyspark.sql import SparkSession

from drift.api.context import GivenSettings, open_run
from drift.codes import Code
from drift.config import load_settings
from drift.errors import SettingsError, TableError
from drift.replication.erasure import removal_of
from drift.replication.kept_parts import remove_unused_parts
from drift.replication.places import role_of
from drift.replication.table import Table
from drift.reporting.results import RunResult
from drift.reporting.table_names import configured
from drift.rows.keys import Key
from drift.rows.past import ended_before
from drift.run.all_targets import claims_on, earlier_tables
from drift.run.record import SHORTEST_KEEP_DAYS, compact_ledger
from drift.run.schedule import outcome_in, run_side_by_side
from drift.schema.columns import POSITION, VALID_TO, named
from drift.state.lookup import Names, Patterns, excluding, known
from drift.target.locate import quarantine_name
from drift.target.protocol import Description
from drift.words import counted, span


def maintain(
    settings: GivenSettings,
    *,
    spark: SparkSession | None = None,
    tables: Patterns = None,
    exclude: Names = None,
    keep_days: int = SHORTEST_KEEP_DAYS,
) -> RunResult:
    """Old versions, and with them rollback points, last for `keep_days`."""
    settings, tables = load_settings(settings), excluding(tables, exclude)
    if keep_days < SHORTEST_KEEP_DAYS:
        raise SettingsError([f"--keep-days must be at least {SHORTEST_KEEP_DAYS}."])
    with open_run(settings.output, settings.state, spark=spark) as run:

        def guarded(table: Table) -> None:
            with outcome_in(table.result, settings.redact, doing="maintaining"):
                name, earlier = table.result.table, table.state.erased_targets
                for each in (name, *claims_on(name, earlier)):
                    if claim := run.ledger.rivals.get(each):
                        raise TableError(f"It is {claim.refusal}", Code.IN_USE)
                if table.state.is_retired and table.state.part_names:  # No sync will remove them.
                    table.store.keep(None)
                    remove_unused_parts(table)
                own = wanted.get(table.state.origin, table.settings)
                with table.staging():
                    _maintain(table, own.history_keep, keep_hours=keep_days * 24)
                for left in earlier_tables(table, earlier):
                    _maintain(left, None, keep_hours=keep_days * 24)
                    table.result.steps += (f"{left.target.name}: {s}" for s in left.result.steps)

        chosen = {name: s for name, s in known(run.ledger, tables).items() if s.revision}
        if tables and not chosen:
            raise SettingsError(["--tables matches no table that the control table knows."])
        wanted = configured(settings, run.ledger, (state.origin for state in chosen.values()))
        claims = {name: state.target for name, state in chosen.items()}
        for name, state in chosen.items():
            claims |= claims_on(name, state.erased_targets)
        run.ledger.claim(claims)
        targets = [run.recorded(name) for name in sorted(chosen)]
        run_side_by_side(
            {table: partial(guarded, table) for table in targets}, run.ledger, settings
        )
        compact_ledger(run.ledger, keep_days=keep_days)
        return run.result([table.result for table in targets])


def _remove_ended(table: Table, keep: timedelta) -> None:
    state, found = table.state, table.found
    if not (found and state.shape and state.shape.key and named(found.fields, POSITION)):
        return
    if state.intent or state.former_key:  # Its rows may go by another key than the state has.
        return
    key = Key.of(state.shape.key_columns, found.fields)
    ended = ended_before(table.read(), key, datetime.now(UTC) - keep)
    # All versions with one end go together, whatever their keys.
    names = [VALID_TO] if named(found.fields, VALID_TO) else [*key.names, POSITION]
    writes, count = removal_of(table, ended, names)
    if writes:
        table.executor.start_from(found.revision)
        table.executor.remove(writes)
        table.result.rows_deleted += count
        table.result.steps.append(
            f"removed {counted(count, 'row')} that ended over {span(keep)} ago"
        )


def _maintain(table: Table, history_keep: timedelta | None, *, keep_hours: int) -> None:
    table.found = table.executor.describe()
    table.require_own()
    result = table.result
    if history_keep:
        _remove_ended(table, history_keep)

    def is_anothers(name: str, found: Description | None) -> bool:
        if is_taken := bool(found and role_of(found) == "target"):
            result.caveats.append(f"{name} is another table's, and was left out")
        return is_taken

    for child in (table.child(name) for name, c in table.state.children.items() if c.revision):
        if not is_anothers(child.target.name, child.executor.describe()):
            result.steps.append(child.executor.maintain(keep_hours=keep_hours))
    result.steps.append(table.executor.maintain(keep_hours=keep_hours))
    quarantine = table.executor.side_table(quarantine_name(table.state))
    if (found := quarantine.describe()) and role_of(found) == "quarantine table":
        result.steps.append(quarantine.maintain(keep_hours=keep_hours))
    elif table.state.batches and not is_anothers(quarantine.name, found):
        result.steps.append(f"{quarantine.name} is gone")
    result.status = "ok"
