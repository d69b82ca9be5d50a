"""A version that was true is never overwritten, and no appended row comes twice unasked."""

from datetime import timedelta
from decimal import Decimal

import pytest

import drift
from tests.support.story import fine, story
from tests.sync.test_history import FROM, MIGRATE, NOW, PAST, READERS, are_seamless, spans, versions

pytestmark = pytest.mark.ci


@story(write="history", cases=READERS, **MIGRATE)
def test_an_update_beside_a_change_of_type_begins_a_version(t, tracking):
    rows = "(1, NULL), (2, 1.26), (3, 1.26)"
    t.create("id int PRIMARY KEY, m decimal(5,2)", rows, tracking=tracking)
    yield
    t.sql("UPDATE {t} SET m = 500 WHERE id = 1", "UPDATE {t} SET m = 1.9 WHERE id = 2")
    t.sql("ALTER TABLE {t} ALTER COLUMN m decimal(5,1)")
    fine((yield))
    assert versions(t, "m") == [
        *((1, None, PAST), (1, 500, NOW), (2, Decimal("1.26"), PAST), (2, Decimal("1.9"), NOW)),
        (3, Decimal("1.3"), NOW),
    ]


@story(write="history", backfill=False)
def test_a_null_that_was_read_is_a_version_though_older_rows_lack_the_column(t):
    t.create("id int PRIMARY KEY", "(1)")
    yield
    t.sql("ALTER TABLE {t} ADD c int", "INSERT INTO {t} VALUES (2, NULL)")
    yield
    t.sql("UPDATE {t} SET c = 5 WHERE id = 2")
    fine((yield))
    assert versions(t, "c") == [(1, None, NOW), (2, None, PAST), (2, 5, NOW)]


def test_a_clock_that_is_set_back_loses_no_version(table):
    t = table("iceberg", write="history")
    t.create("id int PRIMARY KEY, v char(1)", "(1, 'A')", tracking="cdc")
    fine(t.run(drift.sync))
    (first,) = t.rows(FROM, "v")
    t.box.advance_clock(timedelta(hours=-1))
    try:
        t.sql("UPDATE {t} SET v = 'B'", "UPDATE {t} SET v = 'A'")
        fine(t.run(drift.sync))
    finally:
        t.box.advance_clock(timedelta(hours=1))
    assert versions(t, "v") == [(1, "A", PAST), (1, "B", PAST), (1, "A", NOW)]
    assert t.rows(FROM, "v")[0] == first


@story(lakes_only=True)
def test_a_key_that_someone_has_doubled_in_a_mirror_starts_no_overlapping_versions(t):
    t.create("id int PRIMARY KEY, v char(1)", "(1, 'B'), (2, 'B')")
    yield
    t.by_hand("INSERT INTO {t} VALUES (1, 'A'), (2, 'C')")
    t.settings["write"] = "history"
    fine((yield))
    assert versions(t, "v") == [
        *((1, "B", PAST), (1, "A", PAST), (1, "B", NOW)),
        *((2, "C", PAST), (2, "B", NOW)),
    ]
    assert t.run(drift.verify).ok


@story(lakes_only=True, on_delete="ignore")
def test_a_deleted_row_that_a_mirror_has_long_held_twice_starts_none_either(t):
    t.create("id int PRIMARY KEY, v char(1)", "(1, 'A'), (2, 'A')")
    yield
    t.sql("DELETE FROM {t} WHERE id = 1")
    t.by_hand("INSERT INTO {t} VALUES (1, 'B')")
    fine((yield))
    t.settings |= {"write": "history", "on_delete": "delete"}
    fine((yield))
    assert versions(t, "v") == [(1, "B", PAST), (1, "A", PAST), (2, "A", NOW)]
    assert are_seamless(spans(t, 1))


@story(lakes_only=True, write="history")
def test_a_row_that_someone_has_inserted_with_no_start_does_not_stay_current(t):
    t.create("id int PRIMARY KEY, v char(1)", "(1, 'A')")
    yield
    t.by_hand("INSERT INTO {t} VALUES (1, 'x', NULL, NULL, NULL)")
    fine((yield))
    assert versions(t, "v") == [(1, "x", PAST), (1, "A", NOW)]


@story(write="history", cases={"shared": ["'X'"], "lacking": ["NULL"]})
def test_changes_from_before_a_new_key_held_wait_for_the_old_key(t, code):
    t.create("id int PRIMARY KEY, code char(1)", "(1, 'X')", tracking="cdc")
    yield
    t.sql(f"INSERT INTO {{t}} VALUES (2, {code})", "UPDATE {t} SET code = 'Y' WHERE id = 2")
    t.settings["primary_key"] = "code"
    assert (yield).status == "held"
    drift.approve(t.all_settings(), t.full_name)
    assert "rows lack or share the new key (code)" in (yield).error
    t.settings["primary_key"] = "id"
    fine((yield))
    first = "X" if code == "'X'" else None
    assert versions(t, "code") == [(1, "X", NOW), (2, first, PAST), (2, "Y", NOW)]


@story(write="history", iceberg_only=True)
def test_changes_of_an_instance_that_lacks_the_new_key_can_be_skipped(t):
    t.create("id int PRIMARY KEY", "(1)", tracking="cdc")
    yield
    t.sql("ALTER TABLE {t} ADD code int", "UPDATE {t} SET code = 101")
    t.capture(f"{t.name}_second")
    t.settings["primary_key"] = "code"
    result = yield
    assert result.error_code == "skip_waits"
    assert "does not capture the key column code" in result.error
    for _ in ("the skip", "the key"):
        drift.approve(t.all_settings(), t.full_name)
        result = yield
    assert versions(t, "code") == [(1, None, PAST), (1, 101, NOW)]


def test_under_a_new_key_versions_begin_after_the_old_ones_whatever_the_clock_says(table):
    t = table("iceberg", write="history")
    t.create("id int CONSTRAINT pk_{name} PRIMARY KEY", "(1), (2), (3)", tracking=None)
    fine(t.run(drift.sync))
    t.sql("DELETE FROM {t} WHERE id = 3")
    fine(t.run(drift.sync))
    first, deleted = t.rows("id", FROM, "_drift_valid_to")[2][1:]
    t.box.advance_clock(timedelta(hours=-1))
    t.sql(
        "ALTER TABLE {t} DROP CONSTRAINT pk_{name}",
        "ALTER TABLE {t} ADD code int NOT NULL DEFAULT 0",
        "UPDATE {t} SET code = id + 100",
        "ALTER TABLE {t} ADD PRIMARY KEY (code)",
    )
    assert t.run(drift.sync).status == "held"
    drift.approve(t.all_settings(), t.full_name)
    fine(t.run(drift.sync))
    then = deleted + timedelta(microseconds=1)
    assert t.rows("id", "code", FROM, "_drift_valid_to") == [
        *((1, None, first, then), (1, 101, then, None)),
        *((2, None, first, then), (2, 102, then, None)),
        (3, None, first, deleted),
    ]


def collate(t, case):
    t.sql(
        "ALTER TABLE {t} DROP CONSTRAINT pk_{name}",
        f"ALTER TABLE {{t}} ALTER COLUMN id varchar(5) COLLATE Latin1_General_{case}_AS NOT NULL",
        "ALTER TABLE {t} ADD CONSTRAINT pk_{name} PRIMARY KEY (id)",
    )


@story(write="history", cases={"side by side": (True,), "one after the other": (False,)})
def test_a_collation_by_which_versions_would_overlap_stops_the_table(t, overlaps):
    columns = "id varchar(5) COLLATE Latin1_General_CS_AS CONSTRAINT pk_{name} PRIMARY KEY"
    t.create(columns, "('A'), ('a')" if overlaps else "('A')", tracking=None)
    yield
    t.sql("DELETE FROM {t}", "INSERT INTO {t} VALUES ('a')")
    yield
    collate(t, "CI")
    if overlaps:
        result = yield
        assert result.error_code == "key_changed" and "another collation" in result.error
        collate(t, "CS")
    fine((yield))
    assert versions(t) == [("A", PAST), ("a", NOW)]
    assert t.run(drift.verify).status == "ok"


@story(write="history", read="cdc", on_schema_drift_action="fail")
def test_the_changes_before_a_reload_wait_for_a_type_that_only_the_reload_shows_to_be_unfit(t):
    t.create("id int PRIMARY KEY, m decimal(5,2)", "(1, 1), (2, 2)", tracking="cdc")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN m int", "UPDATE {t} SET m = 70000 WHERE id = 1")
    t.sql("EXEC sys.sp_cdc_disable_table N'dbo', N'{name}', N'all'")
    t.capture(f"{t.name}_2")
    t.sql("UPDATE {t} SET m = 3 WHERE id = 2")
    version = t.version()
    assert "m: source=int target=decimal(5,2)" in (yield).error
    assert t.version() == version
    drift.approve(t.all_settings(), t.full_name)
    assert (yield).error_code == "history_gap"
    assert versions(t, "m") == [(1, 1, PAST), (1, 70000, NOW), (2, 2, PAST), (2, 3, NOW)]
    fine((yield))


@story(write="append", read="full")
def test_swapped_names_behind_a_synonym_append_no_row_again_without_an_approval(t):
    t.sql(
        "CREATE TABLE {name}_base (id int, a int, b int)",
        "INSERT INTO {name}_base VALUES (1, 10, 20), (2, 5, 5)",
        "CREATE SYNONYM {t} FOR dbo.{name}_base",
    )
    yield
    t.sql("ALTER TABLE {name}_base ADD c int NOT NULL DEFAULT 7")
    for old, new in (("a", "x"), ("b", "a"), ("x", "b")):
        t.sql(f"EXEC sp_rename 'dbo.{{name}}_base.{old}', '{new}', 'COLUMN'")
    result = yield
    assert result.status == "held" and "1 row would be appended again" in result.error
    assert t.rows() == [(1, 10, 20), (2, 5, 5)]
    drift.approve(t.all_settings(), t.full_name)
    fine((yield))
    assert t.rows() == [(1, 10, 20, None), (1, 20, 10, 7), (2, 5, 5, 7)]


@story(write="append", read="full")
def test_a_view_that_only_reorders_its_columns_goes_on(t):
    t.sql("CREATE TABLE {name}_base (a int, b int)", "INSERT INTO {name}_base VALUES (1, 2)")
    t.sql("CREATE VIEW {t} AS SELECT a, b FROM {name}_base")
    yield
    t.sql("DROP VIEW {t}", "CREATE VIEW {t} AS SELECT b, a FROM {name}_base")
    t.sql("INSERT INTO {name}_base VALUES (3, 4)")
    fine((yield))
    assert t.rows() == [(1, 2), (3, 4)]
