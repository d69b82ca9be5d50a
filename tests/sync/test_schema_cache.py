"""What each schema_refresh_mode asks of the catalog, by the query log."""

import json
import re
from datetime import UTC, datetime, timedelta

import drift
from drift.config import State
from drift.state.access import open_ledger
from tests.support.story import Table, fine, kinds, story

NEVER = {"schema_refresh_mode": "never"}
# A group that has read a table looks at its entry and its columns once more.
REFRESH, CONFIRMATION = ["tables", "columns", "indexes"], ["tables", "columns"]


def catalog(t):
    """The catalog views asked since the last look, in order."""
    views = [
        found[1]
        for query in t.queries()
        if "1=0" not in query
        for found in re.finditer(r"FROM sys\.(tables(?= AS t)|columns|indexes)\b", query)
    ]
    t.forget_queries()
    return views


@story(database=NEVER, on_schema_drift_action="migrate_target")
def test_never_detects_from_the_batch_and_migrates_without_extracting_again(t):
    t.create("id int PRIMARY KEY, ok bit", "(1, 1), (2, 0)")
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN ok varchar(9)", "INSERT INTO {t} VALUES (3, 'soon')")
    t.forget_queries()
    assert "source=string target=boolean" in (yield).error
    assert catalog(t) == []

    assert fine((yield)).rows_read == 1
    (object_id,) = t.server.rows(t.database, f"SELECT OBJECT_ID('{t.sql_name}')")[0]
    asked = [query for query in t.queries() if "sys.columns" in query]
    assert {f"c.object_id IN ({object_id})" in query for query in asked} == {True}
    assert ["CHANGETABLE" in query for query in t.reads()] == [True]
    assert catalog(t) == [*REFRESH, *CONFIRMATION]
    assert t.rows() == [(1, "1"), (2, "0"), (3, "soon")]


@story(database=NEVER)
def test_a_stale_cache_misses_a_new_column_but_no_rename_or_change_of_type(t):
    t.create(
        "id int PRIMARY KEY, a int, at datetime, price decimal(5,2)", "(1, 1, '2024-01-01', 1)"
    )
    yield
    t.sql("ALTER TABLE {t} ADD n int NOT NULL DEFAULT 7", "UPDATE {t} SET a = 2")
    assert "cached" in fine((yield)).caveats[0]
    assert list(t.types()) == ["id", "a", "at", "price"]

    t.rename("a", "b")
    t.sql("UPDATE {t} SET b = 3")
    fine((yield))
    assert t.rows("b", "n") == [(3, 7)]

    t.sql(
        "ALTER TABLE {t} ALTER COLUMN at varchar(50)",
        "ALTER TABLE {t} ALTER COLUMN price decimal(7,4)",
        "UPDATE {t} SET at = REPLICATE('x', 50), price = 1.2345",
    )
    assert (
        "[at: source=string target=timestamp_ntz (incompatible), "
        "price: source=decimal(7,4) target=decimal(5,2) (incompatible)]"
    ) in (yield).error


@story(database=NEVER)
def test_a_reload_and_a_rebuild_refresh_the_cache(t):
    t.create("id int PRIMARY KEY", "(1)")
    yield
    t.sql("ALTER TABLE {t} ADD n int NOT NULL DEFAULT 7")
    assert t.run(drift.sync, reload=True).columns_added == ["n"]
    t.sql("EXEC sp_rename 'dbo.{name}', 'Old'")
    t.create("id int PRIMARY KEY, n int", "(2, 2)")
    assert kinds(fine((yield))) == [("reloaded", None)]
    assert t.rows() == [(2, 2)]


@story(database={"schema_refresh_mode": "table_changed"})
def test_table_changed_reads_columns_only_after_ddl(t):
    t.create("id int PRIMARY KEY", "(1)")
    yield
    t.forget_queries()
    yield
    assert catalog(t) == ["tables"]
    t.sql("ALTER TABLE {t} ADD n int")
    assert fine((yield)).columns_added == ["n"]
    assert catalog(t) == [*REFRESH, *CONFIRMATION]


@story(database={"schema_refresh_mode": "12H"})
def test_the_catalog_is_read_again_once_the_interval_has_passed(t):
    t.create("id int PRIMARY KEY", "(1)")
    yield
    t.sql("ALTER TABLE {t} ADD n int NOT NULL DEFAULT 7")
    t.forget_queries()
    assert fine((yield)).status == "unchanged"
    assert catalog(t) == []
    with open_ledger(State(path=f"{t.lake.path}/_drift"), writes=True) as ledger:
        listing = json.loads(ledger.document("source_tables", t.database))
        listing["refreshed"] = (datetime.now(UTC) - timedelta(hours=12)).isoformat()
        ledger.save_document("source_tables", t.database, json.dumps(listing))
    fine((yield))
    assert t.rows() == [(1, 7)]


def test_idle_tables_share_their_queries(table):
    first = table("iceberg", "T0")
    tables = [first, *(Table(first.lake, first.database, f"T{n}") for n in range(1, 5))]
    for t in tables:
        t.create("id int PRIMARY KEY")
    drift.sync(first.lake.settings(tables), spark=first.spark).raise_for_failures()

    counts = []
    for some in (tables[:1], tables):
        first.forget_queries()
        run = drift.sync(first.lake.settings(some), spark=first.spark)
        assert {result.status for result in run.tables} == {"unchanged"}
        counts.append(len([q for q in first.queries() if "SELECT" in q and "1=0" not in q]))

    assert counts == [3, 3]
