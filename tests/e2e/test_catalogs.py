"""Tables and the control table by name in catalogs, with no path in the settings."""

import pytest

import drift
from tests.e2e.processes import settings_for
from tests.support.kills import Fate, killing, points
from tests.support.story import BOTH, new_database


@pytest.mark.slow
@pytest.mark.parametrize("fmt", BOTH)
def test_a_table_and_the_control_table_live_in_catalogs_through_a_migration(
    fmt, spark, sqlserver, sqlite_catalog
):
    database = new_database(sqlserver, cdc=False)
    catalog = {"delta": "spark_catalog", "iceberg": sqlite_catalog}[fmt]
    # Neither schema exists yet.
    schema, control = f"bronze_{database}", f"spark_catalog.ops_{database}.control"
    output = {"format": fmt, "catalog": catalog, "schema": schema}
    settings = settings_for(sqlserver, [database], output, on_schema_drift_action="migrate_target")
    settings["state"] = {"table": control}
    target = f"{catalog}.{schema}.{database}_dbo_order_details"

    def sync(*statements):
        sqlserver.run(database, *(each.format(t="dbo.[Order Details]") for each in statements))
        (table,) = drift.sync(settings, spark=spark).tables
        return table

    loaded = sync(
        "CREATE TABLE {t} (id int PRIMARY KEY, valid bit)",
        "INSERT {t} VALUES (1, 1), (2, 0)",
        "ALTER TABLE {t} ENABLE CHANGE_TRACKING",
    )
    assert (loaded.error, loaded.target, loaded.rows_written) == (None, target, 2)

    failed = sync(
        "ALTER TABLE {t} ALTER COLUMN valid varchar(10)", "INSERT {t} VALUES (3, 'maybe')"
    )
    assert "[valid: source=string target=boolean (incompatible)]" in failed.error

    assert sync("DELETE {t} WHERE id = 2").error is None
    assert sorted(map(tuple, spark.table(target).collect())) == [(1, "1"), (3, "maybe")]
    runs = spark.sql(f"SELECT status FROM {control} WHERE record = 'run' ORDER BY recorded_at")
    assert [run.status for run in runs.collect()] == ["ok", "failed", "ok"]
    assert drift.status(settings, spark=spark).ok


@pytest.mark.parametrize(
    "fmt",
    [pytest.param("delta", marks=pytest.mark.slow), pytest.param("iceberg", marks=pytest.mark.ci)],
)
def test_an_idle_run_notices_what_others_did_in_the_catalog_with_no_spark_job(
    fmt, spark, sqlserver, sqlite_catalog, tmp_path
):
    database = new_database(sqlserver, cdc=False)
    catalog = {"delta": "spark_catalog", "iceberg": sqlite_catalog}[fmt]
    output = {"format": fmt, "catalog": catalog, "schema": f"s_{database}"}
    settings = settings_for(sqlserver, [database], output)
    settings["state"] = {"path": str(tmp_path / "state")}
    mapping = "ALTER TABLE {t} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"
    by_name = [mapping] if fmt == "delta" else []
    by_hand = {
        "dropped": ["DROP TABLE {t}"],
        "emptied": ["DELETE FROM {t}"],
        "made_again": ["DROP TABLE {t} PURGE", f"CREATE TABLE {{t}} (id int, n int) USING {fmt}"],
        "merged": [
            "MERGE INTO {t} t USING (SELECT 1 AS id) s ON t.id = s.id "
            "WHEN MATCHED THEN UPDATE SET n = 0"
        ],
        "narrowed": [*by_name, "ALTER TABLE {t} DROP COLUMN n"],
        "spared": [],
    }
    targets = {name: f"{catalog}.s_{database}.{database}_dbo_{name}" for name in by_hand}
    for name in by_hand:
        sqlserver.run(
            database,
            f"CREATE TABLE dbo.{name} (id int PRIMARY KEY, n int)",
            f"INSERT dbo.{name} VALUES (1, 10), (2, 20)",
            f"ALTER TABLE dbo.{name} ENABLE CHANGE_TRACKING",
        )

    def sync(tables=None):
        before = jobs_so_far(spark)
        results = drift.sync(settings, spark=spark, tables=tables).tables
        return [each.error or each.status for each in results], jobs_so_far(spark) - before

    assert sync()[0] == ["ok"] * 6
    (all_six, jobs), (_, jobs_of_one) = sync(), sync("dbo.spared")
    assert (all_six, jobs) == (["unchanged"] * 6, jobs_of_one)

    for name, statements in by_hand.items():
        for statement in statements:
            spark.sql(statement.format(t=targets[name]))
    assert sync()[0] == ["ok", "ok", "ok", "ok", "ok", "unchanged"]
    for target in targets.values():
        assert sorted(map(tuple, spark.table(target).collect())) == [(1, 10), (2, 20)]

    spark.sql(f"ALTER TABLE {targets['spared']} SET TBLPROPERTIES ('team' = 'sales')")
    assert sync()[0] == ["unchanged"] * 6
    assert sync() == (["unchanged"] * 6, jobs_of_one)


@pytest.mark.parametrize(
    "fmt",
    [pytest.param("delta", marks=pytest.mark.slow), pytest.param("iceberg", marks=pytest.mark.ci)],
)
def test_an_idle_run_takes_few_spark_jobs_however_many_databases_it_has(
    fmt, spark, sqlserver, sqlite_catalog
):
    databases = [new_database(sqlserver, cdc=False) for _ in range(3)]
    catalog = {"delta": "spark_catalog", "iceberg": sqlite_catalog}[fmt]
    schema, alerts = f"s_{databases[0]}", []
    for database in databases:
        sqlserver.run(
            database,
            "CREATE TABLE dbo.T (id int PRIMARY KEY)",
            "ALTER TABLE dbo.T ENABLE CHANGE_TRACKING",
        )

    def sync(names):
        settings = settings_for(
            sqlserver, names, {"format": fmt, "catalog": catalog, "schema": schema}
        )
        settings["state"] = {"table": f"{catalog}.{schema}.control"}
        before = jobs_so_far(spark)
        results = drift.sync(settings, spark=spark, on_event=alerts.append).tables
        return [each.status for each in results], jobs_so_far(spark) - before

    assert sync(databases)[0] == ["ok"] * 3
    sync(databases)
    # Every tenth commit to a Delta table takes jobs for a checkpoint.
    of_three, of_one = (min(sync(names) for _ in range(2)) for names in (databases, databases[:1]))

    assert of_three == (["unchanged"] * 3, of_one[1])
    assert (of_one[1] <= 15, alerts) == (True, [])
    assert sorted(sync([*databases, "Absent"])[0]) == ["failed", *["unchanged"] * 3]


@pytest.mark.slow
@pytest.mark.parametrize("fmt", BOTH)
def test_a_large_first_load_into_a_catalog_is_read_once_and_survives_being_broken_off(
    fmt, spark, sqlserver, sqlite_catalog, tmp_path, monkeypatch
):
    for module in ("source.sqlserver.source", "replication.executor"):
        monkeypatch.setattr(f"drift.{module}.FEW_ROWS", 0)
    database = new_database(sqlserver, cdc=False)
    catalog = {"delta": "spark_catalog", "iceberg": sqlite_catalog}[fmt]
    output = {"format": fmt, "catalog": catalog, "schema": f"s_{database}"}
    settings = settings_for(sqlserver, [database], output)
    settings["state"] = {"path": str(tmp_path / "state")}

    def create(name):
        sqlserver.run(
            database,
            f"CREATE TABLE dbo.{name} (id int PRIMARY KEY)",
            f"INSERT INTO dbo.{name} SELECT value FROM GENERATE_SERIES(1, 5000)",
            f"ALTER TABLE dbo.{name} ENABLE CHANGE_TRACKING",
        )

    def sync(name):
        (result,) = drift.sync(settings, spark=spark, tables=f"dbo.{name}").tables
        assert (result.error, result.rows_written) == (None, 5000)
        assert tuple(spark.table(result.target).selectExpr("count(*)", "sum(id)").first()) == (
            5000,
            12_502_500,
        )
        return result

    create("Cut")
    sqlserver.sandbox.cut_connection(r"AS c0.*\[Cut\]", after_rows=2500)
    with monkeypatch.context() as patched:
        staging = "drift.source.sqlserver.table.stage_and_sum"
        patched.setattr(staging, lambda *_, **how: pytest.fail("staged"))
        assert sync("Cut").table_created

    create("Killed")
    with killing({f"{database}.dbo.Killed": (fate := Fate())}):
        sync("Killed")
    for number, point in enumerate(points(fate.trace)):
        create(name := f"Killed{number}")
        with killing({f"{database}.dbo.{name}": Fate(point)}):
            assert not drift.sync(settings, spark=spark, tables=f"dbo.{name}").ok
        (result,) = drift.sync(settings, spark=spark, tables=f"dbo.{name}").tables
        assert (result.error, spark.table(result.target).count()) == (None, 5000)


def jobs_so_far(spark):
    return spark.sparkContext._jsc.sc().dagScheduler().nextJobId()


@pytest.mark.slow
def test_on_emr_a_schema_that_would_end_with_the_cluster_is_refused(
    spark, sqlserver, sqlite_catalog, tmp_path, monkeypatch
):
    on_emr = f"{spark.version}-amzn-0"
    monkeypatch.setattr(type(spark), "version", property(lambda _: on_emr))
    database = new_database(sqlserver, cdc=False)
    sqlserver.run(database, "CREATE TABLE dbo.T (id int PRIMARY KEY)", "INSERT dbo.T VALUES (1)")
    output = {"format": "iceberg", "catalog": sqlite_catalog, "schema": "raw"}
    settings = settings_for(sqlserver, [database], output)

    settings["state"] = {"table": f"spark_catalog.ops_{database}.control"}
    with pytest.raises(drift.StartError, match=r"lost when this EMR cluster ends.*output.location"):
        drift.sync(settings, spark=spark)
    assert not spark.catalog.databaseExists(f"ops_{database}")

    settings["state"] = {"path": str(tmp_path / "state")}
    (refused,) = drift.sync(settings, spark=spark).tables
    assert ("Set output.location" in refused.error, refused.rows_read) == (True, 0)
    assert not drift.doctor(settings, spark=spark).ok

    spark.sql(f"CREATE SCHEMA {sqlite_catalog}.raw LOCATION '{tmp_path}/raw'")
    assert "ALTER SCHEMA" in drift.sync(settings, spark=spark).tables[0].error
    output["location"] = str(tmp_path / "raw")
    assert drift.sync(settings, spark=spark).tables[0].rows_written == 1


@pytest.mark.slow
def test_a_frames_new_schema_is_made_at_its_location(spark, tmp_path):
    target, place = "spark_catalog.placed.t", tmp_path / "elsewhere"
    arguments = {"state": tmp_path / "state", "location": str(place)}

    drift.write(spark.range(2), target, **arguments).raise_for_failures()

    assert (place / "t" / "_delta_log").is_dir()
    assert sorted(row.id for row in spark.table(target).collect()) == [0, 1]


@pytest.mark.slow
def test_a_row_that_another_writer_adds_during_a_first_load_does_not_stay_unseen(
    spark, sqlserver, tmp_path, monkeypatch
):
    for module in ("source.sqlserver.source", "replication.executor"):
        monkeypatch.setattr(f"drift.{module}.FEW_ROWS", 0)
    database = new_database(sqlserver, cdc=False)
    output = {"format": "delta", "catalog": "spark_catalog", "schema": f"s_{database}"}
    settings = settings_for(sqlserver, [database], output)
    settings["state"] = {"path": str(tmp_path / "state")}
    sqlserver.run(
        database,
        "CREATE TABLE dbo.Raced (id int PRIMARY KEY)",
        "INSERT INTO dbo.Raced VALUES (1), (2)",
        "ALTER TABLE dbo.Raced ENABLE CHANGE_TRACKING",
    )
    target = f"s_{database}.{database}_dbo_raced"
    insert = f"INSERT INTO {target} VALUES (1)"
    sqlserver.sandbox.before_query(r"AS c0.*\[Raced\]", lambda: spark.sql(insert))

    assert not drift.sync(settings, spark=spark).ok
    assert not drift.sync(settings, spark=spark).ok
    assert drift.sync(settings, spark=spark, adopt=True).ok
    assert sorted(row.id for row in spark.table(target).collect()) == [1, 2]
