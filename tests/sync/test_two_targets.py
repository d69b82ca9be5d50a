"""A table that is listed twice, as its entries come and go."""

import pytest

import drift
from drift.api.context import open_run
from drift.run.jobs import discover
from tests.support import lake
from tests.support.story import fine, sorted_rows

pytestmark = pytest.mark.ci
MIRROR = {"name": "T", "exclude_columns": "ssn"}
PAST = MIRROR | {"destination": "past", "write": "history"}


class Listed:
    def __init__(self, t):
        self.t = t

    def settings(self, *entries):
        settings = self.t.all_settings()
        settings["data_retrieval"]["databases"][0]["tables"] = list(entries)
        return settings

    def sync(self, *entries):
        """For each target its status, and how many rows were read."""
        run = drift.sync(self.settings(*entries), spark=self.t.spark)
        self.warnings = " ".join(run.warnings)
        return {r.table.partition(".dbo.")[2]: (fine(r).status, r.rows_read) for r in run.tables}

    def past(self, *columns):
        return sorted_rows(lake.read_rows("iceberg", f"{self.t.lake.path}/past"), columns)


def test_each_target_keeps_its_position_as_the_entries_change(table):
    t = table("iceberg")
    listed = Listed(t)
    t.create("id int PRIMARY KEY, n int", "(1, 1), (2, 2)")
    t.sql("ALTER TABLE {t} ADD ssn int")
    listed.sync(PAST)
    t.rename("ssn", "tax")
    t.sql("UPDATE {t} SET n = 10 WHERE id = 1")
    assert listed.sync(PAST, MIRROR) == {"T": ("ok", 2), "T as past": ("ok", 1)}
    assert "past is now on record under" in listed.warnings and "Drop" not in listed.warnings
    assert t.rows() == [(1, 10), (2, 2)]

    t.sql("UPDATE {t} SET n = 11 WHERE id = 1")
    assert listed.sync(PAST) == {"T": ("ok", 1)}
    assert [each.table for each in drift.status(listed.settings(PAST)).tables] == [t.full_name]
    third = MIRROR | {"destination": "third"}
    assert listed.sync(MIRROR, PAST, third) == {
        "T": ("ok", 1),
        "T as past": ("unchanged", 0),
        "T as third": ("ok", 2),
    }
    assert list(lake.read_types("iceberg", f"{t.lake.path}/third")) == ["id", "n"]
    assert t.rows() == [(1, 11), (2, 2)]
    assert listed.past("id", "n") == [(1, 1), (1, 10), (1, 11), (2, 2)]

    settings = listed.settings(MIRROR, PAST, third)

    def statuses(tables):
        found = drift.status(settings, tables=tables).tables
        return {each.table.partition(".dbo.")[2]: each.status for each in found}

    drift.pause(settings, "dbo.T")
    assert statuses("T") == {"T": "paused", "T as past": "paused", "T as third": "paused"}
    drift.resume(settings, "dbo.T as past")
    assert statuses("T as past") == {"T as past": "ok"}
    drift.resume(settings, t.full_name)
    assert set(statuses("T").values()) == {"ok"}


def test_a_new_destination_keeps_the_guard_that_only_its_entry_has(table):
    t, plain = table("iceberg"), {"name": "T"}
    listed = Listed(t)
    t.create("id int PRIMARY KEY, ssn int", "(1, 1)")
    listed.sync(plain, MIRROR | {"destination": "first"})
    t.rename("ssn", "tax")
    listed.sync(plain, MIRROR | {"destination": "second"})
    assert list(lake.read_types("iceberg", f"{t.lake.path}/second")) == ["id"]
    listed.sync(MIRROR | {"destination": "third"})
    assert list(lake.read_types("iceberg", f"{t.lake.path}/third")) == ["id"]


def test_a_query_keeps_its_position_when_it_gets_a_second_target(table):
    t = table("iceberg", "Q")
    t.sql("CREATE TABLE Base (id int PRIMARY KEY)", "INSERT Base VALUES (1)")
    query = {"query": "SELECT id FROM Base", "primary_key": "id", "on_changes_lost": "fail"}
    query |= {"read": "watermark", "watermark_column": "id"}
    listed = Listed(t)
    mirror = query | {"name": "Q"}
    past = mirror | {"destination": "past", "write": "history"}
    listed.sync(past)
    t.sql("INSERT Base VALUES (2)")
    assert listed.sync(past, mirror).keys() == {"Q", "Q as past"}
    assert listed.past("id") == [(1,), (2,)]


def test_a_target_that_stops_as_it_gets_its_new_name_is_shown_to_keep_its_changes(table):
    t, frozen = table("iceberg"), PAST | {"schema_contract": "freeze"}
    listed = Listed(t)
    t.create("id int PRIMARY KEY, ssn int", "(1, 1)")
    listed.sync(frozen)
    t.sql("ALTER TABLE {t} ADD n int", "UPDATE {t} SET n = 1")
    settings = listed.settings(frozen, MIRROR)
    drift.sync(settings, spark=t.spark)

    (stopped,) = drift.status(settings, tables="T as past").tables
    assert (stopped.ok, stopped.is_keeping) == (False, True)


def test_one_target_has_a_definition_while_the_other_reads_it_again(table):
    t = table("iceberg")
    t.create("id int PRIMARY KEY, ssn int", "(1, 1)")
    settings, seen = drift.load_settings(Listed(t).settings(MIRROR, PAST)), []
    with open_run(settings.output, settings.state, spark=t.spark) as run:
        one, other = (job.source for job in discover(run, settings, None, refresh=False).jobs)
        t.box.before_query("sys.columns", lambda: seen.append(other.cache.definition(other.name)))
        one.afresh(definition=True)
    assert [[column.name for column in each.columns] for each in seen] == [["id", "ssn"]]
