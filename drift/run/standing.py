"""Where each table stands, from the settings and the control table alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property

from drift.config import Settings, TableSettings
from drift.reporting.results import RunResult
from drift.reporting.retention import Expiry
from drift.state import records
from drift.state.ledger import Ledger
from drift.state.records import SUCCEEDED, Record

# A run that could not start goes by this name where tables are listed.
THE_RUN = ""


class Standing:
    """Reads nothing until asked, so that a run with no stopped table pays nothing."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @cached_property
    def _latest(self) -> list[Record]:
        return self._ledger.read(records.latest)

    @cached_property
    def last_runs(self) -> Mapping[str, Record]:
        return {each.source_table: each for each in self._latest if each.record == "table_run"}

    @cached_property
    def last_successes(self) -> Mapping[str, Record]:
        return {
            each.source_table: each
            for each in self._latest
            if each.record == "table_run" and each.status in SUCCEEDED
        }

    @property
    def last_run(self) -> Record | None:
        return next((each for each in reversed(self._latest) if each.record == "run"), None)

    def expiry(self, table: str) -> Expiry | None:
        return Expiry.of(self._ledger.state(table), self.last_successes.get(table))


def tell_time_left(ledger: Ledger, result: RunResult) -> None:
    """Add to each held table's message how long a person has to decide."""
    standing = Standing(ledger)
    for table in result.tables:
        if table.status == "held" and (expiry := standing.expiry(table.table)):
            table.error = f"{table.error}\n{expiry.sentence(datetime.now(UTC))}"


def origin_of(name: str, ledger: Ledger, settings: Settings | None) -> tuple[str, ...]:
    """A table that never got as far as a state has only its dotted name."""
    if (state := ledger.state(name)) and state.origin:
        return state.origin
    databases = [each.name for each in settings.databases] if settings else []
    for database in sorted(databases, key=len, reverse=True):
        if name.startswith(f"{database}."):
            return database, *name.removeprefix(f"{database}.").split(".", 1)
    return (name,)


def configured(
    settings: Settings, origins: Iterable[tuple[str, ...]]
) -> dict[tuple[str, ...], TableSettings]:
    """Those of the tables that the settings still select, each with its settings."""
    known: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for origin in origins:
        if len(origin) == 3:
            known[origin[0]].append((origin[1], origin[2]))
    return {
        (database.name, *table): table_settings
        for database in settings.databases
        if known[database.name]
        for table, table_settings in database.resolve(known[database.name]).tables.items()
    }


def is_group(name: str) -> bool:
    """Whether a failure is that of the run, a whole database or a pattern."""
    return name == THE_RUN or "*" in name or "?" in name


def covered(group: str, names: Iterable[str]) -> list[str]:
    """The tables for which a group stands. A table stands for none."""
    if not is_group(group):
        return []
    glob = group.replace("[", "[[]").lower() or "*"
    return [
        name for name in names if name not in (group, THE_RUN) and fnmatchcase(name.lower(), glob)
    ]
