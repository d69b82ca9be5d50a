"""Tables and the control table by name in catalogs, with no path in the settings."""

from uuid import uuid4

import pytest

import drift
from tests.e2e.processes import settings_for
from tests.support.story import BOTH, new_database


@pytest.fixture
def sqlite_catalog(spark, tmp_path):
    name = f"sqlite_{uuid4().hex[:8]}"
    key = f"spark.sql.catalog.{name}"
    spark.conf.set(f"{key}.type", "jdbc")
    spark.conf.set(f"{key}.uri", f"jdbc:sqlite:{tmp_path}/catalog.db")
    spark.conf.set(f"{key}.jdbc.schema-version", "V1")
    spark.conf.set(f"{key}.warehouse", str(tmp_path))
    spark.conf.set(key, "org.apache.iceberg.spark.SparkCatalog")
    return name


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
