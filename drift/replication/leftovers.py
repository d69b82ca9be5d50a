"""Which stored columns hold values that the guard now forbids. This takes no Spark."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace

from drift.config.guard import Treatment, strictest
from drift.schema.columns import OWN_PREFIX, Column, Field, digit_name, named
from drift.source.exclusions import Review
from drift.state.model import Columns, TableState


@dataclass(frozen=True)
class Verdict:
    treatment: Treatment | None
    is_in_source: bool  # the source still has the column that the values came from


@dataclass(frozen=True)
class Leftover:
    """A column of a target, with the columns beside it that hold parts of its values."""

    field: Field
    verdict: Verdict
    column: Column | None  # None if the control table has no record of it
    beside: tuple[Field, ...] = ()  # its variants, and the column of its seventh digit


def verdict_on(name: str, state: TableState, review: Review) -> Verdict:
    """Of a column of the lake, a child table or a field, as `state` knows it."""
    current, shape = (*review.selected, *review.left_out), state.shape
    column = _recorded(state, name)
    if column and column.column_id and shape and current[0].identity == shape.identity:
        now = next((c for c in current if c.column_id == column.column_id), None)
        treatment = review.treatment(now.name) if now else review.guard.treatment(name)
        return Verdict(treatment, bool(now))
    is_retired = column in state.retired
    if now := named(current, name):
        return Verdict(review.treatment(now.name), True)
    # Nested fields, child tables and replaced columns are all called column__something.
    roots = [
        each.name
        for each in current
        for known_as in (each.name.lower(), *review.guard.aliases.get(each.name.lower(), ()))
        if name.lower().startswith(f"{known_as}__")
    ]
    treatment = strictest([review.guard.treatment(name), *map(review.treatment, roots)])
    return Verdict(treatment, bool(roots) and not is_retired and not (column and column.declared))


def leftovers(
    state: TableState, found: Sequence[Field], review: Review, *, parent: TableState | None = None
) -> list[Leftover]:
    """With `parent`, `state` is a child table's."""
    variants = {name.lower() for names in state.variants.values() for name in names}
    key, result = state.shape.key if state.shape else (), []
    for field in found:
        if field.name.startswith(OWN_PREFIX) or field.name.lower() in variants:
            continue
        if parent and field.name in key:
            continue
        column = _recorded(state, field.name)
        if parent:
            verdict = _verdict_in_child(state.origin[0], field.name, parent, review)
        else:
            verdict = verdict_on(field.name, state, review)
        names = (*state.variants.get(field.name, ()), digit_name(field.name))
        beside = tuple(each for name in names if (each := named(found, name)))
        is_done = verdict.treatment == "hash" and column and column.hashed
        if verdict.treatment and not is_done:
            result.append(Leftover(field, verdict, column, beside))
    return result


def names_in_child(child: str, column: str) -> list[str]:
    """The full names of the fields that a child table's column may stand for."""
    # An item's field has the name of its list before it, if the parent's key has its own name.
    names = column, column.removeprefix(f"{child.rpartition('__')[2]}__")
    return [f"{child}__{each}" for each in names]


def _verdict_in_child(child: str, name: str, parent: TableState, review: Review) -> Verdict:
    verdicts = [verdict_on(each, parent, review) for each in names_in_child(child, name)]
    return replace(verdicts[0], treatment=strictest(each.treatment for each in verdicts))


def _recorded(state: TableState, name: str) -> Column | None:
    return named((*(state.shape.columns if state.shape else ()), *state.retired), name)


def columns_after(
    state: TableState, *, gone: Collection[str], hashed: Sequence[Column], reads_again: bool
) -> Columns:
    """`hashed` are columns as they now are. With `reads_again`, the source corrects them."""
    lost = {name.lower() for name in gone}
    changed = lost | {column.name.lower() for column in hashed}

    def after(columns: Sequence[Column]) -> tuple[Column, ...]:
        kept = (column for column in columns if column.name.lower() not in lost)
        return tuple(named(hashed, column.name) or column for column in kept)

    shape = state.shape and replace(state.shape, columns=after(state.shape.columns))
    live = [c.name for c in (shape.columns if shape else ()) if c in hashed and c.declared]
    due = [name for name in state.to_backfill if name.lower() not in lost]
    return replace(
        Columns(**{each.name: getattr(state, each.name) for each in fields(Columns)}),
        shape=shape,
        retired=after(state.retired),
        variants={name: v for name, v in state.variants.items() if name.lower() not in changed},
        accepted=tuple(drift for drift in state.accepted if drift.column.lower() not in changed),
        to_backfill=tuple(dict.fromkeys((*due, *(live if reads_again else ())))),
    )
