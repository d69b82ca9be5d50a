"""From the settings and the server's catalog to one job per table."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from drift.commands.context import Patterns, Run, is_selected
from drift.config import Database, Resolution, Settings, Unmatched
from drift.config.names import Table
from drift.errors import SettingsError, TableError
from drift.reporting.results import TableResult
from drift.run.feed import DatabaseAccess
from drift.run.table import TableJob
from drift.source.sqlserver.cache import SchemaCache, gone
from drift.source.sqlserver.connection import Connection, Server
from drift.source.sqlserver.survey import Survey
from drift.state.ledger import Ledger
from drift.target.locate import target_name


@dataclass
class Discovery:
    jobs: list[TableJob] = field(default_factory=list)
    failures: list[TableResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def fail(self, table: str, message: object) -> None:
        error = f"Error extracting {table}: {message}"
        self.failures.append(TableResult(table, status="failed", error=error))


def discover(run: Run, settings: Settings, patterns: Patterns, *, refresh: bool) -> Discovery:
    server, found = Server(run.spark, settings.source), Discovery()
    owners: dict[str, set[str]] = defaultdict(set)
    for database in settings.databases:
        try:
            for table, target in _discover(
                run, server, settings, database, patterns, refresh, found
            ):
                owners[target.lower()].add(table)
        except TableError as error:
            found.fail(f"{database.name}.*", error)
    if shared := [
        f"{' and '.join(sorted(tables))} would share the target {target}. Give one a destination."
        for target, tables in owners.items()
        if len(tables) > 1
    ]:
        raise SettingsError(shared)
    if patterns and not found.jobs and not found.failures:
        listing = patterns if isinstance(patterns, str) else ", ".join(patterns)
        raise SettingsError([f"{listing} matches none of the tables that the settings select."])
    return found


def _discover(
    run: Run,
    server: Server,
    settings: Settings,
    database: Database,
    patterns: Patterns,
    refresh: bool,
    found: Discovery,
) -> Iterator[tuple[str, str]]:
    """Add the database's jobs, and yield each of its tables with its target, selected or not."""
    connection = Connection(server, database.name)
    cache = SchemaCache(connection, database, run.ledger)
    access = DatabaseAccess(connection, cache, Survey(connection))
    resolution = cache.resolve(relist=refresh)
    jobs = []
    for table, table_settings in resolution.tables.items():
        origin = (database.name, *table)
        name = target_name(settings.output, origin, table_settings.destination)
        yield ".".join(origin), name
        if is_selected(patterns, origin):
            target = run.target(name)
            jobs.append(TableJob(run, access, table, table_settings, target))
    cache.load(
        (job.table for job in jobs),
        force={job.table for job in jobs if refresh or job.state.pending},
    )
    cache.save_listing(is_whole_run=not patterns)
    admitted = _admitted(run.ledger, database.name, resolution)
    for job in jobs:
        found_by = job.settings.patterns
        job.is_newcomer = bool(found_by) and not any(job.table in admitted[p] for p in found_by)
    found.jobs += jobs

    # A table that a pattern used to find must not drop out of the run in silence.
    known = [
        (state.origin[1], state.origin[2])
        for state in run.ledger.states().values()
        if len(state.origin) == 3 and state.origin[0] == database.name and state.revision
    ]
    missing = [table for table in known if table not in resolution.tables]
    vanished = database.resolve(missing).tables if missing else {}
    for table in vanished:
        if is_selected(patterns, (database.name, *table)):
            found.fail(".".join((database.name, *table)), gone(table, connection.login))
    reported = {".".join(table).lower() for table in vanished}
    for entry in resolution.unmatched:
        parts = (database.name, *entry.name.split(".", 1))
        if entry.name.lower() not in reported and is_selected(patterns, parts):
            found.fail(".".join(parts), _unmatched(entry))
    found.warnings += [
        f"{database.name}: exclude_tables names {entry.name}, which is no table.{_near(entry)}"
        for entry in resolution.unmatched_exclusions
        if not entry.is_pattern and entry.near
    ]


def _admitted(ledger: Ledger, database: str, resolution: Resolution) -> dict[str, set[Table]]:
    """The tables that each pattern found when it was first used."""
    known = json.loads(ledger.document("admitted", database) or "{}")
    new = defaultdict(list)
    for table, settings in resolution.tables.items():
        for pattern in sorted(settings.patterns - known.keys()):
            new[pattern].append([*table])
    if new:
        ledger.save_document("admitted", database, json.dumps(known | new))
    return {pattern: {(s, t) for s, t in tables} for pattern, tables in (known | new).items()}


def _unmatched(entry: Unmatched) -> str:
    what = "The pattern matches no table" if entry.is_pattern else "There is no such table"
    return f"{what}: dropped or not visible to this login, which needs SELECT on it.{_near(entry)}"


def _near(entry: Unmatched) -> str:
    if "\xa0" in entry.name:
        return " Its name in the settings has a no-break space."
    return f" Near matches: {', '.join(entry.near)}." if entry.near else ""
