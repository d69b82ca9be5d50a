"""Each further feature on an input, and on one of ten times its size."""

import resource
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field
from pyspark.sql import SparkSession

import drift
from benchmarks.bench import Bench
from benchmarks.fixtures import provide, provide_documents
from benchmarks.races import Race, Timing
from benchmarks.session import Session

_IS_POSITIVE = {
    "type": "expect_column_values_to_be_between",
    "kwargs": {"column": "quantity", "min_value": 0},
}


class Order(BaseModel):
    id: int
    quantity: int = Field(ge=0)
    code: str = Field(max_length=20, pattern="^code-")


def growth(bench: Bench) -> Iterator[Race]:
    """A yet smaller input warms up. The memory is Python's highest so far, which never falls."""
    with bench.session() as session:
        for steps, unit, most in ((_by_rows, "rows", 300_000), (_by_tables, "tables", 100)):
            sizes = [bench.scaled(most // part) for part in (25, 10, 1)]
            _, small, large = (dict(steps(session, size)) for size in sizes)
            for work, timing in large.items():
                yield Race(f"{work}, {sizes[2]:,} {unit}", "a tenth", timing, small[work])


def _by_rows(session: Session, rows: int) -> Iterator[tuple[str, Timing]]:
    box, database, documents = session.box, f"Growth{rows}", f"Documents{rows}"
    provide(box, database, rows=rows)
    provide_documents(box, documents, rows=rows)

    def settings(lake: str, source: str = database, **options: Any) -> dict[str, Any]:
        return session.settings(f"{lake}{rows}", source, **options)

    for work, own in {
        "Hashing": settings("hashed", hash_columns=["code"], hash_key="benchmark" * 4),
        "A model": settings("model", model=f"{__name__}:Order"),
        "Expectations": settings("expected", expectations=[_IS_POSITIVE]),
        "JSON with a child table": settings("json", documents, json_columns=["doc"]),
    }.items():
        yield work, _timed(session, "sync", own)

    plain, strict = settings("plain"), settings("strict", schema_contract="discard_value")
    _timed(session, "sync", plain)
    _timed(session, "sync", settings("strict"))
    yield "The proof", _timed(session, "verify", plain)
    box.sql(database, "ALTER TABLE T0 ADD added int NOT NULL DEFAULT 7")
    yield "plan of a backfill", _timed(session, "plan", plain)
    yield "A backfill", _timed(session, "sync", plain)
    yield "Quarantine", _timed(session, "sync", strict, reload=True)
    yield "Replay", _timed(session, "sync", settings("strict"), replay=True)
    box.sql(database, "ALTER TABLE T0 ALTER COLUMN customer varchar(11)")
    yield "A migration", _timed(session, "sync", plain)
    box.sql(database, "DELETE FROM T0 WHERE id = 2")
    _timed(session, "sync", plain)
    yield "erase", _timed(session, "erase", plain, table="dbo.T0", key={"id": 2})


def _by_tables(session: Session, tables: int) -> Iterator[tuple[str, Timing]]:
    database = f"Small{tables}"
    provide(session.box, database, tables=tables, rows=100)
    settings = session.settings(database.lower(), database)
    yield "plan of a first load", _timed(session, "plan", settings)
    _timed(session, "sync", settings)
    for command in ("doctor", "status"):
        yield command, _timed(session, command, settings)


def _timed(session: Session, command: str, settings: dict[str, Any], **arguments: Any) -> Timing:
    timing = session.timed(run, command, settings, arguments)
    return replace(timing, megabytes=session.call(_peak_megabytes))


def run(command: str, settings: dict[str, Any], arguments: dict[str, Any]) -> None:
    result = getattr(drift, command)(settings, spark=SparkSession.active(), **arguments)
    if isinstance(result, drift.RunResult):
        result.raise_for_failures()


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
