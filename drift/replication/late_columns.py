"""Giving appended rows the values of a column that came later.

An appended row is known by all its values. With NULL where the source has a value, each row would
be taken for a new one.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.codes import Code
from drift.errors import TableError
from drift.planning.facts import Reload
from drift.planning.holds import ReloadHeld
from drift.replication.prepared import Prepared
from drift.rows.casts import convert
from drift.rows.differences import by_value, data_columns
from drift.schema.changes import trace
from drift.schema.columns import OP, POSITION, Shape, named
from drift.schema.fidelity import has_changed
from drift.schema.matches import Match, Matching
from drift.schema.plan import Plan
from drift.spark.extract import without_deletes
from drift.spark.sql import quote
from drift.state.model import Permit, TableState
from drift.words import counted


def with_late_columns(
    prepared: Prepared,
    matching: Matching,
    state: TableState,
    *,
    has_model: bool,
    is_displaced: bool,
) -> Prepared | Reload:
    """`is_displaced` says that someone has given any of the target's names to another column."""
    batch, plan = prepared.batch, prepared.plan
    if not (batch.read_columns or batch.extract.is_complete):
        return prepared  # A caller's rows are appended as they come.
    copies = dict(_copies(matching, plan))
    stored = prepared.stored
    if copies:
        values = (f"{copies.get(name, quote(name))} AS {quote(name)}" for name in stored.columns)
        stored = stored.selectExpr(*values)
    matches = [m for m in matching.matches if m.column.name in plan.backfill]
    retyped = tuple(m.column.name for m in matches if m.previous and has_changed(m))
    late = [m.column.name for m in matches if m.column.name not in (*copies, *retyped)]
    rows = without_deletes(batch.extract.rows).drop(OP, POSITION)
    moved = (*_moved(state, batch.extract.shape), *_reused(state, matches))
    if state.database and state.shape and any(named(state.shape.columns, n) for n in copies):
        # A tenant's swap moves values and no column, so a run that was killed may have made it.
        moved += tuple(copies)
    moved = tuple(name for name in dict.fromkeys(moved) if name not in retyped)
    if moved and not batch.extract.is_complete:
        return Reload(f"other columns may have taken the names {', '.join(moved)}", "changed")
    if reload := _why_reload(prepared, late, retyped, has_model=has_model):
        return reload
    filled = _filled(stored, rows, late) if late else None
    stored = stored if filled is None else filled
    if is_displaced:
        moved = tuple(n for n in data_columns(rows) if n not in (*prepared.key.names, *retyped))
    if not {*retyped, *moved} <= set(state.permit.repeat):
        # Those that are left out of the comparison would hide that a row is an old one.
        variants = (v.name for cast in plan.casts if cast.column in retyped for v in cast.variants)
        if count := _count_repeats(stored, rows, but={*retyped, *moved, *late, *variants}):
            raise _repeats_held(count, retyped, moved, state.permit, is_displaced=is_displaced)
    names = (*copies, *(() if filled is None else late))
    return replace(prepared, read_stored=lambda: stored, filled=names)


def _copies(matching: Matching, plan: Plan) -> Iterator[tuple[str, str]]:
    """After a rename that adds a column, the retired one has the values, of every row."""
    after = {old: new for new, old in trace(plan.basis, plan.changes).items() if old}
    for match in matching.matches:
        before = named(plan.basis, match.previous.name) if match.previous else None
        new = named(plan.fields, match.column.name)
        if before and before != match.home and before in after and new:
            copy = convert(quote(after[before].name), source=after[before].type, target=new.type)
            yield new.name, f"IF({copy.exact}, {copy.value}, {quote(new.name)})"


def _moved(state: TableState, shape: Shape) -> list[str]:
    """Where no id follows a column, a swap of names shows only in the places that they have."""
    synced = state.shape
    if not (synced and (state.is_result or synced.identity != shape.identity)):
        return []
    before, now = (
        {c.name.lower(): place for place, c in enumerate(c for c in each.columns if c.declared)}
        for each in (synced, shape)
    )
    names = (name for name in shape.names if name not in shape.key)
    return [n for n in names if n.lower() in before and before[n.lower()] != now.get(n.lower())]


def _reused(state: TableState, matches: Iterable[Match]) -> Iterator[str]:
    """In a combined target, a new column takes the place of a dropped one of its name."""
    earlier = (*(state.shape.columns if state.shape else ()), *state.retired)
    for match in (each for each in matches if each.home and not each.previous):
        if (old := named(earlier, match.column.name)) and old.column_id != match.column.column_id:
            yield match.column.name


def _why_reload(
    prepared: Prepared, late: Sequence[str], retyped: Sequence[str], *, has_model: bool
) -> Reload | None:
    """Rows that the batch lacks would be appended again by whichever run next reads them."""
    batch = prepared.batch
    if batch.extract.is_complete:
        return None
    if retyped:
        reason = f"the new type of {', '.join(retyped)} may have changed its values"
        return Reload(reason, "changed")
    if late and has_model:
        return Reload.for_model(late)
    if not (late and batch.read_columns and (fill := batch.read_columns(late, if_filled=True))):
        return None
    rows, names = batch.extract.rows, ", ".join(late)
    has_value = " OR ".join(f"{quote(name)} IS NOT NULL" for name in late)
    # CDC may send a row several times, so its count says nothing.
    if batch.extract.coverage != "history" and rows.where(has_value).count() >= fill.count:
        return None
    if not prepared.mode.settings.backfill:
        raise TableError(
            f"The stored rows lack {names}, so they would be appended again. Nothing was written. "
            "Set backfill: true, or list the column in exclude_columns.",
            Code.SETTINGS_DO_NOT_FIT,
        )
    return Reload(f"the appended rows lack the values of {names}", "changed")


def _count_repeats(stored: DataFrame, rows: DataFrame, *, but: Collection[str]) -> int:
    """The rows that look new, and that equal one which seems to be gone in all other columns."""
    columns = data_columns(rows)
    unmatched = by_value(rows, stored, columns=columns)
    new, old = (unmatched.where(f"{OP} = '{op}'") for op in ("insert", "delete"))
    same = " AND ".join(f"s.{quote(n)} <=> t.{quote(n)}" for n in columns if n not in but)
    return new.alias("s").join(old.alias("t"), F.expr(same or "true"), "left_semi").count()


def _repeats_held(
    count: int, retyped: Sequence[str], moved: Sequence[str], permit: Permit, *, is_displaced: bool
) -> ReloadHeld:
    """A stored value is kept as it was, so a rounded, respelt or swapped one looks like news."""
    causes = [
        f"The new type of {', '.join(retyped)} has changed or respelt its values" * bool(retyped),
        "Someone has dropped or swapped columns of the target"
        if is_displaced
        else f"Other columns may have taken the names {', '.join(moved)}" * bool(moved),
    ]
    return ReloadHeld(
        Code.LOSS_WAITS,
        f"{'. '.join(filter(None, causes))}, so {counted(count, 'row')} would be appended again. "
        "Nothing was written. To append them beside their old forms, run drift approve for this "
        "table. To start afresh, set another destination.",
        replace(permit, repeat=(*retyped, *moved)),
    )


def _filled(stored: DataFrame, rows: DataFrame, late: Sequence[str]) -> DataFrame | None:
    """The stored rows, with `late` from the source's rows that equal them in all else.

    None if no row gains a value.
    """
    columns = data_columns(rows)
    others = [quote(name) for name in columns if name not in late]
    lacks = " AND ".join(f"{quote(name)} IS NULL" for name in late)
    unmatched = by_value(rows, stored, columns=columns)

    def numbered(frame: DataFrame) -> DataFrame:
        alike = ", ".join(others) or "1"
        return frame.selectExpr(
            "*", f"row_number() OVER (PARTITION BY {alike} ORDER BY 1) AS _drift_copy"
        )

    def same(left: str, right: str) -> str:
        return " AND ".join(f"{left}.{n} <=> {right}.{n}" for n in (*others, "_drift_copy"))

    # Only as many of some equal rows as the source no longer has with NULL.
    empty = numbered(unmatched.where(f"{OP} = 'delete' AND {lacks}")).alias("t")
    values = numbered(unmatched.where(f"{OP} = 'insert'")).alias("s")
    values = values.join(empty, F.expr(same("s", "t")), "left_semi")
    if values.isEmpty():
        return None
    joined = (
        numbered(stored.where(lacks))
        .alias("t")
        .join(values.alias("s"), F.expr(same("t", "s")), "left")
    )
    wanted = {name.lower() for name in late}
    sides = (f"{'s' if n.lower() in wanted else 't'}.{quote(n)}" for n in stored.columns)
    return stored.where(f"NOT ({lacks})").union(joined.selectExpr(*sides))
