"""The main job with its tables and its control table in a catalog that is a service of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable

from drift.spark import jars
from drift.spark.java import find_java
from tests.e2e.processes import SHORT_LIVED, run, saved, settings_for
from tests.platforms.main_job import AFTERWARDS, QUICK, ROWS, defaults_in, in_catalog
from tests.support.story import new_database, sorted_rows

pytestmark = pytest.mark.jvm

HERE = Path(__file__).parent


def iceberg_catalog(name, options):
    key = f"spark.sql.catalog.{name}"
    return {key: "org.apache.iceberg.spark.SparkCatalog"} | {
        f"{key}.{option}": value for option, value in options.items()
    }


@pytest.mark.platform
def test_the_main_job_runs_on_delta_in_a_hive_metastore(main_job, tmp_path):
    hive = {
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": (tmp_path / "warehouse").as_uri(),
    }
    location = tmp_path / "lasting"

    found = main_job.play(
        sys.executable,
        env=defaults_in(tmp_path, QUICK | hive),
        places=in_catalog("delta", "spark_catalog", location=str(location)),
        afterwards=AFTERWARDS,
    )

    assert (tmp_path / "metastore_db").is_dir()
    assert (location / "_drift" / "control" / "_delta_log").is_dir()
    main_job.check_tables({"delta": str(location / found["targets"]["delta"].split(".")[-1])})


@pytest.fixture
def rest_catalog(serve, port, tmp_path):
    spark = jars.installed_spark()
    java, folder = find_java(spark.version).executable, jars.cache_folder() / "rest-catalog"
    (tmp_path / "ivy-settings.xml").write_text(jars._ivy_settings())
    ivy = [java, "-cp", next(spark.home.glob("jars/ivy-*.jar")), "org.apache.ivy.Main"]
    files = ["-settings", tmp_path / "ivy-settings.xml", "-ivy", HERE / "rest_catalog_ivy.xml"]
    kept = ["-cache", folder / "ivy", "-retrieve", folder / "[artifact](-[classifier]).[ext]"]
    subprocess.run([*ivy, *files, *kept], check=True, capture_output=True)
    class_path = [*folder.glob("*.jar"), *spark.home.glob("jars/hadoop-client-*.jar")]
    class_path = os.pathsep.join(map(str, [*class_path, tmp_path / "classes"]))
    source = HERE / "RestCatalog.java"
    subprocess.run(["javac", "-cp", class_path, "-d", tmp_path / "classes", source], check=True)
    (tmp_path / "rest").mkdir()
    serve(
        *("rest", java, *SHORT_LIVED.split(), "-cp", class_path),
        *("org.apache.iceberg.rest.RestCatalog", port, tmp_path / "rest"),
        ready="The catalog is ready",
    )
    return f"http://127.0.0.1:{port}"


@pytest.mark.ci
def test_the_main_job_runs_on_iceberg_in_a_rest_catalog(main_job, rest_catalog, tmp_path):
    confs = QUICK | iceberg_catalog("lake", {"type": "rest", "uri": rest_catalog})

    found = main_job.play(
        sys.executable,
        env=defaults_in(tmp_path, confs),
        places=in_catalog("iceberg", "lake", location=str(tmp_path / "raw")),
        afterwards=AFTERWARDS,
    )

    catalog = load_catalog("lake", type="rest", uri=rest_catalog)
    table = catalog.load_table(found["targets"]["iceberg"].removeprefix("lake."))
    assert sorted_rows(table.scan().to_arrow().to_pylist()) == ROWS
    runs = catalog.load_table("ops.control").scan("record = 'run'").to_arrow().sort_by("sequence")
    assert runs["status"].to_pylist() == ["ok", "ok", "failed", "ok", "ok"]


@pytest.mark.platform
def test_the_main_job_runs_on_iceberg_in_glue(main_job, aws, sqlserver, tmp_path):
    options = {
        "type": "glue",
        "warehouse": "s3://lake/warehouse",
        "glue.endpoint": aws.endpoint,
        "s3.endpoint": aws.endpoint,
        "s3.path-style-access": "true",
    }
    (bundle,) = jars.resolve(["org.apache.iceberg:iceberg-aws-bundle:1.12.0"])
    confs = QUICK | iceberg_catalog("glue", options) | {"spark.driver.extraClassPath": bundle}
    env = aws.env | defaults_in(tmp_path, confs)

    found = main_job.play(
        sys.executable,
        env=env,
        places=in_catalog("iceberg", "glue", location="s3://lake/raw"),
        afterwards=AFTERWARDS,
    )

    name = found["targets"]["iceberg"].removeprefix("glue.raw.")
    listed = aws.client("glue").get_table(DatabaseName="raw", Name=name)["Table"]
    metadata = listed["Parameters"]["metadata_location"]
    assert metadata.startswith(f"s3://lake/raw/{name}/")
    table = StaticTable.from_metadata(metadata, aws.for_pyiceberg)
    assert sorted_rows(table.scan().to_arrow().to_pylist()) == ROWS

    database = new_database(sqlserver, cdc=False)
    sqlserver.run(database, "CREATE TABLE dbo.T (id int PRIMARY KEY)")
    settings = (
        settings_for(sqlserver, [database], {}) | in_catalog("iceberg", "glue", "Raw2")["iceberg"]
    )
    file = saved(settings, tmp_path / "upper.yaml")
    for command in ("doctor", "sync"):
        ended = run(sys.executable, "-m", "drift", command, "-c", file, "--json", env=env)
        assert ended.code == 1 and "such as Glue, take lower case only" in ended.out, ended
