"""`drift.write`, against the MERGE that a user would put into `foreachBatch`."""

from collections.abc import Iterator, Sequence
from itertools import count

from pyspark.sql import DataFrame, SparkSession

import drift
from benchmarks.bench import Bench
from benchmarks.races import Race, Timing
from benchmarks.rows import require_same
from benchmarks.session import Session

_VALUES = (
    "CAST(id % 9973 AS int) AS customer",
    "CAST(id % 100003 / 100 AS decimal(18,2)) AS price",
    "id / 7e0 AS weight",
    "id % 2 = 0 AS paid",
    "concat('code-', id % 50021) AS code",
    "timestamp_seconds(1704067200 + id) AS ordered",
)


def write(bench: Bench) -> Iterator[Race]:
    """The small batches go in stretches, of which the first warms up and creates the tables."""
    with bench.session() as session:
        stretch, size = max(1, bench.scaled(100) // (1 + bench.repeats)), bench.scaled(5_000_000)
        starts, lakes = count(0, stretch), (f"large{number}" for number in count())

        def small() -> Sequence[Timing]:
            return _both(session, "small", 1000, range(at := next(starts), at + stretch))

        def large() -> Sequence[Timing]:
            _both(session, lake := next(lakes), size, range(1))
            return _both(session, lake, size, range(1, 2))

        work = f"{stretch} batches of 1,000 rows"
        yield Race(work, "a MERGE", *bench.medians(small, warm_ups=1))
        yield Race(f"A batch of {size:,} rows", "a MERGE", *bench.medians(large, warm_ups=0))


def _both(session: Session, lake: str, size: int, numbers: range) -> list[Timing]:
    sides = {f"ours_{lake}": ours, f"merges_{lake}": merges}
    timings = [
        session.timed(side, session.target(name, "Frames", "T0"), session.format, size, numbers)
        for name, side in sides.items()
    ]
    require_same(*(session.folder(name, "Frames", "T0") for name in sides), session.format)
    return timings


def _rows(first: int, size: int, round_: int) -> DataFrame:
    ids = SparkSession.active().range(first, first + size)
    return ids.selectExpr("id", f"id % 1009 + {round_} AS quantity", *_VALUES)


def _batches(size: int, numbers: range) -> list[DataFrame]:
    """Each updates the newer half of the rows of the one before, and inserts as many."""
    return [_rows(number * size // 2, size, number) for number in numbers]


def ours(target: str, format_: str, size: int, numbers: range) -> None:
    state = {"table": f"{target.rpartition('.')[0]}.control"}
    for rows in _batches(size, numbers):
        drift.write(rows, target, format=format_, primary_key="id", state=state)


def merges(target: str, format_: str, size: int, numbers: range) -> None:
    spark = SparkSession.active()
    for number, rows in zip(numbers, _batches(size, numbers), strict=True):
        if number == 0:
            spark.sql(f"CREATE SCHEMA IF NOT EXISTS {target.rpartition('.')[0]}")
            rows.writeTo(target).using(format_).create()
            continue
        rows.createOrReplaceTempView("batch")
        spark.sql(
            f"MERGE INTO {target} t USING batch s ON t.id = s.id "
            "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )
