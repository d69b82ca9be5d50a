"""A control table as many runs leave it, made without making those runs."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from drift.config import State
from drift.run.record import RUNS_PER_COMPACTION, compact_ledger
from drift.state.access import open_ledger
from drift.state.overview import CURRENT
from drift.state.records import newest
from drift.state.stores import COLUMNS

_MICROSECONDS_APART = 600_000_000
# The timed runs must not reach the next compaction, and are then at their slowest.
_SINCE_COMPACTION = RUNS_PER_COMPACTION - 10


def copy(source: str, table: str, format_: str, tables: Sequence[str], runs: int) -> None:
    """The source's state of these tables, with the history of `runs` runs, ten minutes apart."""
    spark, names = SparkSession.active(), tuple(f"Many.dbo.{name}" for name in tables)
    own = f"(source_table IN {names} OR source_table NOT LIKE 'Many.dbo.%')"
    kept = newest(source, f"record IN {(*CURRENT, 'event')} AND {own}", "record")
    spark.sql(f"DROP TABLE IF EXISTS {table} PURGE")
    spark.sql(f"CREATE TABLE {table} USING {format_} AS SELECT {', '.join(COLUMNS)} FROM ({kept})")
    if not runs:
        return
    is_history = f"record = 'run' OR (record = 'table_run' AND source_table IN {names})"
    one_run = newest(source, is_history, "record")

    def add(rows: str, first: int, last: int, apart: int) -> None:
        moment = f"unix_micros(now()) - id * {apart}L + sequence % 1000"
        values = {"sequence": moment, "recorded_at": f"timestamp_micros({moment})"}
        values["run_id"] = f"concat('{first}-', id, '-', hex(unix_micros(now())))"
        columns = ", ".join(f"{values.get(name, name)} AS {name}" for name in COLUMNS)
        spark.sql(
            f"INSERT INTO {table} SELECT /*+ COALESCE(1), BROADCAST(r) */ {columns} "
            f"FROM range({first}, {last}) CROSS JOIN ({rows}) AS r"
        )

    add(one_run, 1, max(2, runs - _SINCE_COMPACTION), _MICROSECONDS_APART)
    with open_ledger(State(table=table), spark=spark, run_id="aging", writes=True) as ledger:
        compact_ledger(ledger)
    # On a server in use, every run moves every table's position.
    moved = newest(source, f"record = 'position' AND source_table IN {names}")
    spark.sql(f"{one_run} UNION ALL {moved}").localCheckpoint().createOrReplaceTempView("run")
    for _ in range(min(runs, _SINCE_COMPACTION)):
        add("SELECT * FROM run", 0, 1, 0)
