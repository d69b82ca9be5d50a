"""A new key, where it meets a log, a filter, a second capture instance or a killed run."""

from unittest.mock import patch

import pytest

import drift
from drift.replication.executor import Executor
from tests.support.keeping import DROP_KEY, KEYED, forget, key, ledger_of, log
from tests.support.kills import Killed
from tests.support.story import fine, story
from tests.sync.test_exclusions import approve
from tests.sync.test_history import NOW, PAST, versions

pytestmark = pytest.mark.ci
CODED = "id int PRIMARY KEY, code char(1), n int", "(1, 'X', 20), (2, 'Y', 20)"


@story(write="append", iceberg_only=True, cases={"first": [1, 2], "second": [2, 1]})
def test_entries_that_tie_under_a_new_key_are_followed_by_the_true_one(t, gone, left):
    t.create(KEYED, "(1, 'X'), (2, 'X')")
    yield
    t.sql(f"DELETE FROM {{t}} WHERE id = {gone}")
    yield
    t.sql(*DROP_KEY, *key("code"))
    assert (yield).status == "held"
    approve(t)
    yield
    entries = [each for each in log(t, "id", "code") if each[2] == "X"]
    assert entries == [("insert", 1, "X"), ("insert", 2, "X"), ("insert", left, "X")]


@story(write="history", where="n >= 10", iceberg_only=True)
def test_a_row_that_leaves_the_filter_does_not_pass_for_one_that_shares_the_new_key(t):
    t.create(*CODED, tracking="cdc")
    yield
    t.sql("UPDATE {t} SET n = 5 WHERE id = 1")
    t.settings["primary_key"] = "code"
    assert (yield).status == "held"
    approve(t)
    fine((yield))
    assert versions(t, "n") == [(1, 20, PAST), (2, 20, NOW)]


@pytest.mark.slow
def test_a_delete_that_was_kept_under_another_key_is_not_lost(table):
    t = table("iceberg", where="n >= 10", on_delete="mark")
    t.create(*CODED, tracking="cdc")
    fine(t.run(drift.sync))
    t.sql("UPDATE {t} SET n = 5 WHERE id = 1")
    t.settings["primary_key"] = "code"
    assert t.run(drift.sync).status == "held"
    t.sql("UPDATE {t} SET n = 30 WHERE id = 2")
    t.box.cleanup_cdc(t.database)
    del t.settings["primary_key"]
    fine(t.run(drift.sync))
    rows = t.rows("id", "n", "_drift_deleted_at")
    assert [(id_, n, bool(mark)) for id_, n, mark in rows] == [(1, 20, True), (2, 30, False)]


@pytest.mark.slow
def test_an_adoption_reads_on_from_the_capture_instance_that_has_the_key(table):
    t = table("iceberg", write="append")
    t.create("id int PRIMARY KEY, n int", "(1, 1)", tracking="cdc")
    t.sql("ALTER TABLE {t} ADD code int", "UPDATE {t} SET code = 101")
    t.capture("second")
    t.settings["primary_key"] = "code"
    fine(t.run(drift.sync))
    t.sql("UPDATE {t} SET n = 2")
    fine(t.run(drift.sync))
    t.sql("UPDATE {t} SET n = 3", "UPDATE {t} SET n = 4")
    forget(t)
    fine(t.run(drift.sync, adopt=True))
    assert log(t, "n") == [("insert", 1), ("update", 2), ("update", 3), ("update", 4)]


@pytest.mark.parametrize("fmt", ["iceberg", "postgres"])
@pytest.mark.slow
def test_a_target_names_its_new_key_only_once_its_rows_have_it(table, fmt):
    t = table(fmt, on_delete="ignore")
    t.create("id int CONSTRAINT {name}_pk PRIMARY KEY", "(1), (2)")
    fine(t.run(drift.sync))
    t.sql(*DROP_KEY, "ALTER TABLE {t} ADD code int NOT NULL DEFAULT 0")
    t.sql("UPDATE {t} SET code = id + 100", *key("code"))
    with patch.object(Executor, "_apply", side_effect=Killed), pytest.raises(Killed):
        t.run(drift.sync)
    forget(t)
    fine(t.run(drift.sync, adopt=True))
    assert t.rows() == [(1, 101), (2, 102)]
    found = t._target().describe()
    assert found.properties["drift.primary_key"] == '["code"]'
    with ledger_of(t) as ledger:
        assert ledger.state(t.full_name).revision == found.revision
