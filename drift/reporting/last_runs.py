"""Each table's last run and last success, from the control table alone."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property

from drift.reporting.results import RunResult
from drift.reporting.retention import Expiry
from drift.state import records
from drift.state.ledger import Ledger
from drift.state.records import SUCCEEDED, Record


class LastRuns:
    """Reads nothing until asked, so that a run with no stopped table pays nothing."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @cached_property
    def _latest(self) -> list[Record]:
        return self._ledger.read(records.latest)

    @cached_property
    def runs(self) -> Mapping[str, Record]:
        return {each.source_table: each for each in self._latest if each.record == "table_run"}

    @cached_property
    def successes(self) -> Mapping[str, Record]:
        succeeded = (each for each in self._latest if each.status in SUCCEEDED)
        return {each.source_table: each for each in succeeded if each.record == "table_run"}

    @property
    def run(self) -> Record | None:
        return next((each for each in reversed(self._latest) if each.record == "run"), None)

    def expiry(self, table: str) -> Expiry | None:
        return Expiry.of(self._ledger.state(table), self.successes.get(table))


def tell_time_left(ledger: Ledger, result: RunResult) -> None:
    """Add to each held table's message how long a person has to decide."""
    last = LastRuns(ledger)
    for table in result.tables:
        if table.status == "held" and (expiry := last.expiry(table.table)):
            table.error = f"{table.error}\n{expiry.sentence(datetime.now(UTC))}"
