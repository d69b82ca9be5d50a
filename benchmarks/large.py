"""The works on one table of ten million rows."""

from collections.abc import Iterator, Sequence
from itertools import count

from benchmarks import driver
from benchmarks.bench import LOOP, Bench, both_sides
from benchmarks.fixtures import provide
from benchmarks.processes import Processes
from benchmarks.races import Race, Timing
from benchmarks.rows import require_same

_ROWS, _CHANGED = 10_000_000, 10_000
_FEWER_REWRITES = {
    "delta": "'delta.enableDeletionVectors' = 'true'",
    "iceberg": "'write.merge.mode' = 'merge-on-read'",
}


def load(bench: Bench) -> Iterator[Race]:
    """Each load goes into a new lake. The first warms up the JVM and the server's memory."""
    rows, lakes = bench.scaled(_ROWS), (f"lake{number}" for number in count())
    tables = provide(bench.box, "Large", rows=rows)
    dlt = Processes(bench.box, bench.format, bench.home).dlt
    with bench.session() as session:

        def loads() -> Sequence[Timing]:
            timings = both_sides(session, "Large", tables, lake := next(lakes))
            other = dlt(lake, "Large", "SELECT * FROM dbo.T0", bench.format)
            ours = session.folder(f"ours_large_{lake}", "Large", "T0")
            require_same(ours, bench.home / lake / "raw/t0", bench.format)
            return *timings, other

        ours, *others = bench.medians(loads, warm_ups=1)
    for against, other in zip((LOOP, "dlt with connectorx"), others, strict=True):
        yield Race(f"First load of {rows:,} rows", against, ours, other)


def large(bench: Bench) -> Iterator[Race]:
    rows, changed, steps = bench.scaled(_ROWS), bench.scaled(_CHANGED), count(1)
    tables = provide(bench.box, "Large", rows=rows)
    with bench.session() as session:
        both_sides(session, "Large", tables)

        def race(work: str, where: str, *, warm_ups: int) -> Race:
            def change() -> Sequence[Timing]:
                bench.box.sql("Large", f"UPDATE T0 SET quantity = -{next(steps)} WHERE {where}")
                return both_sides(session, "Large", tables)

            return Race(work, LOOP, *bench.medians(change, warm_ups=warm_ups))

        work = f"The newest {changed:,} of {rows:,} rows changed"
        yield race(work, f"id > {rows - changed}", warm_ups=1)
        work, scattered = f"{changed:,} scattered changes", f"id % {rows // changed} = 0"
        yield race(work, scattered, warm_ups=0)
        for lake in ("ours_large_a", "loop_large_a"):
            table, switch = session.target(lake, "Large", "T0"), _FEWER_REWRITES[bench.format]
            session.call(driver.sql, f"ALTER TABLE {table} SET TBLPROPERTIES ({switch})")
        yield race(f"{work}, with deletion vectors or merge-on-read", scattered, warm_ups=0)


def proof(bench: Bench) -> Iterator[Race]:
    """Each proof has a new salt, so the server can remember no answer, and most time is its own."""
    sizes = {"WarmUp": bench.scaled(1_000_000), "Large": bench.scaled(_ROWS)}
    with bench.session() as session:
        for database, rows in sizes.items():
            provide(bench.box, database, rows=rows)
            session.ours(database.lower(), database)
            del bench.box.fixtures[database]
            timings = [
                session.verify(database.lower(), database, by_value=v) for v in (False, True)
            ]
    yield Race(f"verify of {sizes['Large']:,} equal rows", "--by-value", *timings)


def history(bench: Bench) -> Iterator[Race]:
    """Two ended versions of each row are put in by hand, which takes one comparison of all."""
    rows, changed, box = bench.scaled(_ROWS), bench.scaled(_CHANGED), bench.box
    provide(box, "Large", rows=rows)
    with bench.session() as session:

        def both() -> Sequence[Timing]:
            return [session.ours(write, "Large", write=write) for write in ("history", "merge")]

        both()
        table, start = session.target("history", "Large", "T0"), "_drift_valid_from"
        earlier = (
            f"INSERT INTO {table} SELECT id, customer, quantity - {days}, price, weight, paid, "
            f"code, ordered, {start} - INTERVAL {days} DAYS, {start} - INTERVAL {days - 1} DAYS, "
            f"_drift_position FROM {table} WHERE _drift_valid_to IS NULL"
            for days in (1, 2)
        )
        session.call(driver.sql, *earlier)
        session.ours("history", "Large", write="history")
        steps = count()

        def change() -> Sequence[Timing]:
            where = f"id % {rows // changed} = {next(steps)}"
            box.sql("Large", f"UPDATE T0 SET quantity = -1 WHERE {where}")
            return both()

        work = f"{changed:,} scattered changes in {rows:,} rows of 3 versions"
        yield Race(work, "write: merge", *bench.medians(change, warm_ups=1))
