"""A table of more than 20 rows stands for one of more than a million."""

import time
from datetime import UTC, datetime
from itertools import chain, repeat

import pytest
from pydantic import Field, create_model

import drift
from drift.codes import Code
from drift.planning import reads
from drift.replication import staged_load, window
from tests.support.story import kinds

NOON, NIGHT = datetime(2030, 1, 7, 11, tzinfo=UTC), datetime(2030, 1, 7, 23, tzinfo=UTC)
HOURS = "22:00-05:00 Europe/Berlin"


@pytest.fixture
def clock(monkeypatch):
    """Sets what each look at the clock finds. The last time stays."""
    for module in (reads, window):
        monkeypatch.setattr(module, "LARGE_READ", 20)
    monkeypatch.setattr(staged_load, "ROUNDS", 3)
    return lambda *times: monkeypatch.setattr(
        window, "now", chain(times, repeat(times[-1])).__next__
    )


def filled(t, rows, **options):
    t.create("id int PRIMARY KEY, n int", **options)
    t.sql(f"INSERT INTO {{t}} SELECT value, 0 FROM GENERATE_SERIES(1, {rows})")
    return t


@pytest.mark.ci
@pytest.mark.parametrize(
    "fmt", ["iceberg", *(pytest.param(f, marks=pytest.mark.slow) for f in ("delta", "postgres"))]
)
def test_large_reads_wait_for_the_window_and_go_on_in_the_next(table, clock, fmt):
    large, small = (
        filled(table(fmt, name, reload_window=HOURS), rows)
        for name, rows in (("Large", 21), ("Small", 20))
    )
    settings, alerts = large.lake.settings([large, small]), []
    settings["source"]["max_connections"] = 1

    def sync(**flags):
        large.forget_queries()
        return drift.sync(settings, spark=large.spark, on_event=alerts.append, **flags).tables

    def parts_read():
        return sum("_drift_range" in query for query in large.reads())

    clock(NOON)
    first, other = sync()
    assert (first.status, first.error_code, other.status) == ("held", Code.OUTSIDE_WINDOW, "ok")
    assert f"({HOURS}), which opens at 2030-01-07 21:00 UTC" in first.error
    assert sync(reload=True, tables="Large")[0].rows_written == 21

    for t in (large, small):
        t.sql("UPDATE {t} SET n = 1")
    large.box.cleanup_change_tracking(large.database)
    waiting, other = sync()
    assert (waiting.error_code, parts_read()) == (Code.OUTSIDE_WINDOW, 0)
    assert kinds(other) == [("reloaded", None)]

    clock(NIGHT, NIGHT, NOON)
    stopped, _ = sync()
    assert "has 1 of 3 parts" in stopped.error
    assert (stopped.status, parts_read(), set(large.rows("n"))) == ("held", 1, {(0,)})
    assert [t.status for t in drift.status(settings).tables] == ["held", "ok"]

    large.sql("DELETE FROM {t} WHERE id = 1")
    clock(NIGHT)
    done, _ = sync()
    assert (done.error, parts_read()) == (None, 2)
    assert large.rows() == [(n, 1) for n in range(2, 22)]
    assert [alert.kind for alert in alerts if alert.kind != "schema_change"] == ["held", "held"]


@pytest.mark.ci
def test_a_proof_of_a_large_table_waits_for_the_window(table, clock):
    t = filled(table("iceberg", reload_window=HOURS, verify_every="1s"), 21)
    clock(NIGHT)
    t.run(drift.sync)
    t.sql("ALTER TABLE {t} ALTER COLUMN n int NOT NULL")

    def hashes():
        t.forget_queries()
        assert t.run(drift.sync).ok
        return any("HASHBYTES" in query for query in t.queries())

    clock(NOON)
    assert not hashes()
    clock(NIGHT)
    assert hashes()


@pytest.mark.ci
def test_a_gap_fails_the_run_that_ends_a_reload_of_two_nights(table, clock):
    t = filled(table("iceberg", reload_window=HOURS, write="history"), 21, tracking="cdc")
    settings = t.all_settings()
    settings["source"]["max_connections"] = 1

    def code():
        return drift.sync(settings, spark=t.spark).tables[0].error_code

    clock(NIGHT)
    assert code() is None
    t.sql("UPDATE {t} SET n = 1 WHERE id = 1", "UPDATE {t} SET n = 2 WHERE id = 1")
    t.box.cleanup_cdc(t.database)
    t.sql("UPDATE {t} SET n = 3 WHERE id = 2")  # To take this one moves the position past the gap.
    clock(NIGHT, NIGHT, NOON)
    assert code() == Code.OUTSIDE_WINDOW

    clock(NIGHT)
    assert [code(), code()] == [Code.HISTORY_GAP, None]


@pytest.mark.ci
def test_a_value_that_a_proof_has_refused_stops_the_table_outside_the_window_too(table, clock):
    model = create_model("Row", id=(int, ...), n=(int | None, Field(ge=0)))
    settings = {"read": "watermark", "watermark_column": "id", "verify_every": "1s"}
    t = filled(table("iceberg", model=model, reload_window=HOURS, **settings), 21, tracking=None)
    clock(NIGHT)
    assert t.run(drift.sync).ok
    t.sql("UPDATE {t} SET n = -1 WHERE id = 1")
    time.sleep(1)
    assert t.run(drift.sync).error_code == Code.DATA_INVALID
    clock(NOON)
    assert t.run(drift.sync).error_code == Code.DATA_INVALID
