"""The main job with its tables and its control table on S3, which moto stands in for."""

import os
import sys
from dataclasses import replace

import pytest
from pyiceberg.table import StaticTable

from drift.config import State
from drift.spark import jars
from drift.spark.session import ICEBERG_EXTENSION
from drift.state.access import open_ledger
from tests.e2e.processes import ROOT, run
from tests.platforms.aws import KEY, REGION, SECRET
from tests.platforms.main_job import AFTERWARDS, QUICK, ROWS, as_options, defaults_in
from tests.support.story import sorted_rows

pytestmark = [pytest.mark.platform, pytest.mark.jvm]

# What goes with the Hadoop in Spark 4.1.
S3A = (
    "org.apache.hadoop:hadoop-aws:3.4.2",
    "software.amazon.awssdk:bundle:2.29.52",
    "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.2.1",
)


@pytest.fixture
def laptop(virtualenv):
    """The command of an install with no pyspark."""
    return virtualenv("-e", ROOT) / "drift"


def test_the_main_job_runs_on_s3(main_job, aws, laptop, tmp_path):
    s3 = aws.client("s3")
    s3a = {
        "endpoint": aws.endpoint,
        "endpoint.region": REGION,
        "path.style.access": "true",
        "access.key": KEY,
        "secret.key": SECRET,
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }
    confs = QUICK | {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
    confs["spark.driver.extraClassPath"] = os.pathsep.join(map(str, jars.resolve(S3A)))

    found = main_job.play(
        sys.executable, env=aws.env | defaults_in(tmp_path, confs), place="s3a://lake"
    )

    copy = tmp_path / "copy"
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket="lake"):
        for key in (each["Key"] for each in page["Contents"] if not each["Key"].endswith("/")):
            (copy / key).parent.mkdir(parents=True, exist_ok=True)
            (copy / key).write_bytes(s3.get_object(Bucket="lake", Key=key)["Body"].read())
    assert (copy / "delta" / "_drift" / "_delta_log").is_dir()
    main_job.check_tables({"delta": found["targets"]["delta"].replace("s3a://lake", str(copy))})
    # Iceberg's files name each other by their full addresses, so they are read in place.
    table = StaticTable.from_metadata(found["targets"]["iceberg"], aws.for_pyiceberg)
    assert sorted_rows(table.scan().to_arrow().to_pylist()) == ROWS

    # What Spark wrote there is read by a machine that has none.
    status = run(laptop, "status", "-c", tmp_path / "delta.yaml", "--json", env=aws.env)
    assert (status.code, status.err) == (0, ""), status


def test_a_control_table_on_s3_needs_no_delta_jars_and_on_a_laptop_no_spark(
    main_job, aws, laptop, sqlserver, tmp_path
):
    spark = jars.installed_spark()
    ours = jars.resolve(jars.coordinates_for(spark, iceberg=True))
    confs = QUICK | {
        "spark.driver.extraClassPath": os.pathsep.join(
            str(j) for j in ours if "delta" not in j.name
        ),
        "spark.sql.extensions": ICEBERG_EXTENSION,
    }
    submit = (spark.home / "bin" / "spark-submit", "--master", "local[2]", *as_options(confs))
    env = aws.env | {"SPARK_HOME": spark.home, "PYSPARK_PYTHON": sys.executable}
    output = {"format": "iceberg", "path": str(tmp_path / "lake")}
    places = {"iceberg": {"output": output, "state": {"path": "s3://lake/control"}}}

    found = main_job.play(*submit, env=env, places=places, afterwards=AFTERWARDS)

    main_job.check_tables(found["targets"])
    name = found["runs"]["iceberg"][0]["tables"][0]["table"]
    with open_ledger(State(path="s3://lake/control"), run_id="long", writes=True) as ledger:
        ledger.claim({name: ""})
        ledger.save(name, replace(ledger.state(name), held="it is a test"))
        ledger.flush()

        def drift(*command):
            return run(laptop, *command, "-c", tmp_path / "iceberg.yaml", env=aws.env, cwd=tmp_path)

        assert "it is a test" in drift("status").out
        assert drift("approve", "Location", "--yes", "--reason", "Ann asked").code == 0
    assert "A reload is due, as it was approved" in drift("status", "--json").out
    assert "Ann asked" in drift("history", "--json").out
    assert drift("report", "--output", "page.html").code == 0
    assert name in (tmp_path / "page.html").read_text()
