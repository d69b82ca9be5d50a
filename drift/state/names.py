"""The names under which tables are on record. No two tables share one, and none ever changes."""

from collections import Counter
from collections.abc import Collection

from drift.config.names import Origin, bracketed
from drift.state.ledger import Ledger
from drift.state.model import TableState


def record_names(ledger: Ledger, origins: Collection[Origin]) -> dict[Origin, str]:
    """The parts joined by dots, or in brackets if that name would stand for another table too."""
    states = ledger.states()
    stored = {state.origin: name for name, state in states.items()}
    rivals = Counter(".".join(origin) for origin in set(origins))

    def name_of(origin: Origin) -> str:
        plain = ".".join(origin)
        is_taken = plain in states and states[plain].origin
        return stored.get(origin) or (bracketed(origin) if is_taken or rivals[plain] > 1 else plain)

    return {origin: name_of(origin) for origin in origins}


def keep_name(ledger: Ledger, name: str, origin: Origin) -> None:
    """Put on record which table a name stands for, if the name alone does not tell."""
    is_plain = tuple(name.split(".")) == origin and not {"*", "?"} & set(name)
    if not (is_plain or ledger.state(name)):
        ledger.save(name, TableState("", origin))
