"""Only a sync records a hold, so `verify` must not send anyone to `drift approve`."""

import drift
from drift.planning import holds
from tests.support.story import fine


def test_a_repair_that_would_remove_most_rows_names_the_reload(table, monkeypatch):
    monkeypatch.setattr(holds, "SMALL_TABLE", 2)
    t = table("iceberg")
    t.create("id int PRIMARY KEY", "(1)")
    fine(t.run(drift.sync))
    t.by_hand("INSERT INTO {t} VALUES (2), (3), (4)")

    result = t.run(drift.verify, repair=True)

    assert (result.status, result.error_code) == ("held", "request_refused")
    assert "sync --reload" in result.error and "approve" not in f"{result.error} {result.advice}"
    assert t.rows() == [(1,), (2,), (3,), (4,)]
    fine(t.run(drift.sync, reload=True))
    assert t.rows() == [(1,)]


def test_a_change_of_mode_that_needs_approval_names_the_sync(table):
    t = table("iceberg", write="history")
    t.create("id int PRIMARY KEY", "(1)")
    fine(t.run(drift.sync))
    t.settings["write"] = "merge"

    result = t.run(drift.verify)

    assert (result.status, result.error_code) == ("held", "sync_first")
    assert "approve" not in f"{result.error} {result.advice}"
