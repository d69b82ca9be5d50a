"""Which tables a person means by a name or a pattern."""

from collections.abc import Mapping, Sequence

from drift.config.column_names import NamePattern
from drift.config.names import Origin, bracketed, is_well_formed, matches, same_spelling
from drift.config.section import nearest
from drift.errors import SettingsError
from drift.state.ledger import Ledger
from drift.state.model import TableState

Patterns = str | Sequence[str] | None


def choose(pattern: str, tables: Mapping[str, Origin]) -> list[str]:
    """`tables` has them by the names that results print. The most literal reading counts."""
    whole = {name: ("", "", *origin)[-3:] for name, origin in tables.items()}
    spelled = {n: same_spelling(pattern, o) for n, o in whole.items() if matches(pattern, *o)}
    if pattern in tables:
        # Db.dbo.[x] is how a table named [x] is printed, and how one named x is written.
        rivals = (n for n, same in spelled.items() if same == (True,) * 3 and n != pattern)
        return [pattern, *(rivals if is_well_formed(pattern) else ())]
    as_typed = [name for name, o in whole.items() if pattern in (o[2], ".".join(o[1:]))]
    if as_typed and not (spelled and is_well_formed(pattern)):
        return as_typed

    def folded(name: str) -> Origin:
        return tuple(map(str.lower, whole[name]))

    # Of tables that differ only by case, the spelling picks one.
    best: dict[Origin, tuple[bool, ...]] = {}
    for name, same in spelled.items():
        best[folded(name)] = max(same, best.get(folded(name), ()))
    return [name for name, same in spelled.items() if same == best[folded(name)]]


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def selected(patterns: Patterns, tables: Mapping[str, Origin]) -> set[str]:
    """The names of the tables that any of the patterns means, or with no pattern, of all."""
    if not patterns:
        return set(tables)
    return {name for pattern in as_list(patterns) for name in choose(pattern, tables)}


def known(ledger: Ledger, patterns: Patterns) -> dict[str, TableState]:
    """The tables on record that the patterns select."""
    states = ledger.states()
    names = selected(patterns, {name: state.origin for name, state in states.items()})
    return {name: state for name, state in states.items() if name in names}


def find_tables(ledger: Ledger, pattern: str) -> dict[str, TableState]:
    """Several only for a pattern. A name that fits several tables is more likely a slip."""
    found = known(ledger, [pattern])
    if found and NamePattern.parse(pattern).is_pattern:
        return found
    return dict([find_table(ledger, pattern)])


def find_table(ledger: Ledger, pattern: str) -> tuple[str, TableState]:
    """The one table on record that a person means."""
    if len(found := known(ledger, [pattern])) == 1:
        return found.popitem()
    if found:
        names = ", ".join(bracketed(s.origin) if s.origin[1:] else n for n, s in found.items())
        raise SettingsError([f"{pattern} names several tables: {names}. Name one."])
    near = "".join(f" Did you mean {name}?" for name in nearest(pattern, ledger.states()))
    raise SettingsError([f"The control table knows no table {pattern}.{near}"])
