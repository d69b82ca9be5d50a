"""From the settings and the server's catalog to one job per table."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from drift.codes import Code
from drift.config import Database, Resolution, Settings, TableSettings, Unmatched
from drift.config.names import Origin, bracketed
from drift.errors import SettingsError, StartError, TableError
from drift.replication.places import Reserved, taken
from drift.replication.table import Run, Table
from drift.reporting.table_names import unmatched_names
from drift.reporting.table_result import TableResult
from drift.run.databases import find_databases
from drift.run.exclusions import Census
from drift.run.sessions import small_targets
from drift.run.targets import Place, find_places, name_warnings
from drift.run.vanished import Vanished, find_vanished, follow, report
from drift.source.sqlserver.cache import SchemaCache
from drift.source.sqlserver.catalog import listing
from drift.source.sqlserver.connection import Connection, Server
from drift.source.sqlserver.database import TRAITS, DatabaseFacts
from drift.source.sqlserver.options import unknown_options
from drift.source.sqlserver.questions import Answers, Question, ask_together
from drift.source.sqlserver.source import SqlServerSource
from drift.spark.small_session import small_session
from drift.state.ledger import Ledger
from drift.state.lookup import Patterns, as_list, selected
from drift.state.names import keep_name, record_names


class Job(NamedTuple):
    table: Table
    source: SqlServerSource


@dataclass
class Discovery:
    redact: Callable[[str], str]
    jobs: list[Job] = field(default_factory=list)
    failures: list[TableResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[TableResult]:
        results = (*self.failures, *(job.table.result for job in self.jobs))
        return sorted(results, key=lambda result: result.table)

    def tell(self, news: TableResult | str | None) -> None:
        if isinstance(news, TableResult):
            news.error = self.redact(news.error or "")
            self.failures.append(news)
        elif news:
            self.warnings.append(news)

    def fail(self, table: str, stop: TableError) -> None:
        error = self.redact(f"Error extracting {table}: {stop}")
        result = TableResult(table, status="failed", error=error, error_code=stop.code)
        result.exception = stop
        self.failures.append(result)


class _Listed(NamedTuple):
    database: Database
    connection: Connection
    cache: SchemaCache
    facts: DatabaseFacts
    resolution: Resolution


class _Missing(NamedTuple):
    origin: Origin
    message: str
    is_pattern: bool = False


def discover(
    run: Run,
    settings: Settings,
    patterns: Patterns,
    *,
    refresh: bool,
    kind: type[TableResult] = TableResult,
    is_sync: bool = False,
) -> Discovery:
    """What a name means depends on the other tables, so every database is listed first."""
    for_small = replace(run, spark=small_session(run.spark))
    server, ledger = Server(for_small.spark, settings.source), run.ledger
    found = Discovery(settings.redact)
    found.warnings += map(settings.redact, unknown_options(settings.source))
    is_whole_sync = is_sync and not patterns
    databases = find_databases(server, ledger, settings, found.fail, is_whole_sync=is_whole_sync)
    listed = _list(server, ledger, databases, found, refresh=refresh)
    wanted: dict[Origin, TableSettings] = {
        (each.database.name, *table): own
        for each in listed
        for table, own in each.resolution.tables.items()
    }
    vanished = [
        table
        for each in listed
        for table in find_vanished(
            ledger, each.database, each.resolution, each.cache, each.connection
        )
    ]
    missing = [table for each in listed for table in _missing(each, vanished)]
    others = (*(each.origin for each in missing), *(each.state.origin for each in vanished))
    names = record_names(ledger, [*wanted, *others])
    chosen = selected(patterns, {name: origin for origin, name in names.items()})

    for pair in ({names[v.state.origin], names[v.successor]} for v in vanished if v.successor):
        chosen |= pair if pair & chosen else set()  # One table, under two names.

    def places_now() -> dict[Origin, Place]:
        states = {state.origin: state for state in ledger.states().values()}
        renamed = {v.successor: v.state for v in vanished if v.successor and v.is_followed}
        return find_places(settings.output, wanted, states, renamed)

    places = places_now()
    targets = {origin: place.target for origin, place in places.items()}
    ledger.claim({name: targets.get(o, "") for o, name in names.items() if name in chosen})
    if record_names(ledger, names) != names or places_now() != places:
        raise StartError("Another run has just put a table of the same name on record. Run again.")
    for name, claim in ledger.rivals.items():
        found.fail(name, TableError(f"It is {claim.refusal}", Code.IN_USE))
    chosen -= ledger.rivals.keys()
    for table in (v for v in vanished if names[v.state.origin] in chosen):
        if table.successor and table.is_followed:
            follow(ledger, names, table, places[table.successor].plain)
        else:
            found.tell(report(ledger, names, table, records=is_sync))
    chosen -= {names[v.successor] for v in vanished if v.successor and v.blocks_successor}
    reserved = Reserved(ledger.states(), ((names[o], targets[o], s) for o, s in wanted.items()))

    small = small_targets(
        (targets[each.database.name, *n], own, each.cache.size(each.resolution.source_of(n)))
        for each in listed
        for n, own in each.resolution.tables.items()
    )

    def open_table(origin: Origin) -> Table | None:
        name, target = names[origin], targets[origin]
        if name not in chosen:
            return None
        if refusal := places[origin].refusal:
            found.fail(name, refusal)
            return None
        keep_name(ledger, name, origin)
        place, own, is_plan = places[origin], wanted[origin], run.is_plan
        before, own_run = ledger.state(name), for_small if target in small else run
        table = own_run.table(kind(name, target), origin, own, place.plain)
        before = table.state if table.state.revision else before
        found.warnings += name_warnings(name, place, own, before, is_plan=is_plan)
        # A table that was there first keeps its place, and the other is refused when it needs it.
        if not (table.state.revision or table.state.intent) and (user := reserved.user_of(target)):
            found.fail(name, TableError(taken(target, user), Code.TARGET_TAKEN))
            return None
        return table

    census = Census(run.ledger.states().values())

    def add_jobs(listed: _Listed, tables: Mapping[tuple[str, str], Table]) -> None:
        database, connection, cache, facts, resolution = listed
        cache.load()
        cache.save_listing(is_whole_run=not (patterns or ledger.rivals))
        census.add(database, cache, resolution, tables)
        admitted = _admitted(ledger, database.name, resolution)
        for name, each in tables.items():
            found_by = each.settings.patterns
            is_new = bool(found_by) and not any(name in admitted[pattern] for pattern in found_by)
            source = SqlServerSource(
                each.run.spark,
                connection,
                cache,
                facts,
                resolution.source_of(name),
                each.settings,
                each.state,
                is_new,
                hints=partial(census.hints, (database.name, *name)),
                properties=settings.output.table_properties,
            )
            found.jobs.append(Job(each, source))
        found.warnings += [
            f"{database.name}: patterns leave out {'.'.join(entry.table)}, which is {entry.kind}. "
            "To sync it, name it under tables. To end this warning, list it in exclude_tables."
            for entry in cache.left_out
        ]
        found.warnings += [
            f"{database.name}: exclude_tables names {entry.name}, which is no table.{_near(entry)}"
            for entry in resolution.unmatched_exclusions
            if not entry.is_pattern and entry.near
            if not ledger.state(f"{database.name}.{entry.name}")  # It was a table once.
        ]

    opened = [
        (
            each,
            {n: t for n in each.resolution.tables if (t := open_table((each.database.name, *n)))},
        )
        for each in listed
    ]
    ask_together(
        {each.facts.answers: _questions(each, tables, refresh=refresh) for each, tables in opened}
    )
    for each, tables in opened:
        try:
            add_jobs(each, tables)
        except TableError as error:
            found.fail(f"{each.database.name}.*", error)
    for origin, message, is_pattern in missing:
        if names[origin] in chosen:
            if not is_pattern:
                keep_name(ledger, names[origin], origin)
            found.fail(names[origin], TableError(message, Code.TABLE_NOT_FOUND))
    if patterns and not (chosen or found.failures):
        listing = ", ".join(as_list(patterns))
        raise SettingsError([f"{listing} matches none of the tables that the settings select."])
    found.warnings += census.take()
    found.warnings = list(dict.fromkeys(found.warnings))
    return found


def job_of(run: Run, settings: Settings, name: str) -> Job:
    """For one table that is on record."""
    origin = run.ledger.states()[name].origin
    found = discover(run, settings, bracketed(origin), refresh=False)
    if job := next((each for each in found.jobs if each.table.result.table == name), None):
        return job
    own = (each.error for each in found.failures if each.table in (name, f"{origin[0]}.*"))
    raise TableError(next(own, None) or f"The settings do not select {name}.", Code.REQUEST_REFUSED)


def _list(
    server: Server,
    ledger: Ledger,
    databases: Sequence[Database],
    found: Discovery,
    *,
    refresh: bool,
) -> list[_Listed]:
    sources = [
        (database, answers, SchemaCache(answers, database, ledger))
        for database in databases
        for answers in [Answers(Connection(server, database.name))]
    ]
    ask_together(
        {a: [TRAITS, *[listing()] * cache.must_list(relist=refresh)] for _, a, cache in sources}
    )
    listed = []
    for database, answers, cache in sources:
        try:
            resolution = cache.resolve(relist=refresh)
            tables = [resolution.source_of(table) for table in resolution.tables]
            facts = DatabaseFacts(answers, partial(map, cache.entry, tables))
            listed.append(_Listed(database, answers.connection, cache, facts, resolution))
        except TableError as error:
            found.fail(f"{database.name}.*", error)
    return listed


def _questions(
    listed: _Listed, tables: Mapping[tuple[str, str], Table], *, refresh: bool
) -> list[Question]:
    """For the tables' definitions, and for what their readers need."""
    source_of, cache = listed.resolution.source_of, listed.cache
    forced = {source_of(n) for n, table in tables.items() if refresh or table.state.pending}
    questions = cache.want(map(source_of, tables), force=forced)
    with suppress(TableError):  # It comes up again for each table that it concerns.
        for name, table in tables.items():
            entry = cache.entry(source_of(name))
            questions += listed.facts.questions_for(entry, table.settings, table.state.reader)
    return questions


def _missing(listed: _Listed, vanished: Sequence[Vanished]) -> Iterator[_Missing]:
    """The entries of the settings that find no table, and that no record of one speaks for."""
    database = listed.database
    origins = (each.state.origin for each in vanished)
    known = [(origin[1], origin[2]) for origin in origins if origin[0] == database.name]
    for name, entry in unmatched_names(database, listed.resolution):
        if not any(map(name.matches, known)):
            yield _Missing((database.name, *name.spelling), _unmatched(entry), name.is_pattern)


def _admitted(
    ledger: Ledger, database: str, resolution: Resolution
) -> dict[str, set[tuple[str, str]]]:
    """The tables that each pattern found when it was first used."""
    # A record for each pattern, since jobs side by side would overwrite a shared one.
    known: dict[str, list[list[str]]] = {}
    for name, detail in ledger.documents("admitted").items():
        known |= json.loads(detail) if name.partition("\n")[0] == database else {}
    new = defaultdict(list)
    for table, settings in resolution.tables.items():
        for pattern in sorted(settings.patterns - known.keys()):
            new[pattern].append([*table])
    for pattern, tables in new.items():
        ledger.save_document("admitted", f"{database}\n{pattern}", json.dumps({pattern: tables}))
    return {pattern: {(s, t) for s, t in tables} for pattern, tables in (known | new).items()}


def _unmatched(entry: Unmatched) -> str:
    what = "The pattern matches no table" if entry.is_pattern else "There is no such table"
    return f"{what}: dropped or not visible to this login, which needs SELECT on it.{_near(entry)}"


def _near(entry: Unmatched) -> str:
    if "\xa0" in entry.name:
        return " Its name in the settings has a no-break space."
    return f" Near matches: {', '.join(entry.near)}." if entry.near else ""
