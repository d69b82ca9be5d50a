"""Commands that ask first, and a failing sync. The runs between them share the tests' Spark."""

import pytest

from drift import sync
from tests.e2e.processes import NO_JAVA, drift, saved, settings_for, submit
from tests.support import lake
from tests.support.story import new_database


@pytest.fixture
def held(spark, sqlserver, tmp_path):
    """The settings file and the target of a table whose bit became text."""
    database = new_database(sqlserver, cdc=False)
    settings = settings_for(
        sqlserver,
        [database],
        {"format": "iceberg", "path": "lake"},
        on_schema_drift_action="migrate_target",
        on_schema_drift_action_handling="require_approval",
    )
    config = saved(settings, tmp_path / "drift.yaml")
    sqlserver.run(
        database,
        "CREATE TABLE dbo.T (id int PRIMARY KEY, valid bit)",
        "INSERT dbo.T VALUES (1, 1)",
        "ALTER TABLE dbo.T ENABLE CHANGE_TRACKING",
    )
    sync(config, spark=spark).raise_for_failures()
    sqlserver.run(
        database,
        "ALTER TABLE dbo.T ALTER COLUMN valid varchar(10)",
        "INSERT dbo.T VALUES (2, 'maybe')",
    )
    (table,) = sync(config, spark=spark).tables
    assert table.status == "held"
    return config, table.target


def test_approve_asks_first(held, spark):
    config, target = held
    approve = ("approve", "T", "-c", config)

    unattended = drift(*approve, env=NO_JAVA)
    assert unattended.code == 2
    assert unattended.err.endswith("Nobody is there to answer, so nothing was done. Add --yes.\n")

    declined = drift(*approve, answer="\n", env=NO_JAVA)
    assert (declined.code, declined.out) == (1, "Nothing was done.\n")
    assert declined.err.endswith(
        "valid: source=string target=boolean (incompatible)\nGo ahead? [y/N] "
    )
    assert sync(config, spark=spark).tables[0].status == "held"

    assert drift(*approve, "--json", answer="y\n", env=NO_JAVA).document()["done"] is True
    sync(config, spark=spark).raise_for_failures()
    assert lake.read_types("iceberg", target)["valid"] == "string"


@pytest.mark.slow
def test_rollback_asks_first(held, spark):
    config, target = held
    assert drift("approve", "T", "-c", config, "--yes").code == 0
    sync(config, spark=spark).raise_for_failures()

    declined = drift("rollback", "T", "-c", config, answer="n\n")
    assert (declined.code, declined.out) == (1, "Nothing was done.\n")
    assert "valid: string goes back to boolean" in declined.err
    assert lake.read_types("iceberg", target)["valid"] == "string"

    accepted = drift("rollback", "T", "-c", config, "--json", answer="y\n")
    assert accepted.document()["done"] is True
    accepted.assert_quiet()
    assert lake.read_rows("iceberg", target) == [{"id": 1, "valid": True}]


@pytest.mark.slow
@pytest.mark.jvm
def test_a_java_stack_trace_shows_only_with_verbose(sqlserver, tmp_path):
    database = new_database(sqlserver, cdc=False)
    sqlserver.run(database, "CREATE TABLE dbo.T (id int PRIMARY KEY)", "INSERT dbo.T VALUES (1)")
    (tmp_path / "a file").touch()
    settings = settings_for(sqlserver, [database], {"format": "iceberg", "path": "a file/lake"})
    config = saved(settings | {"state": {"path": "state"}}, tmp_path / "drift.yaml")

    quiet = submit("sync", "-c", config, "--json")
    print(quiet.out, quiet.err)
    assert [table["status"] for table in quiet.document(code=1)["tables"]] == ["failed"]
    quiet.assert_quiet()

    verbose = drift("sync", "-c", config, "--json", "--verbose")
    assert verbose.document(code=1)["ok"] is False
    assert "\tat org.apache." in verbose.err
    assert sqlserver.password not in verbose.err
