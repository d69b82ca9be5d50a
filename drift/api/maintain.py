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

        def tend(table: Table) -> None:
            with outcome_in(table.result, settings.redact, doing="maintaining"):
                if claim := run.ledger.rivals.get(table.result.table):
                    raise TableError(f"It is {claim.refusal}", Code.IN_USE)
                table.found = table.target.describe()
                table.require_own()
                children = [table.child(n) for n, c in table.state.children.items() if c.revision]
                places = [(each, each.state.target) for each in (*children, table)]
                if table.state.batches:
                    places.append((table, quarantine_name(table.state)))
                for each, name in places:
                    found = name != table.state.target and each.executor.view(name).describe()
                    if found and role_of(found) == "target":
                        table.result.caveats.append(f"{name} is another table's, and was left out")
                        continue
                    step = each.executor.maintain(name, keep_hours=keep_days * 24)
                    table.result.steps.append(step)
                table.result.status = "ok"

        chosen = {name: s.target for name, s in known(run.ledger, tables).items() if s.revision}
        if tables and not chosen:
            raise SettingsError(["--tables matches no table that the control table knows."])
        run.ledger.claim(chosen)
        targets = [run.recorded(name) for name in sorted(chosen)]
        run_side_by_side({table: partial(tend, table) for table in targets}, run.ledger, settings)
        compact_ledger(run.ledger, keep_days=keep_days)
        return run.result([table.result for table in targets])
