"""Into PostgreSQL: against Spark's JDBC writer with a staged upsert, and against dlt."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from benchmarks import driver
from benchmarks.bench import Bench
from benchmarks.fixtures import provide
from benchmarks.processes import Processes
from benchmarks.races import Race, Timing
from benchmarks.session import Session
from tests.support.postgres import Postgres, open_postgres

_OTHERS = ["customer", "quantity", "price", "weight", "paid", "code", "ordered"]
_SAME_TYPES = {"price": "price::numeric(18,2)", "ordered": "ordered::timestamp"}  # dlt has its own


def _changes(since: int) -> str:
    return (
        f"SELECT c.id, {', '.join(f't.{name}' for name in _OTHERS)}, "
        "CONVERT(bit, IIF(t.id IS NULL, 1, 0)) AS gone "
        f"FROM CHANGETABLE(CHANGES dbo.T0, {since}) AS c LEFT JOIN dbo.T0 AS t ON t.id = c.id"
    )


def plain(source: dict[str, str], server: Postgres, table: str, since: int | None) -> None:
    def read(sql: str) -> DataFrame:
        reader = SparkSession.active().read.format("jdbc")
        return reader.options(**source, dbtable=f"({sql}) q").load()

    def write(rows: DataFrame, name: str) -> None:
        url = f"jdbc:postgresql://{server.host}:{server.port}/{server.database}"
        login = {"user": server.user, "password": server.password}
        options = {"reWriteBatchedInserts": "true", "batchsize": "10000", **login}
        rows.write.jdbc(url, name, "overwrite", options | {"driver": "org.postgresql.Driver"})

    if since is None:
        write(read("SELECT * FROM dbo.T0"), table)
        server.sql(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
        return
    write(read(_changes(since)), f"{table}_stage")
    server.sql(
        f"DELETE FROM {table} WHERE id IN (SELECT id FROM {table}_stage WHERE gone); "
        f"INSERT INTO {table} SELECT id, {', '.join(_OTHERS)} FROM {table}_stage WHERE NOT gone "
        f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in _OTHERS)}"
    )


def races(bench: Bench, session: Session) -> Iterator[Race]:
    """Each load goes into a new schema, and the changes into the first."""
    box, rows, changed = bench.box, bench.scaled(1_000_000), bench.scaled(10_000)
    names, steps = (f"lake{number}" for number in count()), count(1)  # The fixture has one commit.
    provide(box, "Million", rows=rows)
    processes = Processes(box, "postgres", session.home)
    with open_postgres("-c TimeZone=UTC") as server:

        def all_three(name: str, since: int | None) -> list[Timing]:
            settings: dict[str, Any] = box.settings(["Million"])
            settings |= {"output": server.output(f"ours_{name}")}
            settings["state"] = {"path": str(session.home / "state" / name)}
            query = "SELECT * FROM dbo.T0" if since is None else _changes(since)
            login = f"{server.user}:{server.password}@{server.host}:{server.port}"
            timings = [
                session.timed(driver.ours, settings),
                session.timed(plain, box.jdbc("Million"), server, f"plain_{name}", since),
                processes.dlt(name, "Million", query, f"postgresql://{login}/{server.database}"),
            ]
            tables = (f"ours_{name}.million_dbo_t0", f"plain_{name}", f"{name}.t0")
            row = f"concat_ws(',', id, {', '.join(_SAME_TYPES.get(n, n) for n in _OTHERS)})"
            sums = (f"SELECT count(*), sum(hashtextextended({row}, 0)) FROM {t}" for t in tables)
            if len(set(found := [server.sql(each)[0] for each in sums])) > 1:
                raise RuntimeError(f"The three sides have different rows: {found}")
            return timings

        def change() -> list[Timing]:
            step = next(steps)
            box.sql("Million", f"UPDATE T0 SET quantity = -1 WHERE id % {rows // changed} = {step}")
            return all_three("lake0", step)

        def race(work: str, timed: Callable[[], list[Timing]], warm_ups: int) -> Iterator[Race]:
            ours, *others = bench.medians(timed, warm_ups=warm_ups)
            for against, other in zip(("Spark's JDBC writer", "dlt"), others, strict=True):
                yield Race(work, against, ours, other)

        yield from race(f"First load of {rows:,} rows", lambda: all_three(next(names), None), 1)
        yield from race(f"{changed:,} scattered rows changed", change, 3)
