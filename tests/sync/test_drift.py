"""Every verdict, and every action under every handling."""

import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import drift
from tests.support import lake
from tests.support.story import fine, kinds, story, wait_end

MIGRATE = {
    "on_schema_drift_action": "migrate_target",
    "on_schema_drift_action_handling": "do_schema_drift_action",
}
KEPT, COERCED, MIGRATED = [(1, 5)], [(1, 5), (2, 7)], [(1, "5"), (2, "007")]
# The target after the run that sees the drift and after the next, and whether drift is recorded.
MATRIX = {
    ("fail", "fail_once"): (KEPT, KEPT, True),
    ("fail", "do_schema_drift_action"): (KEPT, KEPT, True),
    ("fail", "do_nothing"): (KEPT, KEPT, False),
    ("coerce_to_target", "fail_once"): (KEPT, COERCED, True),
    ("coerce_to_target", "do_schema_drift_action"): (COERCED, COERCED, True),
    ("coerce_to_target", "do_nothing"): (KEPT, KEPT, False),
    ("migrate_target", "fail_once"): (KEPT, MIGRATED, True),
    ("migrate_target", "do_schema_drift_action"): (MIGRATED, MIGRATED, True),
    ("migrate_target", "do_nothing"): (KEPT, KEPT, False),
}


@story(cases={"-".join(cell): cell for cell in MATRIX})
def test_action_and_handling_decide_whether_and_when_drift_is_let_through(t, action, handling):
    t.settings.update(on_schema_drift_action=action, on_schema_drift_action_handling=handling)
    first, second, is_recorded = MATRIX[action, handling]
    t.create("id int PRIMARY KEY, code int", "(1, 5)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN code varchar(10)", "INSERT INTO {t} VALUES (2, '007')")
    result = yield
    assert (t.rows(), result.ok) == (first, first != KEPT), result.error
    assert kinds(result) == [("incompatible", "code")] * is_recorded
    if not result.ok:
        assert result.error.startswith(
            f"Error extracting {t.full_name}: Schema drift detected for {t.path}: "
            "[code: source=string target=int (incompatible)]\n- on_schema_drift_action"
        )
        assert "007" not in result.error
        result = yield
        assert (t.rows(), result.ok) == (second, second != KEPT), result.error


@story(on_schema_drift_action="coerce_to_target")
def test_an_accepted_pair_fails_no_further_run_but_its_values_are_checked(t):
    t.create("id int PRIMARY KEY, n int, m int", "(1, 5, 5)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n varchar(10)", "INSERT INTO {t} VALUES (2, '', 1)")
    assert "the next run applies on_schema_drift_action=coerce_to_target" in (yield).error
    assert fine((yield)).caveats == ["n: coerced to the target's type"]
    t.sql("INSERT INTO {t} VALUES (3, ' 8', 1), (4, '12.50', 1)")
    assert "1 value of n would change as int" in (yield).error
    t.sql("DELETE FROM {t} WHERE id = 4", "ALTER TABLE {t} ALTER COLUMN m varchar(10)")
    assert "this run fails and the drift is recorded" in (yield).error
    fine((yield))
    assert t.rows() == [(1, 5, 5), (2, None, 1), (3, 8, 1)]


@story(on_schema_drift_action="migrate_target")
def test_drift_that_went_away_clears_itself(t):
    t.create("id int PRIMARY KEY, n int", "(1, 5)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n varchar(11)")
    assert not (yield).ok
    t.sql("ALTER TABLE {t} ALTER COLUMN n int")
    assert kinds(fine((yield))) == [("cleared", "n")]
    assert t.types()["n"] == "int"


@story(on_schema_drift_action="migrate_target", fail_once_wait="1d")
def test_no_run_applies_the_action_until_the_wait_is_over(t):
    t.create("id int PRIMARY KEY, n int", "(1, 5)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n varchar(11)")
    started, first = datetime.now(UTC), (yield)
    end = wait_end(first.error)
    assert started <= end - timedelta(days=1) <= datetime.now(UTC) + timedelta(seconds=1)
    assert first.error.splitlines()[1:3] == [
        "- on_schema_drift_action_handling=fail_once: this run fails and the drift is recorded; "
        "the first run after the wait applies on_schema_drift_action=migrate_target to this table "
        "only",
        f"- fail_once_wait ends at {end:%Y-%m-%d %H:%M:%S} UTC, and runs before then fail too. "
        "To end it now, run drift approve for this table",
    ]
    second = yield
    assert (first.steps, second.steps) == (["start fail_once_wait"], [])
    assert (wait_end(second.error), t.rows()) == (end, [(1, 5)])
    assert wait_end(drift.status(t.all_settings()).tables[0].error) == end

    t.settings["fail_once_wait"] = "1s"
    time.sleep(max(0, (end - timedelta(days=1, seconds=-1)).timestamp() - time.time()))
    assert kinds(fine((yield))) == [("incompatible", "n")]
    assert t.rows() == [(1, "5")]


@story(on_schema_drift_action="migrate_target", fail_once_wait="1d")
def test_an_approval_ends_the_wait_of_the_drift_that_it_showed(t):
    t.create("id int PRIMARY KEY, n int, m int", "(1, 5, 6)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n varchar(11)")
    assert not (yield).ok
    drift.approve(t.all_settings(), t.full_name)
    t.sql("ALTER TABLE {t} ALTER COLUMN m varchar(11)")
    assert (yield).steps == ["start fail_once_wait"]
    assert t.rows() == [(1, 5, 6)]
    drift.approve(t.all_settings(), t.full_name)
    fine((yield))
    assert t.rows() == [(1, "5", "6")]


@story(on_schema_drift_action_handling="do_nothing")
def test_do_nothing_writes_what_fits_strictly(t):
    t.create("id int PRIMARY KEY, n int", "(1, 5)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n varchar(11)", "INSERT INTO {t} VALUES (2, '7')")
    assert kinds(fine((yield))) == []
    assert t.rows() == [(1, 5), (2, 7)]


@story(
    on_schema_drift_action="coerce_to_target",
    on_schema_drift_action_handling="do_schema_drift_action",
)
def test_coerced_keys_may_not_collide(t):
    t.create("id int PRIMARY KEY, n int", "(7, 1)", tracking=None)
    yield
    t.sql("DROP TABLE {t}")
    t.create("id varchar(5) PRIMARY KEY, n int", "('7', 1), ('007', 2)", tracking=None)
    assert "Keys collide: 1 row" in (yield).error
    assert t.rows() == [(7, 1)]


@story()
def test_harmless_changes_pass_until_a_value_outgrows_the_target(t):
    t.create(
        "id int PRIMARY KEY, fax varchar(9), big bigint, n int, d date, s varchar(9)",
        "(1, 'f1', 1, 1, '2024-01-01', '1'), (2, 'f2', 2, 2, NULL, NULL)",
    )
    yield
    t.sql(
        "ALTER TABLE {t} DROP COLUMN fax",
        "ALTER TABLE {t} ALTER COLUMN big int",
        "ALTER TABLE {t} ALTER COLUMN n bigint",
        "ALTER TABLE {t} ALTER COLUMN d datetime2",
        "ALTER TABLE {t} ALTER COLUMN s int",
        "ALTER TABLE {t} ADD note nvarchar(9)",
        "UPDATE {t} SET n = 2147483647 WHERE id = 2",
        "INSERT INTO {t} VALUES (3, 3, 3, '2024-03-03', 3, N'é')",
    )
    result = fine((yield))
    assert kinds(result) == [
        *(("retired", "fax"), ("safe", "big"), ("narrower", "n"), ("narrower", "d")),
        *(("safe", "s"), ("added", "note")),
    ]
    assert "on_widening" in result.schema_update[2].note
    assert (result.columns_added, result.rows_read, result.rows_written) == (["note"], 2, 2)
    assert t.rows() == [
        (1, "f1", 1, 1, date(2024, 1, 1), "1", None),
        (2, "f2", 2, 2147483647, None, None, None),
        (3, None, 3, 3, date(2024, 3, 3), "3", "é"),
    ]
    t.sql("UPDATE {t} SET n = 2147483648, d = '2024-03-03 00:00:01' WHERE id = 3")
    assert (
        "[n: source=bigint target=int (incompatible), "
        "d: source=timestamp_ntz target=date (incompatible)]"
    ) in (yield).error


@story(**MIGRATE)
def test_two_migrations_are_one_rewrite_that_keeps_hand_added_columns(t):
    t.create(
        "id int PRIMARY KEY, price decimal(17,0), flag bit", "(1, 999999999999999, 1), (2, 2, 0)"
    )
    yield
    t.by_hand("ALTER TABLE {t} ADD COLUMNS (mine string)")
    t.by_hand("UPDATE {t} SET mine = 'kept'")
    fine((yield))
    t.sql(
        "ALTER TABLE {t} ALTER COLUMN price decimal(17,2)",
        "ALTER TABLE {t} ALTER COLUMN flag varchar(5)",
        "UPDATE {t} SET price = 1.25 WHERE id = 2",
    )
    result = fine((yield))
    assert result.steps == [
        "rewrite: migrate price from decimal(17,0) to decimal(17,2), "
        "migrate flag from boolean to string"
    ]
    advice = {"delta": "streaming", "iceberg": "alter iceberg table", "postgres": "prepared"}
    assert advice[t.format] in result.schema_update[0].note.lower()
    assert t.types()["price"] == "decimal(17,2)"
    assert t.rows() == [(1, 999999999999999, "1", "kept"), (2, Decimal("1.25"), "0", "kept")]


@story(**MIGRATE)
def test_what_sql_server_spells_its_own_way_is_backfilled(t):
    t.create("id int PRIMARY KEY, m money, at datetime", "(1, 1.2350, '2024-01-02 03:04')")
    yield
    t.sql(
        "ALTER TABLE {t} ALTER COLUMN m varchar(20)", "ALTER TABLE {t} ALTER COLUMN at varchar(30)"
    )
    fine((yield))
    assert t.rows() == [(1, "1.24", "Jan  2 2024  3:04AM")]


@story(on_delete="mark", **MIGRATE)
def test_a_migration_that_would_lose_a_stored_value_commits_nothing(t):
    t.create("id int PRIMARY KEY, n bigint", "(1, 1), (2, 12345678901)")
    yield
    t.sql("DELETE FROM {t} WHERE id = 2")
    fine((yield))
    version = t.version()
    t.sql("ALTER TABLE {t} ALTER COLUMN n decimal(5,2)", "UPDATE {t} SET n = 1.5")
    assert "1 value of n in it would not convert exactly to decimal(5,2)" in (yield).error
    assert t.version() == version


@story(on_widening="migrate")
def test_widening_needs_no_action_and_iceberg_rewrites_no_file(t):
    t.create("id int PRIMARY KEY, n int, tiny tinyint", "(1, 1, 255)")
    yield
    files = t.files()
    t.sql("ALTER TABLE {t} ALTER COLUMN n bigint")
    assert kinds(fine((yield))) == [("widened", "n")]
    assert (t.types()["n"], t.rows()) == ("bigint", [(1, 1, 255)])
    assert (t.files() == files) == (t.format == "iceberg")


@story(delta_only=True)
def test_the_protocol_upgrade_is_in_the_plan(t):
    t.create("id int PRIMARY KEY", "(1)")
    yield
    t.sql("ALTER TABLE {t} ADD at datetime2", "INSERT INTO {t} VALUES (2, '2024-01-01 10:00')")
    version = t.version()
    planned = t.run(drift.plan)
    assert kinds(planned) == [("protocol", None), ("added", "at")]
    assert "timestampNtz" in planned.steps[0]
    assert t.version() == version
    assert kinds(fine((yield))) == kinds(planned)
    assert t.rows() == [(1, None), (2, datetime(2024, 1, 1, 10))]


@story(on_schema_drift_action_handling="require_approval")
def test_an_approval_covers_exactly_what_was_shown(t):
    t.create("id int PRIMARY KEY, a int, b int", "(1, 1, 1)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN a varchar(11)")
    assert (yield).status == "held"
    assert t.run(drift.sync, reload=True).status == "held"
    shown = drift.approve(t.all_settings(), t.full_name, reason="ticket 7").message
    assert "a: source=string target=int" in shown
    t.sql("ALTER TABLE {t} ALTER COLUMN b varchar(11)")
    assert (yield).status == "held"
    drift.approve(t.all_settings(), t.full_name)
    fine((yield))
    assert t.rows() == [(1, "1", "1")]


@story(on_schema_drift_action="add_variant_column")
def test_a_misfit_goes_to_a_variant_that_verifies_and_folds_back(t):
    t.create("id int PRIMARY KEY, amount int", "(1, 10)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN amount varchar(11)", "INSERT INTO {t} VALUES (2, '12.50')")
    assert not (yield).ok
    fine((yield))
    assert t.rows() == [(1, 10, None), (2, None, "12.50")]
    fine(t.run(drift.verify))
    t.settings["on_schema_drift_action"] = "migrate_target"
    assert kinds(fine((yield))) == [("folded", "amount")]
    assert t.rows() == [(1, "10"), (2, "12.50")]


@story(on_schema_drift_action="migrate_target")
def test_a_plan_foresees_the_migration_and_uses_up_nothing(t):
    t.create("id int PRIMARY KEY, n int", "(1, 1)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n varchar(11)", "INSERT INTO {t} VALUES (2, 'x'), (3, '3')")
    control = f"{t.lake.path}/_drift"
    versions = t.version(), lake.version("delta", control)
    planned = t.run(drift.plan)
    assert "1 value(s) would change as int" in planned.schema_update[0].note
    how = "metadata" if t.format == "postgres" else "rewrite"
    assert planned.steps == [f"once the drift is let through, {how}: migrate n from int to string"]
    assert (t.version(), lake.version("delta", control)) == versions
    assert "this run fails" in (yield).error


@story(read="full", on_widening="migrate")
def test_a_value_that_changes_along_with_a_widening_in_place_is_written(t):
    t.create("id int PRIMARY KEY, n int", "(1, 1)", tracking=None)
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n bigint", "ALTER TABLE {t} ADD more int")
    t.sql("UPDATE {t} SET n = 2")
    fine((yield))
    assert t.rows() == [(1, 2, None)]
