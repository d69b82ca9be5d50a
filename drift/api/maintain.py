"""Compacting targets and the control table, and expiring their old files."""

from functools import partial

from pyspark.sql import SparkSession

from drift.api.context import GivenSettings, open_run
from drift.codes import Code
from drift.config import load_settings
from drift.errors import SettingsError, TableError
from drift.replication.places import role_of
from drift.replication.table import Table
from drift.reporting.results import RunResult
from drift.run.record import SHORTEST_KEEP_DAYS, compact_ledger
from drift.run.schedule import outcome_in, run_side_by_side
from drift.state.lookup import Patterns, known
from drift.target.locate import quarantine_name
from drift.target.protocol import Description


def maintain(
    settings: GivenSettings,
    *,
    spark: SparkSession | None = None,
    tables: Patterns = None,
    keep_days: int = SHORTEST_KEEP_DAYS,
) -> RunResult:
    """Old versions, and with them rollback points, last for `keep_days`."""
    settings = load_settings(settings)
    if keep_days < SHORTEST_KEEP_DAYS:
        raise SettingsError([f"--keep-days must be at least {SHORTEST_KEEP_DAYS}."])
    with open_run(settings.output, settings.state, spark=spark) as run:

        def guarded(table: Table) -> None:
            with outcome_in(table.result, settings.redact, doing="maintaining"):
                if claim := run.ledger.rivals.get(table.result.table):
                    raise TableError(f"It is {claim.refusal}", Code.IN_USE)
                _maintain(table, keep_hours=keep_days * 24)

        chosen = {name: s.target for name, s in known(run.ledger, tables).items() if s.revision}
        if tables and not chosen:
            raise SettingsError(["--tables matches no table that the control table knows."])
        run.ledger.claim(chosen)
        targets = [run.recorded(name) for name in sorted(chosen)]
        run_side_by_side(
            {table: partial(guarded, table) for table in targets}, run.ledger, settings
        )
        compact_ledger(run.ledger, keep_days=keep_days)
        return run.result([table.result for table in targets])


def _maintain(table: Table, *, keep_hours: int) -> None:
    table.found = table.executor.describe()
    table.require_own()
    result = table.result

    def is_anothers(name: str, found: Description | None) -> bool:
        if is_taken := bool(found and role_of(found) == "target"):
            result.caveats.append(f"{name} is another table's, and was left out")
        return is_taken

    for child in (table.child(name) for name, c in table.state.children.items() if c.revision):
        if not is_anothers(child.target.name, child.executor.describe()):
            result.steps.append(child.executor.maintain(keep_hours=keep_hours))
    result.steps.append(table.executor.maintain(keep_hours=keep_hours))
    if table.state.batches:
        quarantine = table.executor.side_table(quarantine_name(table.state))
        if not (found := quarantine.describe()):
            result.steps.append(f"{quarantine.name} is gone")
        elif not is_anothers(quarantine.name, found):
            result.steps.append(quarantine.maintain(keep_hours=keep_hours))
    result.status = "ok"
