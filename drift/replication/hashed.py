"""Columns whose stored values are not hashed as the settings now say."""

from collections.abc import Callable, Sequence

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.errors import TableError
from drift.modes.base import WriteMode
from drift.rows.hashes import is_hash
from drift.schema.columns import Column, Field, named
from drift.source.protocol import Batch
from drift.spark.sql import quote
from drift.state.model import TableState


def stale_columns(
    state: TableState,
    mode: WriteMode,
    batch: Batch,
    read: Callable[[], DataFrame],
    fields: Sequence[Field],
) -> list[str]:
    """Those to be dropped and read again. Raises if the source cannot replace their values."""
    shape, settings = batch.extract.shape, mode.settings
    if state.shape:
        earlier, is_same = (*state.shape.columns, *state.retired), state.shape.identity
        is_same = is_same if is_same == shape.identity else None
        stale = {
            before.name: column
            for column in shape.columns
            for before in earlier
            if before.hashed != column.hashed and _is_same(before, column, has_ids=bool(is_same))
        }
    else:
        stale = {
            c.name: c
            for c in shape.columns
            for before in [named(state.others_hashes, c.name)]
            if (before and before.hashed != c.hashed)
            or (c.hashed and _has_clear(read(), fields, c))
        }
    stale = {field.name: c for name, c in stale.items() if (field := named(fields, name))}
    if not stale:
        return []
    can_read = batch.extract.is_complete or (batch.read_columns and shape.key and settings.backfill)
    # Before an adoption, the guard has hashed the quarantine's values already.
    has_entries = state.batches or (state.shape and state.quarantined)
    obstacles = {
        "it is part of the key": any(column.name in shape.key for column in stale.values()),
        "the target has rows that the source no longer has": mode.keeps_past or not mode.overwrites,
        "the target has the rows of other databases": settings.combine_as,
        "the quarantine table has its values too": has_entries,
        "this run cannot read it again for all rows": not can_read,
    }
    if reason := next((text for text, applies in obstacles.items() if applies), None):
        raise TableError(
            f"{', '.join(stale)}: hash_columns or hash_key has changed, and the stored values "
            f"cannot be replaced, since {reason}. Nothing was written. Put the setting back, or "
            "set another destination to load the table anew. The old one then keeps its values "
            "until you drop it.",
            Code.HASHING_CHANGED,
        )
    variants = (variant for name in stale for variant in state.variants.get(name, ()))
    return [*stale, *variants]


def _is_same(before: Column, now: Column, *, has_ids: bool) -> bool:
    is_renamed = has_ids and now.column_id is not None and before.column_id == now.column_id
    return is_renamed or before.name.lower() == now.name.lower()


def _has_clear(stored: DataFrame, fields: Sequence[Field], column: Column) -> bool:
    """Of an adopted target, only the values can tell."""
    if not (field := named(fields, column.name)):
        return False
    is_clear = f"NOT {is_hash(quote(field.name))}"
    return field.type != "string" or not stored.where(is_clear).isEmpty()
