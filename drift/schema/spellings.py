"""How stored values are spelt when their column becomes text.

The target's type may be wider than the source's. An int 1 that is stored as 1.00 must become "1",
as the source's rows will from then on.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from drift.schema.changes import Change, RetypeColumn
from drift.schema.columns import Column, Shape, named
from drift.schema.plan import Plan

JSON = "json"  # in place of a type: true stays true, and 1.50 is 1.5


def spelt_like(plan: Plan, columns: Sequence[Column], *, json_fields: Collection[str] = ()) -> Plan:
    """For rows that came from a source with these columns."""

    def own(change: Change) -> Change:
        if not (isinstance(change, RetypeColumn) and change.type == "string"):
            return change
        if change.column in json_fields and change.stored != "bigint":
            return replace(change, spelt_like=JSON)
        column = named(columns, change.column)
        is_other = column and column.declared and column.type not in (change.stored, "string")
        return replace(change, spelt_like=column.type if column and is_other else None)

    return replace(plan, changes=tuple(map(own, plan.changes)))


def is_respelt(plan: Plan, others: Iterable[Shape | None]) -> bool:
    """Whether a plain cast would misspell values, its own or those of the other databases."""
    plans = (plan, *(spelt_like(plan, shape.columns) for shape in others if shape))
    return any(change.spelt_like for each in plans for change in each.retypes)


def loses_spelling(plan: Plan, shape: Shape) -> bool:
    """Whether that source has text in a column that now becomes text, so that 007 was 7."""
    columns = (named(shape.columns, c.column) for c in plan.retypes if c.type == "string")
    return any(column and column.type == "string" for column in columns)
