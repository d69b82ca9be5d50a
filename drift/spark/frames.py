"""Many DataFrames as one."""

from collections.abc import Sequence

from pyspark.sql import DataFrame


def union_by_name(frames: Sequence[DataFrame]) -> DataFrame:
    """A column that a frame lacks is NULL. As a tree, since a chain of hundreds is slow to plan."""
    if not (half := len(frames) // 2):
        return frames[0]
    left, right = union_by_name(frames[:half]), union_by_name(frames[half:])
    return left.unionByName(right, allowMissingColumns=True)
