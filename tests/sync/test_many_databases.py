"""Patterns of databases, and combine_as. Each estate has the tenants a, b and c."""

from itertools import count
from unittest.mock import patch

import pytest

import drift
from drift.replication.executor import Executor
from drift.state.ledger import Ledger
from tests.support import lake
from tests.support.kills import Killed
from tests.support.story import Lake, Table, fine, kinds, new_database, sorted_rows

pytestmark = pytest.mark.ci
ALL = [pytest.param(name, marks=pytest.mark.slow) for name in ("iceberg", "delta", "postgres")]
FORMATS = ["iceberg", *ALL[1:]]
MIGRATE = {"on_schema_drift_action": "migrate_target"}
_numbers = count()


class Estate:
    def __init__(self, place, tables, settings):
        self.place, self.prefix = place, f"Tenant{next(_numbers)}_"
        self.entry = {"name": f"{self.prefix}*", "combine_as": "All", "tables": tables, **settings}
        self.targets, self.login = {}, {}

    def add(self, tenant, *statements):
        new_database(self.place.server, self.prefix + tenant)
        self.sql(tenant, *statements)

    def sql(self, tenants, *statements):
        for tenant in tenants:
            self.place.server.run(self.prefix + tenant, *statements)

    @property
    def settings(self):
        settings = self.place.settings([]) | {"data_retrieval": {"databases": [self.entry]}}
        return settings | {"source": settings["source"] | self.login}

    def run(self, command=drift.sync, **arguments):
        """The results by tenant and table, as in a.T."""
        run = command(self.settings, spark=self.place.spark, **arguments)
        results = {r.table.removeprefix(self.prefix).replace(".dbo", ""): r for r in run.tables}
        self.targets |= {name[2:]: each.target for name, each in results.items() if each.target}
        return results

    def ok(self, command=drift.sync, **arguments):
        return {name: fine(each) for name, each in self.run(command, **arguments).items()}

    def rows(self, table, *columns):
        rows = lake.read_rows(self.place.format, self.targets[table])
        found = sorted_rows(rows, ("_drift_database", *columns))
        return [(database[-1], *values) for database, *values in found]

    def version(self, table):
        return lake.version(self.place.format, self.targets[table])


@pytest.fixture
def estate(request, spark, sqlserver, tmp_path):
    def make(fmt, tables="dbo.*", **settings):
        if fmt == "postgres":
            request.getfixturevalue("postgres")
        return Estate(Lake(spark, sqlserver, fmt, str(tmp_path / "lake")), tables, settings)

    return make


def tracked(name, columns="id int PRIMARY KEY, n int", values="(1, 1), (2, 2)"):
    return (
        f"CREATE TABLE {name} ({columns})",
        f"INSERT INTO {name} VALUES {values}",
        f"ALTER TABLE {name} ENABLE CHANGE_TRACKING",
    )


@pytest.mark.parametrize("fmt", FORMATS)
def test_tenants_on_different_releases_share_one_target(estate, fmt):
    e = estate(fmt, drop_extra_columns=True, **MIGRATE)
    for tenant in "ab":
        e.add(tenant, *tracked("T", "id int PRIMARY KEY, n int, old int", "(1, 1, 1), (2, 2, 2)"))
    e.ok()

    e.sql("a", "ALTER TABLE T ADD c int NOT NULL DEFAULT 7", "ALTER TABLE T DROP COLUMN old")
    e.sql("a", "ALTER TABLE T ALTER COLUMN n varchar(9)", "UPDATE T SET n = 'x' WHERE id = 1")
    e.sql("b", "DELETE FROM T WHERE id = 2")
    results = e.run()
    assert "this run fails" in results["a.T"].error and results["b.T"].rows_deleted == 1
    e.ok()
    assert e.rows("T", "id", "n", "old", "c") == [
        *(("a", 1, "x", 1, 7), ("a", 2, "2", 2, 7), ("b", 1, "1", 1, None))
    ]

    before = e.version("T")
    e.sql("ab", "INSERT INTO T (id, n) VALUES (3, 3)", "UPDATE T SET n = 5 WHERE id = 1")
    assert [each.rows_written for each in e.ok().values()] == [2, 2]
    # One commit more, since a has old values of a column that b still writes.
    assert fmt == "postgres" or e.version("T") - before == 2

    e.sql("b", "ALTER TABLE T ADD c int NOT NULL DEFAULT 8", "ALTER TABLE T DROP COLUMN old")
    e.sql("b", "ALTER TABLE T ALTER COLUMN n varchar(9)")
    e.sql("a", "TRUNCATE TABLE T")
    assert ("added", "c") in kinds(e.ok()["b.T"])
    assert e.rows("T", "id", "n", "c") == [("b", 1, "5", 8), ("b", 3, "3", 8)]
    assert "old" not in lake.read_types(fmt, e.targets["T"])
    assert {each.status for each in e.ok().values()} == {"unchanged"}


@pytest.mark.parametrize("fmt", FORMATS)
def test_every_write_mode_takes_one_commit_for_all_tenants(estate, fmt):
    modes = {"M": {"on_delete": "mark"}, "H": {"write": "history"}, "L": {"write": "append"}}
    e = estate(fmt, [{"name": name, **each} for name, each in modes.items()])
    for tenant in "ab":
        e.add(tenant, *(sql for name in modes for sql in tracked(name)))
    e.ok()
    before = {name: e.version(name) for name in modes}
    for name in modes:
        e.sql("a", f"UPDATE {name} SET n = 10 WHERE id = 1")
        e.sql("b", f"DELETE FROM {name} WHERE id = 1")
    e.ok()
    assert fmt == "postgres" or {e.version(name) - before[name] for name in modes} == {1}

    def first_rows(table, column):
        return [(t, n, bool(v)) for t, i, n, v in e.rows(table, "id", "n", column) if i == 1]

    assert first_rows("M", "_drift_deleted_at") == [("a", 10, False), ("b", 1, True)]
    assert first_rows("H", "_drift_valid_to") == [("a", 1, True), ("a", 10, False), ("b", 1, True)]
    assert [row for row in e.rows("L", "_drift_op", "id") if row[1] != "insert"] == [
        *(("a", "update", 1), ("b", "delete", 1))
    ]


@pytest.mark.parametrize("fmt", FORMATS)
def test_tenants_that_are_compared_together_keep_their_own_rows_and_counts(estate, fmt):
    e = estate(fmt)
    for tenant in "abc":
        e.add(tenant, *tracked("T"))
    e.ok()
    e.sql("ac", "UPDATE T SET n = 2")
    e.sql("b", "UPDATE T SET n = n")
    e.sql("c", "DELETE FROM T WHERE id = 2", "INSERT INTO T VALUES (3, 3)")
    counts = [(each.status, each.rows_written, each.rows_deleted) for each in e.ok().values()]
    assert counts == [("ok", 1, 0), ("unchanged", 0, 0), ("ok", 2, 1)]
    assert e.rows("T", "id", "n") == [
        *(("a", 1, 2), ("a", 2, 2), ("b", 1, 1), ("b", 2, 2), ("c", 1, 2), ("c", 3, 3))
    ]
    before = e.version("T")
    e.sql("ab", "UPDATE T SET n = n")
    assert {each.status for each in e.ok().values()} == {"unchanged"}
    assert fmt == "postgres" or e.version("T") == before


@pytest.mark.parametrize("fmt", ["iceberg", "delta"])
@pytest.mark.parametrize(
    "dies_in",
    [(Ledger, "require_sole_use"), (Executor, "finish")],
    ids=["before the commit", "after the commit"],
)
def test_a_kill_around_the_shared_commit_loses_and_repeats_nothing(estate, fmt, dies_in):
    modes = {"M": {}, "H": {"write": "history"}, "L": {"write": "append"}}
    e = estate(fmt, [{"name": name, **each} for name, each in modes.items()])
    for tenant in "ab":
        e.add(tenant, *(sql for name in modes for sql in tracked(name, values="(1, 1)")))
    e.ok()
    e.sql("ab", *(f"UPDATE {name} SET n = 2" for name in modes))
    with patch.object(*dies_in, side_effect=Killed), pytest.raises(Killed):
        e.run()
    e.sql("b", *(f"UPDATE {name} SET n = 3" for name in modes))
    e.ok()
    assert e.rows("M", "n") == [("a", 2), ("b", 3)]
    # Change Tracking no longer has b's 2, if the killed run did not write it.
    twos = [("b", 2)] * (dies_in[1] != "require_sole_use")
    for name in "HL":
        assert e.rows(name, "n") == [("a", 1), ("a", 2), ("b", 1), *twos, ("b", 3)]
    e.ok(drift.verify)


def test_a_shared_commit_that_fails_is_a_warning_and_fails_no_tenant(estate):
    e = estate("iceberg")
    for tenant in "ab":
        e.add(tenant, *tracked("T", values="(1, 1)"))
    e.ok()
    e.sql("ab", "UPDATE T SET n = 2")
    with patch("drift.replication.combined_batch.commit", side_effect=OSError("no space left")):
        run = drift.sync(e.settings, spark=e.place.spark)

    warning = (
        f"{e.targets['T']}: the write that 2 databases shared has failed (OSError: no space left). "
        "Each was synced alone instead, which is slower."
    )
    assert run.warnings == [warning]
    assert [(fine(each).rows_read, each.rows_written) for each in run.tables] == [(1, 1), (1, 1)]
    assert e.rows("T", "n") == [("a", 2), ("b", 2)]


@pytest.mark.parametrize("fmt", ALL)
def test_one_tenant_is_verified_repaired_approved_and_reloaded_alone(estate, fmt):
    e = estate(fmt, on_schema_drift_action_handling="require_approval", **MIGRATE)
    for tenant, type_ in zip("abc", ("int", "bigint", "int"), strict=True):
        e.add(tenant, *tracked("T", f"id int PRIMARY KEY, n {type_}"))
        e.sql(tenant, "CREATE TABLE Heap (n int)", "INSERT INTO Heap VALUES (1), (1)")
    e.ok()
    assert lake.read_types(fmt, e.targets["T"])["n"] == "bigint"

    e.sql("a", "ALTER TABLE T ALTER COLUMN n decimal(5,2)", "UPDATE T SET n = 1.5 WHERE id = 1")
    e.sql("b", "UPDATE Heap SET n = 2", "DELETE FROM T WHERE id = 2")
    assert [name for name, each in e.run().items() if not each.ok] == ["a.T"]
    drift.approve(e.settings, f"{e.prefix}a.dbo.T")
    e.ok()
    assert lake.read_types(fmt, e.targets["T"])["n"] == "decimal(21,2)"
    assert e.rows("Heap", "n") == [("a", 1), ("a", 1), ("b", 2), ("b", 2), ("c", 1), ("c", 1)]
    right = [("a", 1.5), ("a", 2), ("b", 1), ("c", 1), ("c", 2)]
    assert e.rows("T", "n") == right

    class Combined(Table):
        path = e.targets["T"]

    Combined(e.place, "", "").by_hand(
        "UPDATE {t} SET n = 9 WHERE _drift_database <> 'x' AND id = 1"
    )
    assert e.run(drift.verify, tables=f"{e.prefix}a.dbo.T")["a.T"].rows_different == 1
    e.ok(drift.verify, tables=f"{e.prefix}a.dbo.T", repair=True)
    e.ok(tables=f"{e.prefix}b.dbo.T", reload=True)
    assert e.rows("T", "n") == [*right[:3], ("c", 2), ("c", 9)]
    e.ok()
    assert e.rows("T", "n") == right
    e.ok(drift.maintain)
    assert {each.status for each in e.ok().values()} == {"unchanged"}
    with pytest.raises(drift.TableError, match="other databases would go back too"):
        drift.rollback(e.settings, f"{e.prefix}a.dbo.T", spark=e.place.spark)


def test_a_new_tenant_is_found_and_a_closed_or_vanished_one_fails_alone(estate):
    e = estate("iceberg", exclude_databases="*_x")
    e.add("a", *tracked("T"))
    e.add("x", *tracked("T"))
    assert list(e.ok()) == ["a.T"]
    e.add("b", *tracked("T"))
    e.add("c", *tracked("T", "code int PRIMARY KEY, n int"))
    e.add("d", *tracked("T"))
    e.place.server.run("master", f"CREATE LOGIN {e.prefix} WITH PASSWORD = 'Pw1-tenants'")
    e.sql("abc", f"CREATE USER {e.prefix}", f"GRANT SELECT, VIEW CHANGE TRACKING TO {e.prefix}")
    e.login = {"user": e.prefix, "password": "Pw1-tenants"}
    results = e.run()
    assert kinds(fine(results["b.T"])) == [("created", None)]
    assert "the combined target goes by (id)" in results["c.T"].error
    assert "the login cannot open it" in results["d.*"].error

    e.place.server.run("master", *(f"DROP DATABASE {e.prefix}{tenant}" for tenant in "bcd"))
    assert "is gone from the server" in e.run()["b.*"].error
    assert list(e.ok()) == ["a.T"]
    assert drift.status(e.settings).ok
    assert e.rows("T", "id") == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]


def test_without_combine_as_each_tenant_has_its_own_target(estate):
    e = estate("iceberg", combine_as=None)
    for tenant in "ab":
        e.add(tenant, *tracked("T"))
    assert len({each.target for each in e.ok(drift.plan).values()}) == 2
    e.entry["name"] = "Nobody_*"
    assert "matches no database" in e.run()["Nobody_*.*"].error


def test_a_new_tenant_is_held_for_a_column_that_is_hashed_under_its_old_name(estate):
    e = estate("iceberg", hash_columns="n", hash_key="Pw1-hash")
    e.add("a", *tracked("T"))
    e.ok()
    e.sql("a", "EXEC sp_rename 'dbo.T.n', 'pin', 'COLUMN'")
    e.ok()
    e.add("b", *tracked("T", "id int PRIMARY KEY, pin int"))
    assert e.run()["b.T"].status == "held"
    drift.approve(e.settings, f"{e.prefix}b.dbo.T")
    assert "is not as for" in e.run()["b.T"].error
    assert e.rows("T", "id") == [("a", 1), ("a", 2)]


def test_an_adoption_does_not_make_a_history_of_one_tenants_rows_alone(estate, tmp_path):
    e = estate("iceberg")
    for tenant in "ab":
        e.add(tenant, *tracked("T"))
    e.ok()
    settings = e.settings | {"state": {"path": str(tmp_path / "another control table")}}

    e.entry["write"] = "history"
    refused = drift.sync(settings, spark=e.place.spark, adopt=True).tables
    assert [each.error_code for each in refused] == ["write_mode_changed"] * 2
    del e.entry["write"]
    drift.sync(settings, spark=e.place.spark, adopt=True).raise_for_failures()
    assert list(lake.read_types("iceberg", e.targets["T"])) == ["_drift_database", "id", "n"]
