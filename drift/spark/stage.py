"""Fixing rows, so that the checks and the write see the same ones, whatever executor is lost.

A few rows are kept on the driver, and many in storage. A Spark that is a single process has no
executor to lose, and takes the quicker way of a local checkpoint.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import signature
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import BinaryType, StructType
from pyspark.storagelevel import StorageLevel

from drift.spark.arrow import from_rows, takes_arrow
from drift.spark.file_systems import is_client
from drift.spark.plain_types import FOR_PYTHON, FOR_STORAGE, from_plain, has_forms, to_plain

# The most that the driver takes of one batch.
DRIVER_ROWS, _DRIVER_VALUES, _DRIVER_ROW_BYTES = 10_000, 500_000, 16_384
# What a batch of that size writes may be more: a change ends one version, and begins another.
_DIFFERENCES_PER_ROW = 2
# The rows on the driver, their number, and the values of a column by its position.
_Fetched = tuple[DataFrame, int, Callable[[int], list[int]]]


class Staged(NamedTuple):
    rows: DataFrame
    size: int
    sums: dict[str, int]


class Scratch(Protocol):
    """A place in storage for one table's batches."""

    @property
    def is_used(self) -> bool: ...

    def keep(self, rows: DataFrame) -> DataFrame:
        """Write the rows, and return them as they are read from there."""

    def briefly(self) -> "Scratch":
        """One whose `clear` leaves what this one keeps."""

    def clear(self) -> None: ...


_scratch: ContextVar[Scratch | None] = ContextVar("scratch", default=None)
_checkpoints: WeakKeyDictionary[SparkSession, bool] = WeakKeyDictionary()


@contextmanager
def staging_in(scratch: Scratch | None) -> Iterator[None]:
    """What this thread stages in the block lasts until its end. None forbids writing."""
    token = _scratch.set(scratch)
    try:
        yield
    finally:
        _scratch.reset(token)
        if scratch:
            scratch.clear()


@contextmanager
def staging_briefly() -> Iterator[None]:
    outer = _scratch.get()
    with staging_in(outer and outer.briefly()):
        yield


def stage(rows: DataFrame, *, are_many: bool = False) -> tuple[DataFrame, int]:
    staged = stage_and_sum(rows, {}, are_many=are_many)
    return staged.rows, staged.size


def stage_and_sum(
    rows: DataFrame, terms: Mapping[str, str], *, are_many: bool = False, are_few: bool = False
) -> Staged:
    """`terms` are SQL for a row's part in each sum. On the driver, the sums take no Spark job.

    `are_many` spares the attempt on the driver, after which many rows are computed anew.
    `are_few` says that they are a small batch's differences, and puts them in one partition.
    """
    spark, scratch = rows.sparkSession, _scratch.get()
    room = _DIFFERENCES_PER_ROW if are_few else 1
    is_small = not (are_many or (scratch and scratch.is_used))
    if (is_one_process(spark) or not scratch) and _has_checkpoints(spark):
        rows = _checkpoint(rows)
    elif is_small and (kept := _on_the_driver(rows, terms, room)):
        return kept
    elif scratch:  # With none, nothing is written, so nothing depends on their staying the same.
        rows = from_plain(scratch.keep(to_plain(rows, FOR_STORAGE)), rows.schema, FOR_STORAGE)
    return summed(rows.coalesce(1) if are_few else rows, terms)


def summed(rows: DataFrame, terms: Mapping[str, str]) -> Staged:
    """The sums alone: it does not fix the rows."""
    sums = (f"coalesce(sum(CAST({term} AS bigint)), 0)" for term in terms.values())
    size, *found = rows.selectExpr("count(*)", *sums).collect()[0]
    return Staged(rows, size, dict(zip(terms, found, strict=True)))


def computed_once(rows: DataFrame) -> DataFrame:
    """For rows that follow from fixed ones, and so are only worth keeping where that is cheap."""
    spark = rows.sparkSession
    return _checkpoint(rows) if is_one_process(spark) and _has_checkpoints(spark) else rows


def is_one_process(spark: SparkSession) -> bool:
    master = "" if is_client(spark) else spark.sparkContext.master
    return bool(re.fullmatch(r"local(\[.*\])?", master or ""))


def _has_checkpoints(spark: SparkSession) -> bool:
    if spark not in _checkpoints:
        try:
            _checkpoint(spark.range(0))
            _checkpoints[spark] = True
        except Exception:
            _checkpoints[spark] = False
    return _checkpoints[spark]


def _checkpoint(rows: DataFrame) -> DataFrame:
    """The first action on the rows computes them."""
    if "storageLevel" not in signature(rows.localCheckpoint).parameters:  # Spark 3.5
        return rows.localCheckpoint(eager=False)
    # Serialised: kept as objects, millions of rows keep the garbage collector busy.
    return rows.localCheckpoint(eager=False, storageLevel=StorageLevel.MEMORY_AND_DISK)


def _on_the_driver(rows: DataFrame, terms: Mapping[str, str], room: int) -> Staged | None:
    """None if there are more than `room` batches have, or if one is too long."""
    schema = rows.schema
    if not has_forms(schema, FOR_PYTHON):
        return None
    parts = [f"coalesce(CAST({term} AS bigint), 0)" for term in terms.values()]
    plain = to_plain(rows.selectExpr("*", *parts) if parts else rows, FOR_PYTHON)
    most = room * min(DRIVER_ROWS, _DRIVER_VALUES // len(schema))
    # The cast lets every field be NULL, as Arrow wants it within a struct that is.
    row = f"CAST(struct(*) AS {plain.schema.simpleString()})"
    if_short = f"CASE WHEN {_length(plain.schema)} <= {_DRIVER_ROW_BYTES} THEN {row} END"
    fetch = _through_arrow if takes_arrow(rows.sparkSession) else _through_python
    if not (found := fetch(plain.selectExpr(if_short).limit(most + 1), plain.schema, most)):
        return None
    kept, size, column = found
    sums = {name: sum(column(i)) for i, name in enumerate(terms, len(schema))}
    # Spark would give every core of the cluster a part.
    return Staged(from_plain(kept, schema, FOR_PYTHON).coalesce(1), size, sums)


def _through_arrow(packed: DataFrame, schema: StructType, most: int) -> _Fetched | None:
    table = packed.toArrow()
    if len(table) > most or table[0].null_count:
        return None
    table = table.flatten().rename_columns(schema.names)
    kept = packed.sparkSession.createDataFrame(table, schema)
    return kept, len(table), lambda i: table[i].to_pylist()


def _through_python(packed: DataFrame, schema: StructType, most: int) -> _Fetched | None:
    spark, values = packed.sparkSession, [row[0] for row in packed.collect()]
    if len(values) > most or any(each is None for each in values):
        return None
    return from_rows(spark, values, schema), len(values), lambda i: [v[i] for v in values]


def _length(schema: StructType) -> str:
    long = [
        f"octet_length({f.name if isinstance(f.dataType, BinaryType) else f'to_json({f.name})'})"
        for f in schema
        if f.dataType.typeName() in ("binary", "array", "struct", "variant")
    ]
    return f"aggregate(array({', '.join(('0', *long))}), 0L, (sum, n) -> sum + coalesce(n, 0))"
