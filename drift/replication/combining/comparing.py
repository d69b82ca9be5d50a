"""One comparison for many databases' changes, since most of its time is the same for any number."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame

from drift.batch.differences import Differences
from drift.engine.staging import DRIVER_ROWS, stage
from drift.replication.combining.slice import among, labelled, with_database
from drift.replication.prepared import Prepared
from drift.schema.columns import DATABASE, OP


def form_of(prepared: Prepared) -> object:
    """Batches of one form can be compared together."""
    types = tuple(prepared.batch.extract.rows.dtypes)
    return types, prepared.key.matches("a", "b"), prepared.mode.settings.on_delete


def compare_together(
    batches: Mapping[str, Prepared], stored: DataFrame
) -> tuple[Differences, dict[str, dict[str, int]]]:
    """The labelled differences, and each database's counts. `stored` is the whole target."""
    first = next(iter(batches.values()))
    frames = (labelled(each.batch.extract.rows, name) for name, each in batches.items())
    are_many = sum(each.batch.extract.count for each in batches.values()) > DRIVER_ROWS
    # Staged, or each use of the rows would plan and compile every database's part again.
    rows, count = stage(reduce(lambda a, b: a.union(b), frames), are_many=are_many)
    extract = replace(first.batch.extract, rows=rows, count=count)
    # Many small tables make no small one.
    batch = replace(first.batch, extract=extract, size="unknown")
    found = first.mode.differences(
        batch, stored.where(among(DATABASE, list(batches))), with_database(first.key)
    )
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for database, operation, count in found.rows.groupBy(DATABASE, OP).count().collect():
        counts[database][operation] = count
    return found, counts
