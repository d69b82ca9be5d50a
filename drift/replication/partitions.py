"""What a table's result says of its target's partitions."""

from collections.abc import Callable, Sequence

from pyspark.sql import DataFrame

from drift.spark.sql import quote
from drift.state.model import Partitioning
from drift.target.partitions import Limit, Partition


def compare(asked: Sequence[str], found: Sequence[Partition]) -> Partitioning:
    # With no setting, transforms were made by hand, and partition_by has no words for them.
    is_left_alone = not asked and any(each.transform for each in found)
    names = tuple(map(str, found))
    is_same = [name.lower() for name in asked] == [name.lower() for name in names]
    return Partitioning(tuple(asked), names, not (is_same or is_left_alone))


def mismatch(partitioning: Partitioning | None) -> str | None:
    if not (partitioning and partitioning.differs):
        return None
    asked, found = ", ".join(partitioning.asked), ", ".join(partitioning.found)
    layout = f"is partitioned by {found}" if found else "has no partitions"
    return (
        f"partition_by is not applied: it asks for {asked or 'no partitions'}, but the target "
        f"{layout}. Make the setting agree with the target, or load into a new one"
    )


def with_signs(
    columns: Sequence[str], limits: Sequence[Limit], read: Callable[[], DataFrame]
) -> tuple[str, ...]:
    """Those of the columns that partition the target, and hold what a changed value becomes."""
    names = {name.lower() for name in columns}
    found = (
        each.column
        for each in limits
        if each.sign
        and each.column.lower() in names
        and not read().where(each.sign(quote(each.column))).isEmpty()
    )
    return tuple(dict.fromkeys(found))


def doubt(columns: Sequence[str]) -> str:
    return f"the format may have changed partition values of {', '.join(columns)}"
