"""What random histories have found, each as the shortest story that shows it."""

import drift
from tests.support.keeping import forget
from tests.support.story import fine, story


@story()
def test_a_type_that_came_and_went_between_two_runs_is_seen(t):
    t.create("id int PRIMARY KEY, day varchar(40)", "(1, '2024-03-10')")
    yield
    t.sql(
        "ALTER TABLE {t} ALTER COLUMN day datetime2(0)",
        "ALTER TABLE {t} ALTER COLUMN day varchar(40)",
    )
    fine((yield))
    assert t.rows() == [(1, "2024-03-10 00:00:00")]


@story(
    on_schema_drift_action="add_variant_column",
    on_schema_drift_action_handling="do_schema_drift_action",
)
def test_an_adopted_target_keeps_its_variants(t):
    t.create("id int PRIMARY KEY, n int", "(1, 1)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n varchar(11)", "UPDATE {t} SET n = 'x'")
    yield
    forget(t)
    t.sql("UPDATE {t} SET n = 'y'")
    fine(t.run(drift.sync, adopt=True))
    assert t.rows() == [(1, None, "y")]
    yield


@story(
    read="watermark",
    watermark_column="id",
    on_widening="align",
    on_schema_drift_action="migrate_target",
)
def test_drift_that_only_a_proof_finds_fails_once(t):
    t.create("id int PRIMARY KEY, n int", "(1, 1), (2, 2)", tracking=None)
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n bigint", "UPDATE {t} SET n = 5000000000 WHERE id = 1")
    assert (yield).error.startswith("Error proving")
    fine((yield))
    assert t.rows() == [(1, 5_000_000_000), (2, 2)]


@story(
    read="watermark",
    watermark_column="id",
    on_delete="ignore",
    schema_contract={"data_type": "freeze"},
)
def test_a_frozen_type_that_only_a_proof_finds_stops_the_table(t):
    t.create("id int PRIMARY KEY, n int", "(1, 1), (2, 2)", tracking=None)
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n bigint", "UPDATE {t} SET n = 5000000000 WHERE id = 1")
    assert [(yield).error_code, (yield).error_code] == ["contract_frozen"] * 2
    t.sql("UPDATE {t} SET n = 5 WHERE id = 1")
    fine(t.run(drift.sync, reload=True))
    assert t.rows() == [(1, 5), (2, 2)]


@story(on_delete="ignore", where="n < 10")
def test_a_moved_key_does_not_double_a_row_that_left_the_filter_and_comes_back(t):
    t.create("id int CONSTRAINT pk_{name} PRIMARY KEY, n int", "(1, 1), (2, 2)")
    yield
    t.sql(
        "UPDATE {t} SET n = 20 WHERE id = 2",
        "ALTER TABLE {t} DISABLE CHANGE_TRACKING",
        "ALTER TABLE {t} DROP CONSTRAINT pk_{name}",
        "ALTER TABLE {t} ADD code int NOT NULL DEFAULT 0",
        "UPDATE {t} SET code = id + 100",
        "ALTER TABLE {t} ADD PRIMARY KEY (code)",
        "ALTER TABLE {t} ENABLE CHANGE_TRACKING",
    )
    assert "The key (id) is now (code)" in (yield).error
    assert t.rows() == [(1, 1), (2, 2)]
    drift.approve(t.all_settings(), t.full_name)
    yield
    t.sql("UPDATE {t} SET n = 3 WHERE id = 2")
    fine((yield))
    assert t.rows() == [(1, 1, 101), (2, 3, 102)]


@story()
def test_verify_is_not_ok_while_an_equal_target_waits_to_be_adopted(t):
    t.create("id int PRIMARY KEY", "(1)")
    yield
    forget(t)
    assert (yield).status == "held"
    assert t.run(drift.verify).status == "held"


@story()
def test_status_is_ok_again_once_a_sync_has_mended_what_verify_found(t):
    def status():
        return drift.status(t.all_settings()).tables[0].status

    t.create("id int PRIMARY KEY, n int", "(1, 1)")
    yield
    t.by_hand("UPDATE {t} SET n = 0")
    assert (t.run(drift.verify).status, status()) == ("differs", "differs")
    fine((yield))
    assert (t.rows(), status()) == ([(1, 1)], "ok")

    t.sql("INSERT {t} VALUES (2, 2)")
    t.settings["expectations"] = [
        {"type": "expect_column_values_to_be_in_set", "kwargs": {"column": "n", "value_set": [1]}}
    ]
    assert (yield).status == "failed"
    assert (t.run(drift.verify).status, t.run(drift.verify).rows_pending) == ("differs", 1)
    del t.settings["expectations"]
    fine((yield))
    assert (t.rows(), status()) == ([(1, 1), (2, 2)], "ok")


@story(read="cdc", write="append", where="n > 0")
def test_a_log_gets_past_a_capture_instance_that_lacks_the_column_of_its_filter(t):
    t.create("id int PRIMARY KEY, n int", "(1, 1)", tracking="cdc")
    yield
    t.sql("ALTER TABLE {t} DROP COLUMN n", "ALTER TABLE {t} ADD n int", "INSERT {t} VALUES (2, 2)")
    t.capture(f"{t.name}_v2")
    result = yield
    assert result.status == "held" and "not capture a column that where needs" in result.error
    drift.approve(t.all_settings(), t.full_name)
    fine((yield))
    assert t.rows("id", "_drift_op") == [(1, "delete"), (1, "insert"), (2, "insert")]


@story(write="append", database={"combine_as": "shops"}, slow_on=("delta", "postgres"))
def test_a_write_that_databases_share_does_not_hide_a_gap(t):
    t.create("id int PRIMARY KEY, n int", "(1, 0), (2, 0)", tracking="cdc")
    yield
    t.sql("UPDATE {t} SET n = 1 WHERE id = 1", "UPDATE {t} SET n = 2 WHERE id = 2")
    t.box.cleanup_cdc(t.database)
    result = yield
    assert (result.status, result.error_code, result.rows_written) == ("failed", "history_gap", 2)
