"""Whether a target can keep a batch's column names and partition values as they are."""

from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.errors import TableError
from drift.replication.partitions import after
from drift.replication.parts import Part
from drift.schema.columns import Field, named
from drift.target.partitions import Limit, Partition
from drift.words import counted

_Limits = Sequence[tuple[str, Limit]]  # each with its column


def check_storable(part: Part) -> None:
    _check_names(part)
    prepared = part.prepared
    fields = prepared.plan.fields
    limits = [
        (field.name, limit)
        for partition, field in _partitions(part)
        for limit in part.table.target.limits(partition, field, fields)
    ]
    _check_values(part, prepared.mode.rows_to_store(prepared.batch.extract.rows), limits)
    if prepared.fill:
        _check_values(part, prepared.fill.rows, limits)
    if prepared.found and not prepared.mode.replaces_all(prepared.batch.extract.shape):
        # A merge writes the neighbours of a changed row again, and a migration makes new values.
        retyped = {change.column.lower() for change in prepared.plan.retypes}
        again = [(c, limit) for c, limit in limits if limit.may_be_stored or c.lower() in retyped]
        _check_values(part, prepared.stored, again)


def _check_names(part: Part) -> None:
    prepared, target = part.prepared, part.table.target
    merges = prepared.mode.merges and bool(prepared.key.names)
    if not (reserved := target.reserved(prepared.plan.changes, merges=merges)):
        return
    listing = "; ".join(f"the name {name} is reserved for {use}" for name, use in reserved.items())
    remedy = (
        "Rename the member in the nested data, or leave out the column that holds it."
        if part.name
        else "Rename the column in the source, or leave it out with exclude_columns."
    )
    if any(named(prepared.plan.basis, name) for name in reserved):
        remedy += " The target has the column already, so also set drop_extra_columns: true."
    raise TableError(
        f"{target.name} cannot have every column: {listing}. Nothing was written. {remedy}",
        Code.COLUMN_UNSUPPORTED,
    )


def _partitions(part: Part) -> Iterator[tuple[Partition, Field]]:
    """Those that the target really has, each with its column as the plan leaves it."""
    prepared = part.prepared
    plan = prepared.plan
    if prepared.found:
        for partition in after(plan, part.table.partitions):
            if field := named(plan.fields, partition.column):
                yield partition, field
        return
    for name in prepared.batch.partition_by:
        field = named(plan.fields, name)
        if not field or field.type.startswith(("struct<", "array<", "map<")):
            raise TableError(
                f"partition_by names {name}, which is nested or does not become a column of the "
                "target. Nothing was written. Name another column.",
                Code.SETTINGS_DO_NOT_FIT,
            )
        yield Partition(name), field


def _check_values(part: Part, rows: DataFrame, limits: _Limits) -> None:
    present = {name.lower() for name in rows.columns} if limits else ()
    if not (limits := [(name, limit) for name, limit in limits if name.lower() in present]):
        return
    # The filter lets a table skip every partition that is in order.
    rows = rows.where(" OR ".join(f"({limit.condition})" for _, limit in limits))
    counts = rows.selectExpr(*(f"count_if({limit.condition})" for _, limit in limits)).collect()[0]
    broken = [(name, limit, n) for (name, limit), n in zip(limits, counts, strict=True) if n]
    if broken:
        listing = " ".join(
            f"In {counted(count, 'row')}, the partition column {name} holds {limit.what}."
            for name, limit, count in broken
        )
        remedies = " ".join(dict.fromkeys(limit.remedy for _, limit, _ in broken))
        raise TableError(
            f"{listing} Nothing was written to {part.table.target.name}. {remedies}",
            Code.VALUES_DO_NOT_FIT,
        )
