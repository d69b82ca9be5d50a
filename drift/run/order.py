"""What a source has to say about a batch, besides its rows."""

from collections.abc import Callable
from dataclasses import dataclass

from drift.run.preparing import Fetch
from drift.schema.events import SchemaEvent
from drift.state.model import TableState

Advance = Callable[[TableState], TableState]


@dataclass(frozen=True)
class Order:
    write: str
    advance: Advance = lambda state: state  # applied once the batch is written: the position
    events: tuple[SchemaEvent, ...] = ()
    label: str = ""  # the position as text that sorts
    fetch: Fetch | None = None
    partition_by: tuple[str, ...] = ()
    json_columns: tuple[str, ...] = ()
    may_remove_most: bool = False
    is_barred: bool = False  # it turned up later, so the contract for tables applies
    is_replay: bool = False
    is_large: bool = False  # so that skipping files is worth a further look at the batch
    is_small: bool = False  # a mirror of so few rows that one task with no shuffle is quickest
