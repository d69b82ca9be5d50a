"""The main job with its tables and its control table on S3, which moto stands in for."""

import os
import sys

import boto3
import pytest
from pyiceberg.table import StaticTable

from drift.engine import jars
from tests.platforms.main_job import QUICK, ROWS, defaults_in
from tests.support.story import sorted_rows

pytestmark = [pytest.mark.platform, pytest.mark.jvm]

# What goes with the Hadoop in Spark 4.1.
S3A = (
    "org.apache.hadoop:hadoop-aws:3.4.2",
    "software.amazon.awssdk:bundle:2.29.52",
    "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.2.1",
)
KEY, SECRET, REGION = "dummy", "dummy", "us-east-1"


def test_the_main_job_runs_on_s3(main_job, serve, port, virtualenv, tmp_path, monkeypatch):
    endpoint = f"http://127.0.0.1:{port}"
    aws = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in aws.items():
        monkeypatch.setenv(name, value)
    programs = virtualenv("moto[s3]", "flask", "flask-cors")
    serve(
        "s3", programs / "moto_server", "-H", "127.0.0.1", "-p", port, ready="Running on", env=aws
    )
    s3 = boto3.client(
        "s3", REGION, endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
    s3.create_bucket(Bucket="lake")
    s3a = {
        "endpoint": endpoint,
        "endpoint.region": REGION,
        "path.style.access": "true",
        "access.key": KEY,
        "secret.key": SECRET,
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }
    confs = QUICK | {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
    confs["spark.driver.extraClassPath"] = os.pathsep.join(map(str, jars.resolve(S3A)))

    found = main_job.play(
        sys.executable, env=aws | defaults_in(tmp_path, confs), place="s3a://lake"
    )

    copy = tmp_path / "copy"
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket="lake"):
        for key in (each["Key"] for each in page["Contents"] if not each["Key"].endswith("/")):
            (copy / key).parent.mkdir(parents=True, exist_ok=True)
            (copy / key).write_bytes(s3.get_object(Bucket="lake", Key=key)["Body"].read())
    assert (copy / "delta" / "_drift" / "_delta_log").is_dir()
    main_job.check_tables({"delta": found["targets"]["delta"].replace("s3a://lake", str(copy))})
    # Iceberg's files name each other by their full addresses, so they are read in place.
    access = {
        "s3.endpoint": endpoint,
        "s3.region": REGION,
        "s3.access-key-id": KEY,
        "s3.secret-access-key": SECRET,
    }
    table = StaticTable.from_metadata(found["targets"]["iceberg"], access)
    assert sorted_rows(table.scan().to_arrow().to_pylist()) == ROWS
