"""From the settings and the server's catalog to one job per table."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from drift.commands.context import Patterns, as_list, is_selected
from drift.config import Database, Resolution, Settings, Unmatched
from drift.config.locations import normalised
from drift.errors import SettingsError, TableError
from drift.replication.table import Run, Table
from drift.reporting.table_result import TableResult
from drift.source.sqlserver.cache import SchemaCache, gone
from drift.source.sqlserver.connection import Connection, Server
from drift.source.sqlserver.source import SqlServerSource
from drift.source.sqlserver.survey import Survey
from drift.state.ledger import Ledger
from drift.target.locate import target_name


class Job(NamedTuple):
    table: Table
    source: SqlServerSource


@dataclass
class Discovery:
    jobs: list[Job] = field(default_factory=list)
    failures: list[TableResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[TableResult]:
        results = (*self.failures, *(job.table.result for job in self.jobs))
        return sorted(results, key=lambda result: result.table)

    def fail(self, table: str, message: object) -> None:
        error = f"Error extracting {table}: {message}"
        self.failures.append(TableResult(table, status="failed", error=error))


def discover(
    run: Run,
    settings: Settings,
    patterns: Patterns,
    *,
    refresh: bool,
    kind: type[TableResult] = TableResult,
) -> Discovery:
    server, found = Server(run.spark, settings.source), Discovery()
    writers: dict[str, set[str]] = defaultdict(set)  # each target's tables, selected or not

    def add_jobs(database: Database) -> None:
        connection = Connection(server, database.name)
        cache = SchemaCache(connection, database, run.ledger)
        resolution, survey = cache.resolve(relist=refresh), Survey(connection)
        tables = {}
        for name, table_settings in resolution.tables.items():
            origin = (database.name, *name)
            target = target_name(settings.output, origin, table_settings.destination)
            writers[target.lower()].add(".".join(origin))
            if is_selected(patterns, origin):
                result = kind(".".join(origin), normalised(target))
                tables[name] = run.table(result, origin, table_settings)
        cache.load(tables, force={name for name, t in tables.items() if refresh or t.state.pending})
        cache.save_listing(is_whole_run=not patterns)
        admitted = _admitted(run.ledger, database.name, resolution)
        for name, each in tables.items():
            found_by = each.settings.patterns
            is_new = bool(found_by) and not any(name in admitted[pattern] for pattern in found_by)
            source = SqlServerSource(
                connection, cache, survey, name, each.settings, each.state, is_new
            )
            found.jobs.append(Job(each, source))
        for parts, message in _missing(run.ledger, database, resolution, connection.login):
            if is_selected(patterns, parts):
                found.fail(".".join(parts), message)
        found.warnings += [
            f"{database.name}: exclude_tables names {entry.name}, which is no table.{_near(entry)}"
            for entry in resolution.unmatched_exclusions
            if not entry.is_pattern and entry.near
        ]

    for database in settings.databases:
        try:
            add_jobs(database)
        except TableError as error:
            found.fail(f"{database.name}.*", error)
    if shared := [
        f"{' and '.join(sorted(tables))} would share the target {target}. Give one a destination."
        for target, tables in writers.items()
        if len(tables) > 1
    ]:
        raise SettingsError(shared)
    if patterns and not found.jobs and not found.failures:
        listing = ", ".join(as_list(patterns))
        raise SettingsError([f"{listing} matches none of the tables that the settings select."])
    return found


def _missing(
    ledger: Ledger, database: Database, resolution: Resolution, login: str
) -> Iterator[tuple[tuple[str, ...], object]]:
    """A table that a pattern used to find must not drop out of the run in silence."""
    known = [
        (state.origin[1], state.origin[2])
        for state in ledger.states().values()
        if len(state.origin) == 3 and state.origin[0] == database.name and state.revision
    ]
    missing = [table for table in known if table not in resolution.tables]
    vanished = database.resolve(missing).tables if missing else {}
    for table in vanished:
        yield (database.name, *table), gone(table, login)
    reported = {".".join(table).lower() for table in vanished}
    for entry in resolution.unmatched:
        if entry.name.lower() not in reported:
            yield (database.name, *entry.name.split(".", 1)), _unmatched(entry)


def _admitted(
    ledger: Ledger, database: str, resolution: Resolution
) -> dict[str, set[tuple[str, str]]]:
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
