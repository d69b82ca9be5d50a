"""A plan's work in words, for results and events."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import assert_never

from drift.run.preparing import Prepared
from drift.schema.changes import AddColumn, Change, DropColumn, RenameColumn, RetypeColumn
from drift.schema.columns import named
from drift.schema.events import SchemaEvent


def describe(change: Change) -> str:
    match change:
        case AddColumn():
            return f"add {change.column} {change.type}"
        case DropColumn():
            return f"drop {change.column}"
        case RenameColumn():
            return f"rename {change.column} to {change.to}"
        case RetypeColumn():
            return f"migrate {change.column} from {change.stored} to {change.type}"
        case _:
            assert_never(change)


def describe_changes(
    prepared: Prepared, upgrades: Sequence[str], *, in_place: bool, is_replaced: bool
) -> Iterator[str]:
    plan = prepared.plan
    yield from (f"protocol upgrade: {each}" for each in upgrades)
    if plan.changes:
        yield f"{'metadata' if in_place else 'rewrite'}: {', '.join(map(describe, plan.changes))}"
    if is_replaced:
        columns = prepared.extract.shape.columns
        lost = ", ".join(field.name for field in plan.fields if not named(columns, field.name))
        yield "replace all rows, as there is no key" + (lost and f"; the values of {lost} are lost")


def describe_backfill(prepared: Prepared) -> str:
    count = prepared.fill.count if prepared.fill else 0
    return f"backfill {', '.join(prepared.backfill)} from {count:,} rows"


def explain_migration(
    events: Iterable[SchemaEvent], *, in_place: bool, advice: str
) -> Iterator[SchemaEvent]:
    how = "changed in place" if in_place else "the target was rewritten"
    for event in events:
        if event.action == "migrate_target":
            event = replace(event, note="; ".join(filter(None, (event.note, how, advice))))
        yield event
