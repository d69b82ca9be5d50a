"""Ordinary syncs prove their tables, and repair what no reader has reported."""

import json
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

import drift
from tests.support.story import fine, kinds, story

pytestmark = pytest.mark.ci

BEFORE = "(1, 1, '2024-01-01'), (2, 2, '2024-01-02'), (3, 3, '2024-03-01')"
UNSEEN = {
    "a delete": ("DELETE FROM {t} WHERE id = 1", [(2, 2), (3, 3)]),
    "a changed key": ("UPDATE {t} SET id = 9 WHERE id = 1", [(2, 2), (3, 3), (9, 1)]),
    "a truncate": ("TRUNCATE TABLE {t}; INSERT INTO {t} VALUES (4, 4, '2024-04-01')", [(4, 4)]),
    "a late insert": (
        "INSERT INTO {t} VALUES (0, 0, '2023-01-01')",
        [(0, 0), (1, 1), (2, 2), (3, 3)],
    ),
    "a late update": (
        "UPDATE {t} SET n = 7, at = '2024-02-01' WHERE id = 2",
        [(1, 1), (2, 7), (3, 3)],
    ),
}
WATERMARK = {"read": "watermark", "watermark_column": "at"}


def create_dated(t):
    t.create("id int PRIMARY KEY, n int, at datetime2(3)", BEFORE, tracking=None)


@story(cases=UNSEEN, **WATERMARK)
def test_what_a_watermark_cannot_see_arrives_in_that_run(t, statement, expected):
    create_dated(t)
    assert fine((yield)).caveats == []
    assert fine((yield)).status == "unchanged"  # From here on, its checksum is on record.
    t.sql(statement)
    assert kinds(fine((yield))) == []
    assert t.rows("id", "n") == expected


@story(**WATERMARK)
def test_a_row_that_returns_as_it_was_is_not_hidden_by_an_earlier_checksum(t):
    create_dated(t)
    yield
    yield
    t.sql("DELETE FROM {t} WHERE id = 1")
    assert fine((yield)).rows_deleted == 1
    t.sql("INSERT INTO {t} VALUES (1, 1, '2024-01-01')")
    assert fine((yield)).rows_written == 1


KEPT = {
    "mark": ({"on_delete": "mark"}, "_drift_deleted_at", [(0, 0), (1, 1), (2, 0), (3, 0)]),
    "history": ({"write": "history"}, "_drift_valid_to", [(0, 0), (1, 1), (2, 0), (3, 0)]),
    "append": ({"write": "append"}, "n", [(0, 0), (1, 1), (2, 1), (3, 1)]),
    "ignore": ({"on_delete": "ignore"}, "n", [(1, 1), (2, 1), (3, 1)]),
}


@story(cases=KEPT, **WATERMARK)
def test_the_check_of_a_watermark_obeys_the_write_mode(t, settings, column, expected):
    t.settings |= settings
    create_dated(t)
    yield
    t.sql("DELETE FROM {t} WHERE id = 1", "INSERT INTO {t} VALUES (0, NULL, '2023-01-01')")
    fine((yield))
    assert [(key, int(value is not None)) for key, value in t.rows("id", column)] == expected


@story(cases={"change_tracking": ("change_tracking",), "cdc": ("cdc",)})
def test_rows_enter_and_leave_a_condition_on_another_table(t, read):
    t.settings |= {"read": read, "where": f"id IN (SELECT id FROM dbo.{t.name}_wanted)"}
    t.sql("CREATE TABLE dbo.{name}_wanted (id int)", "INSERT INTO {name}_wanted VALUES (1), (2)")
    t.create("id int PRIMARY KEY", "(1), (2), (3)", tracking=read)
    assert fine((yield)).caveats == []
    t.sql("UPDATE {name}_wanted SET id = id + 1")
    assert kinds(fine((yield))) == []
    assert t.rows() == [(2,), (3,)]


def test_what_depends_on_the_time_arrives_in_that_run(table):
    t = table("iceberg", where="at >= DATEADD(minute, -30, GETDATE())")
    t.create("id int PRIMARY KEY, at datetime, age AS DATEDIFF(minute, at, GETDATE()) / 7")
    t.sql(
        "INSERT INTO {t} (id, at) VALUES "
        "(1, DATEADD(minute, -25, GETDATE())), (2, DATEADD(minute, -3, GETDATE()))"
    )
    fine(t.run(drift.sync))
    t.box.advance_clock(timedelta(minutes=7))

    result = fine(t.run(drift.sync))

    assert (t.rows("id", "age"), kinds(result), result.caveats) == ([(2, 1)], [], [])


ROUND_TRIP = (
    "ALTER TABLE {t} ALTER COLUMN amt int",
    "ALTER TABLE {t} ALTER COLUMN amt decimal(9,2)",
)
MODES = {
    "mirror": ({}, [(1, 1), (2, 2)]),
    "log": ({"write": "append"}, [(1, 1), (1, Decimal("1.5")), (2, 2)]),
    "history": ({"write": "history"}, [(1, 1), (1, Decimal("1.5")), (2, 2)]),
}


@story(cases=MODES)
def test_a_repair_is_an_event_in_each_write_mode(t, settings, expected):
    t.settings |= settings
    t.create("id int PRIMARY KEY, amt decimal(9,2)", "(1, 1.5), (2, 2)")
    assert fine((yield)).verified_at is None
    t.sql(*ROUND_TRIP)
    began, result = datetime.now(UTC), fine((yield))
    (event,) = result.schema_update
    assert (event.kind, event.note) == ("repaired", "1 row(s) differed from the source, in amt")
    assert t.rows("id", "amt") == expected
    assert began < result.verified_at < datetime.now(UTC)


class Payment(BaseModel):
    id: int
    amt: Decimal = Field(gt=0, max_digits=9, decimal_places=2)


@story(model=Payment)
def test_a_repair_that_the_contract_refuses_fails_until_it_can_be_made(t):
    t.create("id int PRIMARY KEY, amt decimal(9,2)", "(1, 0.25)")
    yield
    t.sql(*ROUND_TRIP)
    for _ in range(2):
        assert (yield).error_code == "data_invalid"
    t.sql("UPDATE {t} SET amt = 1")
    assert fine((yield)).verified_at
    assert t.rows() == [(1, 1)]


@story(cases={"due": ("1s", 9), "not due": ("7d", 1)}, **WATERMARK)
def test_a_change_that_leaves_no_trace_is_repaired_in_its_turn(t, verify_every, expected):
    t.settings["verify_every"] = verify_every
    create_dated(t)
    yield
    t.sql("UPDATE {t} SET n = 9 WHERE id = 1")  # with no DDL, and under its old watermark
    time.sleep(1)
    assert kinds(fine((yield))) == [("repaired", None)] * (expected == 9)
    assert t.rows("id", "n") == [(1, expected), (2, 2), (3, 3)]


@story(verify_every="1s")
def test_a_row_that_changes_during_a_proof_is_no_fault(t):
    t.create("id int PRIMARY KEY, n int", "(1, 1), (2, 2)")
    yield
    # The count of its changes shares a statement with other tables' checksums.
    its_proof = rf"^(?!.*CHANGETABLE).*HASHBYTES.*\[{t.name}\]"
    t.box.before_query(its_proof, lambda: t.sql("UPDATE {t} SET n = 5 WHERE id = 1"))
    assert kinds(fine((yield))) == []
    assert t.rows() == [(1, 1), (2, 2)]
    assert fine((yield)).rows_written == 1


@story(verify_every="1s", backfill=False)
def test_a_column_that_was_not_backfilled_is_no_fault(t):
    t.create("id int PRIMARY KEY", "(1)")
    yield
    t.sql("ALTER TABLE {t} ADD n int NOT NULL DEFAULT 7")
    assert kinds(fine((yield))) == [("added", "n")]
    assert t.rows() == [(1, None)]


@story(write="append", **WATERMARK)
def test_a_newly_computed_value_appends_no_row_again(t):
    t.create(
        "id int PRIMARY KEY, n int, at datetime2(3), seen AS IIF(id < 3, SYSDATETIME(), NULL)",
        f"(id, n, at) VALUES {BEFORE}",
        tracking=None,
    )
    yield
    t.sql("INSERT INTO {t} (id, n, at) VALUES (0, 0, '2023-01-01')")
    fine((yield))
    assert t.rows("id") == [(0,), (1,), (2,), (3,)]
    t.sql("UPDATE {t} SET n = 9 WHERE id = 1")
    assert fine(t.run(drift.sync, reload=True)).rows_written == 1
    assert t.rows("id") == [(0,), (1,), (1,), (2,), (3,)]


@story(write="append", **WATERMARK)
def test_one_null_does_not_keep_the_other_appended_rows_from_a_repair(t):
    rows = "(1, 1.5, '2024-01-01'), (2, NULL, '2024-02-01'), (3, 3, '2024-03-01')"
    t.create("id int PRIMARY KEY, amt decimal(9,2), at datetime2(3)", rows, tracking=None)
    yield
    t.sql(*ROUND_TRIP)
    assert kinds(fine((yield))) == [("repaired", None)]
    assert t.rows("id", "amt") == [(1, 1), (1, Decimal("1.5")), (2, None), (3, 3)]


@story(write="append", iceberg_only=True, **WATERMARK)
def test_a_column_that_is_made_anew_in_the_target_appends_no_row_again(t):
    create_dated(t)
    yield
    t.by_hand("ALTER TABLE {t} DROP COLUMN n")
    t.by_hand("ALTER TABLE {t} ADD COLUMN n int")
    assert "3 rows would be appended again" in (yield).error
    assert t.rows("id") == [(1,), (2,), (3,)]


@story(write="append", **WATERMARK)
def test_earlier_versions_of_appended_rows_cost_no_read(t):
    create_dated(t)
    yield
    t.sql("UPDATE {t} SET n = 9, at = '2024-04-01' WHERE id = 1")
    assert fine((yield)).rows_read == 2  # the update, and the row at the old watermark


@story(json_columns=["doc"], lakes_only=True, **WATERMARK)
def test_a_delete_that_a_watermark_cannot_see_reaches_the_child_tables(t):
    t.create("id int PRIMARY KEY, doc nvarchar(99), at date", tracking=None)
    t.sql(
        "INSERT INTO {t} SELECT value, N'{\"tags\": [1]}', DATEADD(day, value, '2000-01-01') "
        "FROM GENERATE_SERIES(1, 3000)"
    )
    yield
    t.sql("DELETE FROM {t} WHERE id = 7")
    result = fine((yield))
    assert (result.rows_deleted, result.caveats) == (1, [])
    assert result.rows_read < 150
    assert len(t.rows("id", part="doc__tags")) == 2_999


def fill(t, rows, values="value, value"):
    t.sql(f"INSERT INTO {{t}} SELECT {values} FROM GENERATE_SERIES(1, {rows})")


def sync(t, *, verify_rows=None, **arguments):
    settings = t.all_settings()
    settings["data_retrieval"] |= {} if verify_rows is None else {"verify_rows": verify_rows}
    return drift.sync(settings, spark=t.spark, **arguments)


def test_a_table_is_proven_over_several_runs_and_its_repair_is_alerted(table):
    t, alerts = table("iceberg"), []
    t.create("id int PRIMARY KEY, amt decimal(9,2)", tracking=None)
    fill(t, 5_000, "value, IIF(value = 4321, 1.5, 1)")
    t.sql("ALTER TABLE {t} ENABLE CHANGE_TRACKING")
    fine(t.run(drift.sync))
    t.sql(*ROUND_TRIP)

    (first,) = sync(t, verify_rows=3_000).tables
    assert (first.status, first.verified_at) == ("unchanged", None)
    assert first.caveats[0].startswith("DDL has run, and this run could not prove all rows")

    run = sync(t, verify_rows=3_000, on_event=alerts.append)
    (second,) = run.tables
    assert (second.rows_written, second.caveats) == (1, [])
    assert set(t.rows("amt")) == {(1,)}
    assert [(each.kind, kinds(each)) for each in alerts] == [
        ("schema_change", [("repaired", None)])
    ]
    assert drift.status(t.all_settings()).tables[0].verified_at == second.verified_at
    (shown,) = json.loads(json.dumps(run.to_dict()))["tables"]
    assert datetime.fromisoformat(shown["verified_at"]) == second.verified_at

    t.forget_queries()
    sync(t)
    assert not any("HASHBYTES" in query for query in t.queries())


def test_a_repair_that_would_remove_most_of_a_table_is_held(table):
    t = table("iceberg", read="watermark", watermark_column="id")
    t.create("id int PRIMARY KEY, n int", tracking=None)
    fill(t, 10_001)
    fine(t.run(drift.sync))
    t.sql("DELETE FROM {t} WHERE id < 10000")

    for _ in range(2):
        result = t.run(drift.sync)
        assert (result.status, result.error_code) == ("held", "removal_waits")
    assert "would remove 9,999 of the target's 10,001 rows" in result.error
    assert len(t.rows()) == 10_001

    drift.approve(t.all_settings(), t.full_name, by="a test")
    fine(t.run(drift.sync))
    assert t.rows("id") == [(10_000,), (10_001,)]


def test_doctor_says_what_the_proofs_cost(table):
    t = table("iceberg", read="watermark", watermark_column="id", verify_every="30h")
    t.create("id int PRIMARY KEY, n int", tracking=None)
    fill(t, 2_500)
    settings = t.all_settings()
    settings["data_retrieval"]["verify_rows"] = 1_000

    findings = drift.doctor(settings, spark=t.spark).findings

    assert [each.message for each in findings if each.check == "proof"] == [
        "the server will hash about 2,500 rows a day, to prove 1 table; under verify_rows, that "
        "takes 3 runs a day",
        "in each run, the server will hash a few columns of 2,500 rows, for 1 table whose reader "
        "cannot see every change",
    ]


@pytest.mark.slow
def test_a_full_read_a_reload_and_an_adoption_read_only_the_ranges_that_differ(table, tmp_path):
    t, rows = table("iceberg", read="full"), 200_000
    t.create("id int PRIMARY KEY, n int", tracking=None)
    fill(t, rows)
    fine(t.run(drift.sync))
    assert fine(t.run(drift.sync)).rows_read == 0

    for number, how in enumerate(({}, {"reload": True}, {"adopt": True}), 1):
        t.sql(f"UPDATE {{t}} SET n = -1 WHERE id = {number}000")
        t.sql(f"DELETE FROM {{t}} WHERE id = 15{number}000")
        settings = t.all_settings()
        settings |= {"state": {"path": str(tmp_path / "another")}} if "adopt" in how else {}
        if "adopt" in how:
            assert not drift.sync(settings, spark=t.spark, adopt=True).ok
            drift.approve(settings, t.full_name)
        (result,) = drift.sync(settings, spark=t.spark, **how).tables
        assert (fine(result).rows_written, result.rows_deleted) == (1, 1)
        assert result.rows_read <= rows // 20
        assert result.verified_at

    t.sql("UPDATE {t} SET n = 0")
    (result,) = drift.sync(settings, spark=t.spark).tables
    assert (result.rows_read, result.rows_written) == (199_997, 199_997)


def test_a_routine_proof_leaves_its_rows_to_an_altered_table_that_is_not_done(table, monkeypatch):
    idle, altered = table("iceberg", "Idle", verify_every="1s"), table("iceberg", "Altered")
    idle.create("id int PRIMARY KEY")
    idle.sql("INSERT {t} SELECT value FROM GENERATE_SERIES(1, 3000)")
    altered.create("id int PRIMARY KEY, amt decimal(9,2)", "(1, 1.5), (2, 2)")
    settings = idle.lake.settings([idle, altered])
    settings["data_retrieval"]["verify_rows"] = 2_000
    assert drift.sync(settings, spark=idle.spark).ok
    altered.sql(*ROUND_TRIP)
    time.sleep(1)
    monkeypatch.setattr("drift.run.schedule._TICK_SECONDS", 0.02)

    assert drift.sync(settings, spark=idle.spark).ok
    assert altered.rows() == [(1, 1), (2, 2)]
