"""One run of the main job."""

import logging

from pyspark.sql import SparkSession

from drift.alerts.announce import OnEvent, announce, announcing_failure
from drift.api.context import GivenSettings, open_run
from drift.config import load_settings
from drift.errors import SettingsError
from drift.planning.facts import Request
from drift.reporting.last_runs import give_advice
from drift.reporting.results import RunResult
from drift.reporting.summary import state_block
from drift.run.record import compact_when_due, note_run
from drift.run.stages import sync_tables
from drift.state.lookup import Patterns

log = logging.getLogger("drift")


def sync(
    settings: GivenSettings,
    *,
    spark: SparkSession | None = None,
    tables: Patterns = None,
    dry_run: bool = False,
    reload: bool = False,
    adopt: bool = False,
    replay: bool = False,
    on_event: OnEvent | None = None,
) -> RunResult:
    """Bring every selected table up to date. A table's failure is in the result, not raised.

    `reload` reads all rows again; `adopt` takes over targets that another job wrote; `replay`
    brings in what a contract discarded and now allows.
    `on_event` is called with each alert.
    """
    settings = load_settings(settings)
    if reload + adopt + replay > 1:
        raise SettingsError(["Give only one of --reload, --adopt and --replay."])
    with (
        announcing_failure(settings, spark=spark, on_event=on_event, dry_run=dry_run),
        open_run(
            settings.output, settings.state, spark=spark, source=settings.source, dry_run=dry_run
        ) as run,
    ):
        log.info("%s", state_block(settings, run.ledger.states()))
        result = sync_tables(run, settings, tables, Request(reload, adopt, replay))
        give_advice(run.ledger, result, settings.file)
        note_run(run.ledger, result)
        announce(run.ledger, result, settings=settings, on_event=on_event)
        compact_when_due(run.ledger, result)
    return result


def plan(
    settings: GivenSettings, *, spark: SparkSession | None = None, tables: Patterns = None
) -> RunResult:
    """What `sync` would do. It reads the source, and writes nothing, not even state."""
    return sync(settings, spark=spark, tables=tables, dry_run=True)
