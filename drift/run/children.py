"""Child tables. Their state, drift and events live in their parent's, under `child.column`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from drift.reporting.results import TableResult
from drift.run.pipeline import Pipeline
from drift.schema.events import Drift, SchemaEvent
from drift.state.model import TableState
from drift.target.locate import related_name

_About = TypeVar("_About", Drift, SchemaEvent)


def in_child(about: _About, child: str) -> _About:
    return (
        replace(about, column=".".join(filter(None, (child.lower(), about.column))))
        if child
        else about
    )


def drifts_of(drifts: Iterable[Drift], child: str, parent: TableState) -> tuple[Drift, ...]:
    """Those that are this child's, or with no child the parent's own, as that table names them."""
    if child:
        prefix = f"{child.lower()}."
        mine = (drift for drift in drifts if drift.column.startswith(prefix))
        return tuple(replace(drift, column=drift.column.removeprefix(prefix)) for drift in mine)
    others = tuple(f"{name}." for name in parent.children)
    return tuple(d for d in drifts if not d.column.startswith(others) and d.contract != "tables")


def child_pipeline(parent: Pipeline, name: str) -> Pipeline:
    above, slot = parent.state, name.lower()
    state = above.children.get(slot) or TableState(related_name(above.target, name), (name,))
    state = replace(
        state,
        pending=drifts_of(above.pending, name, above),
        approved=drifts_of(above.approved, name, above),
    )

    def save(child: TableState, events: Sequence[SchemaEvent]) -> None:
        children = {**parent.state.children, slot: child}
        parent.record(replace(parent.state, children=children), [in_child(e, name) for e in events])

    # An item that leaves its list is gone, whatever becomes of deleted parents.
    settings = parent.settings.model_copy(update={"on_delete": "delete"})
    result = TableResult(f"{parent.result.table}__{state.origin[0]}", state.target)
    return Pipeline(parent.run, result, parent.run.target(state.target), settings, state, save)
