"""One comparison for many databases' changes, since most of its time is the same for any number."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame

from drift.replication.combining.slice import among, labelled, with_database
from drift.replication.prepared import Prepared
from drift.rows.differences import Differences
from drift.schema.columns import DATABASE, OP


def form_of(prepared: Prepared) -> object:
    """Batches of one form can be compared together."""
    batch, on_delete = prepared.batch, prepared.mode.settings.on_delete
    return tuple(batch.extract.rows.dtypes), batch.size, prepared.key.matches("a", "b"), on_delete


def compare_together(
    batches: Mapping[str, Prepared], stored: DataFrame
) -> tuple[Differences, dict[str, dict[str, int]]]:
    """The labelled differences, and each database's counts. `stored` is the whole target."""
    first = next(iter(batches.values()))
    frames = (labelled(each.batch.extract.rows, name) for name, each in batches.items())
    rows = reduce(lambda a, b: a.union(b), frames)
    count = sum(each.batch.extract.count for each in batches.values())
    batch = replace(first.batch, extract=replace(first.batch.extract, rows=rows, count=count))
    found = first.mode.differences(
        batch, stored.where(among(DATABASE, list(batches))), with_database(first.key)
    )
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for database, operation, count in found.rows.groupBy(DATABASE, OP).count().collect():
        counts[database][operation] = count
    return found, counts
