"""What a table's result says of its target's partitions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from drift.schema.changes import trace
from drift.schema.plan import Plan
from drift.state.model import Partitioning
from drift.target.partitions import Partition

MISMATCH = "partition_by is not applied"


def after(plan: Plan, partitions: Sequence[Partition]) -> tuple[Partition, ...]:
    """The partitions, under the names that the plan gives their columns."""
    names = {old.name: new.name for new, old in trace(plan.basis, plan.changes).items() if old}
    return tuple(replace(each, column=names.get(each.column, each.column)) for each in partitions)


def compare(asked: Sequence[str], found: Sequence[Partition]) -> Partitioning:
    # With no setting, transforms were made by hand, and partition_by has no words for them.
    is_left_alone = not asked and any(each.transform for each in found)
    names = tuple(map(str, found))
    is_same = [name.lower() for name in asked] == [name.lower() for name in names]
    return Partitioning(tuple(asked), names, not (is_same or is_left_alone))


def caveats_of(partitioning: Partitioning | None, *, is_child: bool) -> Iterator[str]:
    """No setting partitions a child table."""
    if partitioning and partitioning.differs and not is_child:
        found = ", ".join(partitioning.found)
        layout = f"is partitioned by {found}" if found else "has no partitions"
        yield (
            f"{MISMATCH}: it asks for {', '.join(partitioning.asked) or 'no partitions'}, but the "
            f"target {layout}. Make the setting agree with the target, or load into a new one"
        )
