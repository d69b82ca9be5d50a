"""One tenant of a combined target gets a release, and the others do not."""

from unittest.mock import patch

import pytest

import drift
from drift.replication.executor import Executor
from drift.replication.tenants.tenant import Tenant
from tests.support import lake
from tests.support.kills import Killed
from tests.sync.test_many_databases import ALL, estate, tracked  # noqa: F401

pytestmark = pytest.mark.ci
MIGRATE = {
    "on_schema_drift_action": "migrate_target",
    "on_schema_drift_action_handling": "do_schema_drift_action",
}


def keyless(name, columns, values):
    return tracked(name, columns, values)[:2]


def rekey(name, type_):
    return (
        f"ALTER TABLE {name} DISABLE CHANGE_TRACKING",
        f"ALTER TABLE {name} DROP CONSTRAINT pk_{name}",
        f"ALTER TABLE {name} ALTER COLUMN id {type_} NOT NULL",
        f"ALTER TABLE {name} ADD CONSTRAINT pk_{name} PRIMARY KEY (id)",
        f"ALTER TABLE {name} ENABLE CHANGE_TRACKING",
    )


@pytest.mark.parametrize("fmt", ["iceberg", *ALL[1:]])
def test_each_tenant_keeps_the_spelling_of_its_own_type(estate, fmt):  # noqa: F811
    coerces = MIGRATE | {"on_schema_drift_action": "coerce_to_target"}
    tables = [{"name": "K", "on_delete": "mark"}, {"name": "C", **coerces}, {"name": "V"}]
    e = estate(fmt, tables, **MIGRATE)
    keyed = tracked("K", "id int CONSTRAINT pk_K PRIMARY KEY, n int")
    for tenant in "ab":
        e.add(tenant, *keyed, *tracked("C", values="(1, 7)"), *tracked("V", values="(1, 1)"))
    e.ok()
    e.sql("a", *rekey("K", "decimal(12,2)"))
    e.sql("b", "ALTER TABLE V ALTER COLUMN n decimal(12,2)")
    e.sql("b", "ALTER TABLE C ALTER COLUMN n varchar(9)", "UPDATE C SET n = '007'")
    e.ok()
    tables[1] = {"name": "C"}
    e.sql("a", *rekey("K", "varchar(20)"))
    e.sql("a", *(f"ALTER TABLE {name} ALTER COLUMN n varchar(9)" for name in "CV"))
    e.sql("b", "UPDATE K SET n = 10 WHERE id = 1", "DELETE FROM K WHERE id = 2")
    e.ok()
    assert [(*row, bool(mark)) for *row, mark in e.rows("K", "id", "n", "_drift_deleted_at")] == [
        *(("a", "1.00", 1, False), ("a", "2.00", 2, False)),
        *(("b", "1", 10, False), ("b", "2", 2, True)),
    ]
    assert e.rows("V", "n") == [("a", "1"), ("b", "1.00")]
    assert e.rows("C", "n") == [("a", "7"), ("b", "007")]


def test_a_swap_of_names_moves_the_nulls_of_appended_rows_too(estate):  # noqa: F811
    e = estate("iceberg", write="append", read="full")
    for tenant in "ab":
        e.add(tenant, "CREATE TABLE T (x int, y int)", "INSERT INTO T VALUES (1, NULL), (2, 3)")
    e.ok()
    swap = (("x", "z"), ("y", "x"), ("z", "y"))
    e.sql("a", *(f"EXEC sp_rename 'dbo.T.{old}', '{new}', 'COLUMN'" for old, new in swap))
    e.ok()
    assert e.rows("T", "x", "y") == [("a", None, 1), ("a", 3, 2), ("b", 1, None), ("b", 2, 3)]


def test_a_later_tenant_keeps_its_rows_when_it_gains_a_column_that_is_there(estate):  # noqa: F811
    modes = {"I": {"on_delete": "ignore"}, "M": {"on_delete": "mark"}}
    e = estate("iceberg", [{"name": name, **each} for name, each in modes.items()])
    for tenant in "ab":
        e.add(tenant, *(sql for name in modes for sql in keyless(name, "n int", "(1), (2)")))
    e.ok()
    e.sql("ab", *(f"ALTER TABLE {name} ADD c int NOT NULL DEFAULT 7" for name in modes))
    e.ok()
    expected = [("a", 1, 7), ("a", 2, 7), ("b", 1, 7), ("b", 2, 7)]
    assert e.rows("I", "n", "c") == e.rows("M", "n", "c") == expected


def test_a_new_column_under_an_old_name_appends_no_row_again_unasked(estate):  # noqa: F811
    e = estate("iceberg", write="append", read="full")
    e.add("a", *keyless("T", "x int, c int", "(1, 5)"))
    e.ok()
    e.sql("a", "ALTER TABLE T DROP COLUMN c", "ALTER TABLE T ADD c int")
    assert "may have taken the names c, so 1 row would be appended" in e.run()["a.T"].error
    assert e.rows("T", "x", "c") == [("a", 1, 5)]


def test_another_tenants_change_does_not_pass_for_a_rewrite_that_failed(estate):  # noqa: F811
    e = estate("iceberg", write="append", read="full")
    for tenant in "ab":
        e.add(tenant, *keyless("T", "n int", "(1)"))
    e.ok()
    e.sql("ab", "ALTER TABLE T ADD c int NOT NULL DEFAULT 7")
    with patch.object(Tenant, "rewrite", side_effect=OSError("lost")):
        assert not e.run(tables=f"{e.prefix}a.dbo.T")["a.T"].ok
    e.ok(tables=f"{e.prefix}b.dbo.T")
    e.ok()
    assert e.rows("T", "n", "c") == [("a", 1, 7), ("b", 1, 7)]


CHAIN = [f"EXEC sp_rename 'dbo.T.{old}', '{new}', 'COLUMN'" for old, new in ("yz", "xy")]


def test_a_tenants_renames_move_values_once_though_the_run_is_killed(estate):  # noqa: F811
    e = estate("iceberg", write="append", read="full")
    for tenant in "ab":
        e.add(tenant, *keyless("T", "x int, y int", "(1, 2)"))
    e.ok()
    e.sql("a", *CHAIN)
    with patch.object(Executor, "finish", side_effect=Killed), pytest.raises(Killed):
        e.run(tables=f"{e.prefix}a.dbo.T")
    e.ok()
    assert e.rows("T", "y", "z") == [("a", 1, 2), ("b", 2, None)]


def test_a_tenants_renames_double_no_row_of_a_table_with_no_key(estate):  # noqa: F811
    e = estate("iceberg", on_delete="ignore")
    e.add("a", *keyless("T", "x int, y int", "(1, 2), (3, 4), (5, 6)"))
    e.ok()
    e.sql("a", "DELETE T WHERE x <> 3", *CHAIN)
    e.ok()
    assert e.rows("T", "x", "y", "z") == [("a", 1, 2, None), ("a", 3, 3, 4), ("a", 5, 6, None)]


def test_no_column_is_dropped_that_a_tenant_of_the_same_run_brings(estate):  # noqa: F811
    """The smaller table is read first."""
    e = estate("iceberg", drop_extra_columns=True, read="full")
    columns = "id int PRIMARY KEY, old int"
    e.add("b", *tracked("T", columns, "(1, 1), (2, 2)"))
    e.ok()
    e.add("a", *tracked("T", columns, "(1, 5)"))
    e.sql("b", "ALTER TABLE T DROP COLUMN old")
    e.ok()
    assert e.rows("T", "id", "old") == [("a", 1, 5), ("b", 1, 1), ("b", 2, 2)]


def test_a_column_of_a_combined_log_can_be_excluded(estate):  # noqa: F811
    e = estate("iceberg", write="append")
    for tenant in "ab":
        e.add(tenant, *tracked("T", values="(1, 1)"))
    e.ok()
    e.entry["exclude_columns"] = "n"
    assert {each.status for each in e.run().values()} == {"held"}
    for tenant in "ab":
        drift.approve(e.settings, f"{e.prefix}{tenant}.dbo.T", spark=e.place.spark)
    e.ok()
    assert e.rows("T", "id", "_drift_op") == [("a", 1, "insert"), ("b", 1, "insert")]
    assert "n" not in lake.read_types("iceberg", e.targets["T"])


def test_nobody_is_told_to_drop_a_target_that_other_tenants_use(estate):  # noqa: F811
    e = estate("iceberg")
    for tenant in "ab":
        e.add(tenant, *tracked("T"))
    e.ok()

    def warning(*databases):
        settings = e.settings | {"data_retrieval": {"databases": list(databases)}}
        return drift.plan(settings, spark=e.place.spark).warnings[0]

    alone = {"name": f"{e.prefix}a", "tables": "dbo.T"}
    assert warning(alone, e.entry).endswith("Keep that target, since other databases still use it.")
    assert warning(e.entry | {"combine_as": "New"}).endswith("Drop it once nobody reads it.")
