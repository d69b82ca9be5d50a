"""From the settings and the server's catalog to one job per table."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from drift.codes import Code
from drift.config import Database, Settings, Source, TableSettings
from drift.config.names import Origin, bracketed
from drift.errors import SettingsError, StartError, TableError
from drift.planning.facts import Request
from drift.replication.kept_parts import read_part
from drift.replication.places import Reserved, taken
from drift.replication.table import Run, Table
from drift.reporting.table_result import TableResult
from drift.run.databases import find_databases
from drift.run.exclusions import ExclusionCheck
from drift.run.listings import begin_copies, find_moves, move, moved
from drift.run.pace import not_due
from drift.run.sessions import small_targets
from drift.run.source_tables import (
    Listed,
    Missing,
    admitted_tables,
    list_databases,
    listing_warnings,
    missing_tables,
    questions_for,
)
from drift.run.targets import Place, find_places, name_warnings
from drift.run.vanished import find_vanished, follow, report
from drift.source.sqlserver.options import unknown_options
from drift.source.sqlserver.questions import ask_together
from drift.source.sqlserver.servers import Servers
from drift.source.sqlserver.source import SqlServerSource
from drift.spark.small_session import small_session
from drift.state.claim import keys_of
from drift.state.lookup import Patterns, described, selected, unused_exclusions
from drift.state.model import TableState
from drift.state.names import keep_name, record_names
from drift.state.successes import track


class Job(NamedTuple):
    table: Table
    source: SqlServerSource


@dataclass
class Discovery:
    redact: Callable[[str], str]
    reached: list[Source] = field(default_factory=list)
    databases: list[Database] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    renamed: list[Job] = field(default_factory=list)  # held, and read under their new names
    failures: list[TableResult] = field(default_factory=list)
    skipped: list[TableResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[TableResult]:
        results = (*self.failures, *self.skipped, *(job.table.result for job in self.jobs))
        return sorted(results, key=lambda result: result.table)

    def tell(self, news: TableResult | str | None) -> None:
        if isinstance(news, TableResult):
            news.error = self.redact(news.error or "")
            self.failures.append(news)
        elif news:
            self.warnings.append(self.redact(news))

    def fail(self, table: str, stop: TableError) -> None:
        error = self.redact(f"Error extracting {table}: {stop}")
        result = TableResult(table, status="failed", error=error, error_code=stop.code)
        result.exception = stop
        self.failures.append(result)


@dataclass(frozen=True)
class _Choice:
    """The tables of the settings and of the control table, and those that this run has claimed."""

    wanted: Mapping[Origin, TableSettings]
    missing: Sequence[Missing]
    names: Mapping[Origin, str]
    places: Mapping[Origin, Place]
    chosen: Set[str]
    renamed: Mapping[Origin, TableResult]  # those that are held for it, by their new names


def discover(
    run: Run,
    settings: Settings,
    patterns: Patterns,
    *,
    refresh: bool,
    kind: type[TableResult] = TableResult,
    sync: Request | None = None,
) -> Discovery:
    """What a name means depends on the other tables, so every database is listed first."""
    for_small = replace(run, spark=small_session(run.spark))
    servers, ledger = Servers(for_small.spark, settings.sources), run.ledger
    found = Discovery(settings.redact)
    found.warnings += (settings.redact(w) for s in settings.sources for w in unknown_options(s))
    is_whole_sync = bool(sync) and not patterns
    found.databases = find_databases(
        servers, ledger, settings, found.fail, found.tell, is_whole_sync=is_whole_sync
    )
    listed = list_databases(servers, ledger, found.databases, found.fail, refresh=refresh)
    found.reached = servers.reached
    choice = _claim(run, settings, listed, patterns, found, sync)
    run.listed.update(choice.wanted)
    opened = list(_open_tables(run, for_small, listed, choice, kind, found))

    # Positions are asked for only now, so that none is older than that of a rival run.
    ask_together(
        {each.facts.answers: questions_for(each, own, refresh=refresh) for each, own in opened}
    )
    exclusions = ExclusionCheck(ledger.states().values())
    for each, tables in opened:
        try:
            each.cache.load()
        except TableError as error:
            found.fail(f"{each.database.name}.*", error)
            continue
        is_whole_run = not patterns and len(tables) == len(each.resolution.tables)
        each.cache.save_listing(is_whole_run=is_whole_run)
        exclusions.add(each.database, each.cache, each.resolution, tables)
        found.jobs += _jobs(run, each, tables, exclusions)
        found.renamed += _jobs(run, each, dict(_renamed_tables(run, each, choice)), exclusions)
        found.warnings += listing_warnings(each, ledger)

    for origin, message, is_pattern in choice.missing:
        if (name := choice.names[origin]) in choice.chosen:
            if not is_pattern:
                keep_name(ledger, name, origin)
            found.fail(name, TableError(message, Code.TABLE_NOT_FOUND))
    if patterns and not (choice.chosen or found.results or run.turn.busy):
        given = described(patterns)
        raise SettingsError([f"{given} matches none of the tables that the settings select."])
    found.warnings = list(dict.fromkeys([*found.warnings, *exclusions.take()]))
    return found


def _claim(
    run: Run,
    settings: Settings,
    listed: Sequence[Listed],
    patterns: Patterns,
    found: Discovery,
    sync: Request | None,
) -> _Choice:
    ledger = run.ledger
    wanted: dict[Origin, TableSettings] = {
        (each.database.name, *table): own
        for each in listed
        for table, own in each.resolution.tables.items()
    }
    by_database = defaultdict[str, list[TableState]](list)
    for state in ledger.states().values():
        by_database[state.origin[0]].append(state)
    vanished = [
        table
        for each in listed
        for table in find_vanished(
            by_database[each.database.name],
            each.database,
            each.resolution,
            each.cache,
            each.connection,
        )
    ]
    missing = [table for each in listed for table in missing_tables(each, vanished)]
    others = (*(each.origin for each in missing), *(each.state.origin for each in vanished))

    def states_now() -> dict[Origin, TableState]:
        return {state.origin: state for state in ledger.states().values()}

    moves = find_moves(settings.output, wanted, states_now())
    moving = [{*each, *each.values()} for each in moves.values()]
    names = record_names(ledger, [*wanted, *others, *chain(*moving)])
    sources = {names[origin]: own.source_of(origin) for origin, own in wanted.items()}
    by_name = {name: origin for origin, name in names.items()}
    chosen = selected(patterns, by_name, sources)
    found.warnings += unused_exclusions(patterns, by_name, sources)

    def places_now() -> dict[Origin, Place]:
        states = states_now()
        for each in moves.values():
            states |= moved(states, names, each)
        renamed = {v.successor: v.state for v in vanished if v.successor and v.is_followed}
        return find_places(settings.output, wanted, states, renamed)

    places = places_now()
    targets = {name: places[o].target if o in places else "" for o, name in names.items()}
    chosen -= {name for name in chosen if run.turn.busy & keys_of({name: targets[name]})}
    paced = {names[o]: own for o, own in wanted.items() if own.every and names[o] in chosen}
    skipped = list(not_due(ledger, paced, targets)) if sync == Request() else []
    chosen -= {each.table for each in skipped}
    pairs = ({v.state.origin, v.successor} for v in vanished if v.successor)
    for together in ({names[origin] for origin in each} for each in (*pairs, *moving)):
        chosen |= together if together & chosen else set()  # One table, under several names.
    found.skipped += (each for each in skipped if each.table not in chosen)
    ledger.claim({name: target for name, target in targets.items() if name in chosen})
    has_moved = find_moves(settings.output, wanted, states_now()) != moves
    if has_moved or record_names(ledger, names) != names or places_now() != places:
        raise StartError("Another run has just put a table of the same name on record. Run again.")
    taken = dict(ledger.rivals)
    for each, origins in zip(moves.values(), moving, strict=True):
        together = {names[origin] for origin in origins}
        if rivals := sorted(together & taken.keys()):
            taken = dict.fromkeys(together, taken[rivals[0]]) | taken
        elif together <= chosen:
            found.warnings += move(ledger, names, each)
    for name, claim in taken.items():
        found.fail(name, TableError(f"It is {claim.refusal}", Code.IN_USE))
    chosen -= taken.keys()
    for name in chosen & paced.keys() if sync else ():
        track(ledger, name)
    begin_copies(ledger, wanted, names, {name: targets[name] for name in chosen})
    held: dict[Origin, TableResult] = {}
    for table in (v for v in vanished if names[v.state.origin] in chosen):
        if table.successor and table.is_followed:
            follow(ledger, names, table, places[table.successor].plain)
        else:
            found.tell(news := report(ledger, names, table, records=bool(sync)))
            may_keep = table.blocks_successor and table.is_guarded_alike
            if table.successor and may_keep and isinstance(news, TableResult):
                held[table.successor] = news
    chosen -= {names[v.successor] for v in vanished if v.successor and v.blocks_successor}
    return _Choice(wanted, missing, names, places, chosen, held)


def _open_tables(
    run: Run,
    for_small: Run,
    listed: Sequence[Listed],
    choice: _Choice,
    kind: type[TableResult],
    found: Discovery,
) -> Iterator[tuple[Listed, dict[tuple[str, str], Table]]]:
    ledger, names, places = run.ledger, choice.names, choice.places
    planned = ((names[o], places[o].target, own) for o, own in choice.wanted.items())
    reserved = Reserved(ledger.states(), planned)
    small = small_targets(
        (places[each.database.name, *n].target, own, each.cache.size(each.resolution.source_of(n)))
        for each in listed
        for n, own in each.resolution.tables.items()
    )
    # A database that this run does not list may be another job's, or offline.
    unlisted = (s for s in ledger.states().values() if s.revision and s.origin not in places)
    in_use = {each.target for each in places.values()} | {each.target for each in unlisted}

    def open_table(origin: Origin) -> Table | None:
        name, place, own = names[origin], places[origin], choice.wanted[origin]
        if name not in choice.chosen:
            return None
        if place.refusal:
            found.fail(name, place.refusal)
            return None
        keep_name(ledger, name, origin)
        before, own_run = ledger.state(name), for_small if place.target in small else run
        table = own_run.table(kind(name, place.target), origin, own, place.plain)
        before = table.state if table.state.revision else before
        found.warnings += name_warnings(
            name, place, own, before, in_use=in_use, is_plan=run.is_plan
        )
        # A table that was there first keeps its place, and the other is refused when it needs it.
        is_new = not (table.state.revision or table.state.intent)
        if is_new and (user := reserved.user_of(place.target)):
            found.fail(name, TableError(taken(place.target, user), Code.TARGET_TAKEN))
            return None
        return table

    for each in listed:
        database = each.database.name
        yield each, {n: t for n in each.resolution.tables if (t := open_table((database, *n)))}


def _renamed_tables(
    run: Run, listed: Listed, choice: _Choice
) -> Iterator[tuple[tuple[str, str], Table]]:
    for origin, result in choice.renamed.items():
        if origin[0] == listed.database.name:
            store = run.recorded(result.table).store
            yield (origin[1], origin[2]), Table(run, choice.wanted[origin], store, result)


def _jobs(
    run: Run, listed: Listed, tables: Mapping[tuple[str, str], Table], exclusions: ExclusionCheck
) -> Iterator[Job]:
    database, connection, cache, facts, resolution = listed
    admitted = admitted_tables(run.ledger, database.name, resolution)
    for name, table in tables.items():
        found_by = table.settings.patterns
        source = SqlServerSource(
            table.run.spark,
            connection,
            cache,
            facts,
            resolution.source_of(name),
            table.settings,
            table.state,
            partial(read_part, table.run),
            table.has_rows,
            is_newcomer=bool(found_by) and not any(name in admitted[each] for each in found_by),
            hints=partial(exclusions.hints, (database.name, *name)),
            properties=run.output.table_properties,
        )
        yield Job(table, source)


def job_of(run: Run, settings: Settings, name: str) -> Job:
    """For one table that is on record."""
    origin = run.ledger.states()[name].origin
    found = discover(run, settings, bracketed(origin), refresh=False)
    if job := next((each for each in found.jobs if each.table.result.table == name), None):
        return job
    for failure in found.failures:
        if failure.table in (name, f"{origin[0]}.*") and failure.error and failure.error_code:
            raise TableError(failure.error, failure.error_code)
    raise TableError(f"The settings do not select {name}.", Code.REQUEST_REFUSED)
