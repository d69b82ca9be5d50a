"""A table that is listed more than once. Each target keeps its record as the entries change.

Which entry bears the table's own name depends on the others, so a record may have to move.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from drift.config import Output, TableSettings
from drift.config.names import Origin, copy_name
from drift.run.targets import is_target_of
from drift.schema.columns import free_name
from drift.source.exclusions import with_matches
from drift.state.ledger import Ledger
from drift.state.model import TableState

Moves = Mapping[Origin, Origin]  # from a record's old name to its new one


def find_moves(
    output: Output, wanted: Mapping[Origin, TableSettings], states: Mapping[Origin, TableState]
) -> dict[Origin, Moves]:
    """By source table. Its moves hold only together."""
    listings: dict[Origin, dict[Origin, TableSettings]] = defaultdict(dict)
    for origin, own in wanted.items():
        listings[own.source_of(origin)][origin] = own
    records: dict[Origin, dict[Origin, TableState]] = defaultdict(dict)
    for origin, state in states.items():
        if state.revision or state.intent:
            records[state.source][origin] = state
    found = {
        source: dict(_moves(output, source, listed, records[source]))
        for source, listed in listings.items()
        if {*listed, *records[source]} != {source}
    }
    return {source: moves for source, moves in found.items() if moves}


def _moves(
    output: Output,
    source: Origin,
    listed: Mapping[Origin, TableSettings],
    records: Mapping[Origin, TableState],
) -> Iterator[tuple[Origin, Origin]]:
    def serves(old: Origin, new: Origin) -> bool:
        return old in records and is_target_of(records[old], output, new, listed[new])

    settled = {origin for origin in listed if serves(origin, origin)}
    moves = {
        old: new
        for new in listed.keys() - settled
        for old in sorted(o for o in records.keys() - settled if serves(o, new))[:1]
    }
    yield from moves.items()
    # A target that has left the settings stays on record, to be erased from or listed again.
    taken = {origin[-1].lower() for origin in (*listed, *records)}
    for old in sorted(records.keys() & moves.values() - moves.keys()):
        name = free_name(copy_name(source[-1], "unlisted"), taken)
        taken.add(name.lower())
        yield old, (*source[:-1], name)


def moved(
    states: Mapping[Origin, TableState], names: Mapping[Origin, str], moves: Moves
) -> dict[Origin, TableState]:
    """The records that change. A name that is left keeps what its exclusions have matched."""
    left = {old: _unused(states[old], old) for old in moves}
    return left | {
        new: states[old].renamed(names[old], origin=new, is_copy=new != states[old].source)
        for old, new in moves.items()
    }


def move(ledger: Ledger, names: Mapping[Origin, str], moves: Moves) -> list[str]:
    """Returns a warning for each move."""
    states = {state.origin: state for state in ledger.states().values()}
    pauses = {new: pause for old, new in moves.items() if (pause := ledger.paused(names[old]))}
    for origin, state in moved(states, names, moves).items():
        ledger.save(names[origin], state)
    for origin, pause in pauses.items():
        ledger.pause(names[origin], pause)
    return [
        f"The table's entries have changed, so the target {states[old].target} is now on record "
        f"under {names[new]}. It keeps its rows and its position."
        for old, new in sorted(moves.items())
    ]


def begin_copies(
    ledger: Ledger,
    wanted: Mapping[Origin, TableSettings],
    names: Mapping[Origin, str],
    targets: Mapping[str, str],
) -> None:
    """A new target must know a guarded column that has got another name since.

    `targets` are those of the tables that the run has claimed, by their names.
    """
    records = defaultdict[Origin, list[TableState]](list)
    for each in ledger.states().values():
        records[each.source].append(each)
    for origin, own in wanted.items():
        name, source = names[origin], own.source_of(origin)
        others = [each for each in records[source] if each.origin != origin and each.names]
        state = ledger.state(name) if others else None
        if not others or name not in targets or (state and state.target == targets[name]):
            continue
        state = state or _unused(min(others, key=lambda each: each.is_copy), origin)
        ledger.save(
            name, replace(state, names=with_matches(state.names, (s.names for s in others)))
        )


def _unused(state: TableState, origin: Origin) -> TableState:
    return TableState("", origin, is_copy=origin != state.source, names=state.names)
