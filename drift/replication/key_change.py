"""A table whose key is no longer the one that its stored rows go by.

A plain mirror is simply reloaded. Rows that only the lake has cannot be read again, and by a key
that they lack, every stored row would pass for one that the source has deleted.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from drift.codes import Code
from drift.errors import TableError
from drift.planning.facts import Reload
from drift.planning.holds import ReloadHeld
from drift.replication.parts import Part, prepare_final
from drift.replication.prepared import Prepared
from drift.replication.table import Table
from drift.rows.keys import Key, has_repeats, rows_with_keys, rows_without_keys, surplus_rows
from drift.schema.changes import AddColumn, trace
from drift.schema.columns import VALID_TO, Shape, digit_name, is_digit, named
from drift.source.protocol import Batch
from drift.spark.extract import without_deletes
from drift.spark.sql import quote
from drift.target.protocol import KEY_PROPERTY

_DROPPED = ""  # stands for a key column that the plan drops


def rekeyed(table: Table, parts: list[Part], batch: Batch) -> list[Part] | Reload:
    """The parts, to be compared in a way that loses and doubles no row. Raises if there is none."""
    prepared, mode = parts[0].prepared, parts[0].prepared.mode
    if (former := former_key(table, prepared)) is None:
        _check_retyped_key(table.state.shape, prepared)
        return parts
    if mode.overwrites and not batch.extract.is_complete:
        if batch.read_columns:
            return Reload("the key changed", "changed")
        _require_stored_key(prepared, former)
        return parts
    if not (carried := _carried_over(parts, former)):
        _require_permit(table, prepared, former)
        moment = mode.rekeyed_at(prepared.stored, prepared.batch, prepared.key)
        if mode.has_versions and prepared.batch.extract.coverage == "history":
            _require_key_throughout(prepared, former)
        parts = [_dated(part, moment) for part in parts]
        if mode.overwrites:
            plain = replace(mode, settings=mode.settings.model_copy(update={"on_delete": "delete"}))
            parts = prepare_final(table, plain, batch)
    own = replace(carried or parts[0].prepared, former_key=former)
    return [replace(parts[0], prepared=own), *parts[1:]]


def _dated(part: Part, moment: datetime) -> Part:
    batch = replace(part.prepared.batch, read_at=moment)
    return replace(part, prepared=replace(part.prepared, batch=batch))


def former_key(table: Table, prepared: Prepared) -> tuple[str, ...] | None:
    """The stored rows' key, as the plan names its columns. None unless that is a concern."""
    state, plan, found, mode = table.state, prepared.plan, table.found, prepared.mode
    shape, is_complete = prepared.batch.extract.shape, prepared.batch.extract.is_complete
    # To a batch of some rows, all the others are rows that only the lake has.
    if not (found and (mode.keeps_past or (mode.overwrites and not is_complete))):
        return None
    before = state.former_key
    if before is None and state.shape:
        before = state.shape.key
    if before is None and KEY_PROPERTY in found.properties:
        before = json.loads(found.properties[KEY_PROPERTY])
    if before is None:
        return None
    origins = trace(plan.basis, plan.changes)
    now = {old.name.lower(): new.name for new, old in origins.items() if old}
    former = tuple(now.get(name.lower(), _DROPPED) for name in before)
    # The stored rows have a first digit already, as the NULL that stands for 0.
    former += tuple(n for n in shape.key if n in map(digit_name, former) and n not in former)
    if _folded(former) != _folded(shape.key):
        return former
    may_merge_keys = (
        mode.keeps_past and mode.overwrites and _has_other_collation(state.shape, shape)
    )
    return former if may_merge_keys else None


def _check_retyped_key(before: Shape | None, prepared: Prepared) -> None:
    """Under another collation or type, stored keys that were apart may be equal."""
    now, key = prepared.batch.extract.shape, prepared.key
    old, new = ([c.declared for c in shape.key_columns] for shape in (before or now, now))
    if prepared.found and old != new:
        change = f"The key ({', '.join(key.names)}) has another collation or type"
        prepared.mode.check_new_key(prepared.stored, key, change=change)


def _folded(names: Iterable[str]) -> set[str]:
    return {name.lower() for name in names}


def _has_other_collation(before: Shape | None, now: Shape) -> bool:
    def collations(shape: Shape) -> list[str | None]:
        return [
            c.declared.collation for c in shape.key_columns if c.declared and not is_digit(c.name)
        ]

    return before is not None and collations(before) != collations(now)


def _unsettled(prepared: Prepared) -> set[str]:
    return {*prepared.backfill, *prepared.plan.backfill}


def _require_stored_key(prepared: Prepared, former: tuple[str, ...]) -> None:
    key, stored = prepared.key, prepared.stored
    if not stored.where(f"NOT {key.is_filled}").isEmpty() or has_repeats(stored, key):
        raise TableError(
            f"primary_key was ({', '.join(former)}) and is now ({', '.join(key.names)}), which "
            "some stored rows lack or share. Nothing was written. Give primary_key as before, or "
            "write all rows with complete=True.",
            Code.KEY_CHANGED,
        )


def _require_key_throughout(prepared: Prepared, former: tuple[str, ...]) -> None:
    """A feed may begin before the new key was filled in, or while two rows shared it."""
    # A delete may have no other value than the new key, and its row is among the others anyway.
    key, changes = prepared.key, without_deletes(prepared.batch.extract.rows)
    names = [quote(n) for n in dict.fromkeys((*key.names, *former)) if n in changes.columns]
    current = prepared.stored.where(f"{VALID_TO} IS NULL")
    both_keys = changes.select(*names).union(current.select(*names)).distinct()
    if has_repeats(both_keys, key) or not changes.where(f"NOT {key.is_filled}").isEmpty():
        raise TableError(
            f"Among the changes, rows lack or share the new key ({', '.join(key.names)}), so their "
            "versions would be mixed. Nothing was written. Name the old key as primary_key for "
            "one sync.",
            Code.KEY_CHANGED,
        )


def _carried_over(parts: Sequence[Part], former: tuple[str, ...]) -> Prepared | None:
    """The batch with a key that pairs each stored row with its own in the source, if one does."""
    prepared, extract = parts[0].prepared, parts[0].prepared.batch.extract
    new, rows, stored = prepared.key, extract.rows, prepared.stored
    if not (prepared.mode.overwrites and new.names):
        return None
    if _folded(former) == _folded(new.names):  # Only its collation is another.
        return None if has_repeats(stored, new) else prepared
    if parts[1:]:
        return None
    added = {change.column for change in prepared.plan.changes if isinstance(change, AddColumn)}
    if not former and not added.isdisjoint(new.names):  # The rows pair by their values once more.
        paired = prepared.mode.replacement(prepared.batch, stored, prepared.plan)
        return replace(prepared, read_stored=lambda: paired, is_rewritten=True)
    columns = [column for name in former if (column := named(extract.shape.columns, name))]
    is_whole = len(columns) == len(former) > 0 and _unsettled(prepared).isdisjoint(former)
    old = Key.of(columns, prepared.plan.fields)
    # Discarded rows are known by the new key alone.
    if is_whole and not (extract.spared or surplus_rows(rows, old)):
        kept = rows_without_keys(stored, rows, old)
        is_apart = rows_with_keys(kept, rows, new, size=0).isEmpty() and not has_repeats(kept, new)
        return replace(prepared, key=old) if is_apart and not _may_return(prepared, old) else None
    is_longer = _folded(former) < _folded(new.names) and _unsettled(prepared).isdisjoint(new.names)
    is_apart = is_longer and not surplus_rows(stored, new)
    return prepared if is_apart and not _may_return(prepared, new) else None


def _may_return(prepared: Prepared, key: Key) -> bool:
    """A kept row may only have left `where`, and come back under a key that it lacks here."""
    kept = rows_without_keys(prepared.stored, prepared.batch.extract.rows, key)
    return bool(prepared.mode.settings.where) and not kept.isEmpty()


def _require_permit(table: Table, prepared: Prepared, former: tuple[str, ...]) -> None:
    """Not even --reload is consent: it may be meant for all tables, on the day of a release."""
    key, mode, permit = prepared.key.names, prepared.mode, table.state.permit
    if permit.key == key or not (former or mode.keeps_past):
        return
    was = f"({', '.join(name or 'a dropped column' for name in former)})"
    change = f"The key {was} is now ({', '.join(key)})" if key else f"The key {was} is gone"
    if not former:
        change = f"The table had no key, and now has ({', '.join(key)})"
    elif _folded(former) == _folded(key):
        change = f"The key {was} has another collation, under which stored keys are equal"
    mode.check_new_key(prepared.stored, prepared.key, change=change)
    risk, effect = mode.key_change_words
    raise ReloadHeld(
        Code.LOSS_WAITS,
        f"{change}. {risk}. Nothing was written. The table goes on by itself once the key is "
        "back, or primary_key names its columns. To keep this target as it is, set another "
        f"destination. Or run drift approve: {effect}.",
        replace(permit, key=key),
    )
