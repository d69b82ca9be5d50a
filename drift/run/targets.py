"""Which target each table has, and what a person should know of its name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from drift.config import Output, TableSettings
from drift.config.locations import is_path, normalised
from drift.config.names import Origin, unambiguous
from drift.errors import SettingsError
from drift.spark.sql import is_reserved
from drift.state.model import TableState
from drift.target.locate import plain_name, target_name

_LONGEST, _LONGEST_IN_HIVE = 255, 128


@dataclass(frozen=True)
class Place:
    target: str
    plain: str  # what the target would be called with no template and no naming
    wanted: str  # by the settings as they are now


def find_places(
    output: Output,
    tables: Mapping[Origin, TableSettings],
    states: Mapping[Origin, TableState],
    renamed: Mapping[Origin, TableState],
) -> dict[Origin, Place]:
    """Of all the tables of the settings, whether this run takes them or not.

    `renamed` has, by their new names, the records of tables that keep their targets.
    """
    kept = {
        (state.plain_target or state.target).lower(): state.target
        for state in states.values()
        if state.database and (state.revision or state.intent)
    }
    places = {}
    for origin, own in tables.items():
        named_by = (own.combine_as or origin[0], *origin[1:])
        plain, wanted = (
            normalised(name(output, named_by, own.destination))
            for name in (plain_name, target_name)
        )
        state, target = states.get(origin), wanted
        if own.combine_as:  # Its databases may spell a name in different cases.
            target = kept.setdefault(plain.lower(), wanted)
        elif origin in renamed and not own.destination:
            target = renamed[origin].target
        elif state and (state.revision or state.intent):
            target = _kept(state, plain) or wanted
        places[origin] = Place(target, plain, wanted)
    # A new table may take the name that a renamed one has left. It then fails alone.
    followed = {o for o, s in states.items() if s.former_names and s.plain_target} | renamed.keys()
    others = {origin: place for origin, place in places.items() if origin not in followed}
    if problems := [*_collisions(others, tables), *_too_long(places)]:
        raise SettingsError(problems)
    return places


def _kept(state: TableState, plain: str) -> str | None:
    """Its target, also under another output.path, unless the settings now ask for another one."""
    before = state.plain_target or state.target
    if is_path(plain) and is_path(before):
        (folder, _, name), old = plain.rpartition("/"), before.rpartition("/")[2]
        return f"{folder}/{state.target.rpartition('/')[2]}" if name == old else None
    return state.target if before == plain else None


def _collisions(
    places: Mapping[Origin, Place], tables: Mapping[Origin, TableSettings]
) -> Iterator[str]:
    writers: dict[str, list[Origin]] = defaultdict(list)
    for origin, place in places.items():
        writers[place.target.lower()].append(origin)
    for origins in (each for each in writers.values() if len(each) > 1):
        groups = {(tables[o].combine_as or o[0], *map(str.lower, o[1:])) for o in origins}
        if len(groups) > 1 or len({origin[0] for origin in origins}) < len(origins):
            yield (
                f"{' and '.join(sorted(map(unambiguous, origins)))} would share the target "
                f"{places[origins[0]].target}. Give one a destination."
            )


def _table_of(target: str) -> str:
    return "" if is_path(target) else target.rpartition(".")[2]


def _too_long(places: Mapping[Origin, Place]) -> Iterator[str]:
    for origin, place in places.items():
        if len(_table_of(place.target)) > _LONGEST:
            yield (
                f"The target of {unambiguous(origin)} would have a name of more than {_LONGEST} "
                "characters, which no catalog takes. Give it a destination."
            )


def name_warnings(
    name: str, place: Place, own: TableSettings, state: TableState | None, *, is_plan: bool
) -> Iterator[str]:
    """`plan` always gives them, and `sync` when it first writes to the target."""
    is_new = not (state and state.revision and state.target == place.target)
    if is_new and state and state.revision:
        yield (
            f"{name} is loaded anew into {place.target}. Its earlier target {state.target} keeps "
            "its rows, and is no longer updated. Drop it once nobody reads it."
        )
    if not (is_new or is_plan):
        return
    if place.target.lower() != place.wanted.lower() and not (state and state.former_names):
        yield (
            f"{name} keeps its target {place.target}, since output.table_name and output.naming "
            "apply to new tables only. To load it under another name, give it a destination."
        )
    table, asked = _table_of(place.target), (own.destination or "").lower()
    if asked and not f".{place.target.lower()}".endswith((f".{asked}", f"/{asked}")):
        yield (
            f"The destination {own.destination} of {name} becomes {place.target}. To choose the "
            "schema, set output.schema, which takes {database} and {schema}."
        )
    if is_reserved(table):
        yield f"{place.target} is named like a word of SQL, so queries must put it in quotes."
    if len(table) > _LONGEST_IN_HIVE:
        yield f"{place.target} is too long a name for a Hive metastore. Give it a destination."
