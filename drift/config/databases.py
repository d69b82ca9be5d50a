"""The data_retrieval section: which tables of which databases, and with which settings."""

import calendar
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Self

from pydantic import Field, PrivateAttr, model_validator

from drift.config.names import Table, TableName, parse_table
from drift.config.section import Conflicts, Place, Problem, nearest
from drift.config.tables import TableEntry, TableOptions, TableSettings, combine
from drift.config.values import Name, OneOrMany, RefreshMode, TablePattern
from drift.errors import SettingsError


@dataclass(frozen=True)
class Unmatched:
    name: str
    is_pattern: bool
    near: tuple[str, ...]


@dataclass(frozen=True)
class Resolution:
    tables: dict[Table, TableSettings]
    unmatched: tuple[Unmatched, ...]
    # Worth a warning: a misspelt exclusion lets its table through.
    unmatched_exclusions: tuple[Unmatched, ...] = ()


class DatabaseOptions(TableOptions):
    """What may stand under data_retrieval or a database."""

    refresh_mode_given: RefreshMode | None = Field(default=None, alias="schema_refresh_mode")


class Database(DatabaseOptions):
    name: Name
    tables: Annotated[tuple[TableEntry, ...], OneOrMany]
    exclude_tables: Annotated[tuple[TablePattern, ...], OneOrMany] = ()

    _above: DatabaseOptions = PrivateAttr(default_factory=DatabaseOptions)

    @property
    def schema_refresh_mode(self) -> str:
        return self.refresh_mode_given or self._above.refresh_mode_given or "always"

    def inherits(self, exclusion: str) -> bool:
        """Whether this very entry of exclude_columns stands under data_retrieval."""
        return any(exclusion is each for each in self._above.exclude_columns)

    def refresh_due(self, last: datetime, now: datetime) -> bool:
        """Whether the clock calls for a refresh. Under table_changed it never does."""
        mode = self.schema_refresh_mode
        if mode in ("always", "never", "table_changed"):
            return mode == "always"
        count, unit = int(mode[:-1]), mode[-1]
        if unit != "M":
            return now - last >= timedelta(hours=count * {"H": 1, "D": 24, "W": 168}[unit])
        year, month = divmod(last.year * 12 + last.month - 1 + count, 12)
        day = min(last.day, calendar.monthrange(year, month + 1)[1])
        return now >= last.replace(year=year, month=month + 1, day=day)

    def resolve(self, available: Sequence[Table]) -> Resolution:
        """Choose from the server's tables, in their order, and give each its settings."""
        # Indexed, as thousands of names may meet thousands of tables.
        by_name: dict[str, list[Table]] = {}
        for table in available:
            by_name.setdefault(table[1].lower(), []).append(table)

        def select(name: TableName, missing: list[Unmatched]) -> list[Table]:
            namesakes = by_name.get(name.table.text.lower(), [])
            found = name.select(available if name.is_pattern else namesakes)
            if not found:
                similar = nearest(str(name), map(".".join, available), limit=3)
                near = tuple(dict.fromkeys((*map(".".join, namesakes), *similar)))[:3]
                missing.append(Unmatched(str(name), name.is_pattern, near))
            return found

        unmatched: list[Unmatched] = []
        entries: dict[Table, list[TableEntry]] = {}
        for entry in self.tables:
            for table in select(entry.parsed, unmatched):
                entries.setdefault(table, []).append(entry)

        idle: list[Unmatched] = []
        for name in map(parse_table, self.exclude_tables):
            for table in select(name, idle):
                # Here too an exact name beats a pattern.
                named = any(not entry.parsed.is_pattern for entry in entries.get(table, ()))
                if not (named and name.is_pattern):
                    entries.pop(table, None)

        # The thousands of tables that one pattern finds share their settings.
        combined: dict[tuple[int, ...], TableSettings] = {}
        tables = {}
        for table in filter(entries.__contains__, available):
            if (found_by := tuple(map(id, entries[table]))) not in combined:
                combined[found_by] = combine(self._levels(entries[table]))
            tables[table] = combined[found_by]
        # Patterns that overlap in part can contradict each other only on real names.
        if problems := [
            f"{self.name}.{'.'.join(table)}: {setting}: {message}"
            for table, settings in tables.items()
            for setting, message in settings.conflicts()
        ]:
            raise SettingsError(problems)
        return Resolution(tables, tuple(unmatched), tuple(idle))

    def _levels(self, entries: Iterable[TableEntry]) -> list[TableOptions]:
        def closeness(entry: TableEntry) -> tuple[bool, int]:
            spelled = str(entry.parsed).replace("*", "").replace("?", "")
            return not entry.parsed.is_pattern, len(spelled)

        return [self._above, self, *sorted(entries, key=closeness)]

    def _problems(self, place: Place) -> Iterator[Problem]:
        if not self.tables:
            yield Problem((*place, "tables"), "list at least one table, or a pattern like dbo.*.")
        places = {id(entry): (*place, "tables", i) for i, entry in enumerate(self.tables)}
        places |= {id(self): place, id(self._above): ()}
        patterns = [entry for entry in self.tables if entry.parsed.is_pattern]
        excluded = set(map(parse_table, self.exclude_tables))
        seen: set[TableName] = set()
        for entry in self.tables:
            name, here = entry.parsed, places[id(entry)]
            if name in seen:
                yield Problem((*here, "name"), f"{name} is listed twice. Merge the two entries.")
            if name in excluded:
                yield Problem((*here, "name"), f"{name} is also in exclude_tables.")
            if name.is_pattern and entry.destination:
                yield Problem((*here, "destination"), f"{name} is a pattern; name one table.")
            seen.add(name)

            wider = [p for p in patterns if p is not entry and p.parsed.matches(name.spelling)]
            levels = self._levels([*wider, entry])
            for setting, message in combine(levels).conflicts():
                origin = next(each for each in reversed(levels) if setting in each.given())
                suffix = "" if origin is entry else f" (for {self.name}.{name})"
                yield Problem((*places[id(origin)], setting), message + suffix)


class DataRetrieval(DatabaseOptions):
    databases: tuple[Database, ...]

    @model_validator(mode="after")
    def _hand_down_and_check(self) -> Self:
        shared = DatabaseOptions.model_construct(
            **self.given(), refresh_mode_given=self.refresh_mode_given
        )
        for database in self.databases:
            database._above = shared
        if problems := list(self._problems()):
            raise Conflicts(problems)
        return self

    def levels(self) -> Iterator[tuple[Place, TableOptions]]:
        """Every place at which table settings may stand."""
        yield (), self
        for index, database in enumerate(self.databases):
            yield ("databases", index), database
            for number, entry in enumerate(database.tables):
                yield ("databases", index, "tables", number), entry

    def _problems(self) -> Iterator[Problem]:
        if not self.databases:
            yield Problem(("databases",), "list at least one database.")
        names: set[str] = set()
        destinations: set[str] = set()
        for index, database in enumerate(self.databases):
            place = ("databases", index)
            if database.name.lower() in names:
                yield Problem((*place, "name"), f"{database.name} is listed twice. Merge the two.")
            names.add(database.name.lower())
            yield from database._problems(place)
            for number, entry in enumerate(database.tables):
                if not entry.destination:
                    continue
                if entry.destination.lower() in destinations:
                    message = f"{entry.destination} is already another table's destination."
                    yield Problem((*place, "tables", number, "destination"), message)
                destinations.add(entry.destination.lower())
