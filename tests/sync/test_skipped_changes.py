"""What an approval to skip a log's changes covers."""

from types import SimpleNamespace

import pytest

import drift
from drift.codes import Code
from drift.errors import TableError
from drift.planning.holds import ReloadHeld
from drift.replication.missed_changes import _skip
from drift.source.sqlserver.source import SqlServerSource
from drift.state.model import Permit, TableState
from tests.support.keeping import log
from tests.support.story import fine


def with_a_misfit(table):
    t = table("iceberg", write="append", type_overrides={"n": "int"})
    t.create("id int PRIMARY KEY, n varchar(9)", "(1, '0')", tracking="cdc")
    fine(t.run(drift.sync))
    t.sql("UPDATE {t} SET n = 'x'", "UPDATE {t} SET n = '1'")
    return t


def failing_with(monkeypatch, code):
    def read_missed(self, label):
        raise TableError("It failed.", code)

    monkeypatch.setattr(SqlServerSource, "read_missed", read_missed)


def test_an_approval_holds_when_the_error_has_other_words(table):
    t = with_a_misfit(table)
    held = t.run(drift.sync, reload=True)
    assert held.error_code == "skip_waits" and "1 value of n" in held.error
    drift.approve(t.all_settings(), t.full_name)
    t.sql("UPDATE {t} SET n = 'y'", "UPDATE {t} SET n = '2'")  # The error now counts 2 values.

    result = fine(t.run(drift.sync))

    assert "skip" in [event.action for event in result.schema_update]
    assert log(t, "n") == [("insert", 0), ("update", 2)]


def test_an_approval_covers_no_other_error_and_never_a_passing_one(table, monkeypatch):
    t = with_a_misfit(table)
    t.run(drift.sync, reload=True)
    drift.approve(t.all_settings(), t.full_name)

    failing_with(monkeypatch, Code.GRANT_MISSING)
    assert t.run(drift.sync).error_code == "skip_waits"

    drift.approve(t.all_settings(), t.full_name)
    failing_with(monkeypatch, Code.PASSING_FAILURE)
    result = t.run(drift.sync)
    assert (result.status, result.error_code) == ("failed", "passing_failure")
    assert log(t, "n") == [("insert", 0)]

    failing_with(monkeypatch, Code.GRANT_MISSING)
    fine(t.run(drift.sync))
    assert log(t, "n") == [("insert", 0), ("update", 1)]


def test_an_approval_of_an_error_with_no_code_of_its_own_covers_none_that_has_one():
    table = SimpleNamespace(state=TableState("t", permit=Permit(skip="other")))

    assert _skip(table, TableError("It failed.")).action == "skip"
    with pytest.raises(ReloadHeld) as held:
        _skip(table, TableError("It failed.", Code.GRANT_MISSING))
    assert held.value.permit.skip == "grant_missing"
