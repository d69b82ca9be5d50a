"""The main job on Spark set-ups other than one local Spark 4."""

import json
import sys
from pathlib import Path

import pytest

from drift.spark.jars import installed_spark
from drift.spark.session import launch_conf
from jobs.submit import with_our_options
from tests.e2e.processes import ROOT, SHORT_LIVED
from tests.platforms.main_job import AFTERWARDS, QUICK, as_options, defaults_in, in_catalog

pytestmark = [pytest.mark.platform, pytest.mark.jvm]


def test_the_main_job_runs_on_a_standalone_cluster_that_loses_its_executors(
    main_job, serve, port, tmp_path
):
    home = installed_spark().home
    master = f"spark://127.0.0.1:{port}"
    env = {
        "SPARK_HOME": home,
        "SPARK_SCALA_VERSION": installed_spark().scala,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_DAEMON_JAVA_OPTS": f"{SHORT_LIVED} -Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
    }
    local = ("--host", "127.0.0.1", "--webui-port", 0)
    serve(
        *("master", home / "bin" / "spark-class", "org.apache.spark.deploy.master.Master"),
        *(*local, "--port", port),
        ready="I have been elected leader",
        env=env,
    )
    serve(
        *("worker", home / "bin" / "spark-class", "org.apache.spark.deploy.worker.Worker"),
        *(*local, "--cores", 2, "--memory", "2g", "--work-dir", tmp_path / "work", master),
        ready="Successfully registered with master",
        env=env,
    )
    events = tmp_path / "events"
    events.mkdir()
    confs = QUICK | {
        "spark.executor.cores": "1",
        # The executors are in another zone than the driver.
        "spark.executor.extraJavaOptions": f"-Duser.timezone=America/New_York {SHORT_LIVED}",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": events.as_uri(),
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
    }
    options = with_our_options(["--master", master, *as_options(confs)], verbose=False)

    found = main_job.play(
        home / "bin" / "spark-submit", *options, env=env, hardship="lose_executors"
    )

    main_job.check_tables(found["targets"])
    (log,) = events.glob("app-*")
    ends = [line for line in log.read_text().splitlines() if '"SparkListenerTaskEnd"' in line]
    assert {json.loads(line)["Task Info"]["Executor ID"] for line in ends} > {"0", "1"}


@pytest.fixture
def connect(serve, port, virtualenv, tmp_path):
    """Starts a server. Returns a client's Python, and its environment."""
    spark = installed_spark()
    # A client with no jars, which could not start a JVM if it tried.
    programs = virtualenv("-e", f"{ROOT}[sandbox]", "pyspark-client==4.1.*")
    binding = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
        "spark.sql.warehouse.dir": (tmp_path / "warehouse").as_uri(),
    }
    serve(
        *("connect", spark.home / "bin" / "spark-submit"),
        *as_options(launch_conf(QUICK | binding, iceberg=True, verbose=True)),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        ready="Spark Connect server started",
        env={"SPARK_HOME": spark.home},
    )
    return programs / "python", {"SPARK_REMOTE": f"sc://127.0.0.1:{port}"}


def test_the_main_job_runs_over_spark_connect(main_job, connect):
    python, env = connect

    found = main_job.play(python, env=env)

    assert found["session"] == "pyspark.sql.connect.session"
    main_job.check_tables(found["targets"])


def test_the_main_job_runs_with_the_refusals_of_serverless_compute(main_job, connect, tmp_path):
    python, env = connect

    found = main_job.play(
        python,
        env=env,
        places=in_catalog("delta", "spark_catalog"),
        afterwards=AFTERWARDS,
        hardship="refuse_as_serverless",
    )

    schema, name = tmp_path / "warehouse" / "raw.db", found["targets"]["delta"].split(".")[-1]
    assert [each.name for each in schema.iterdir()] == [name]
    main_job.check_tables({"delta": str(schema / name)})
    migrated = found["runs"]["delta"][3]["tables"][0]
    assert migrated["rows_read"] == 3  # the changes alone


def test_the_main_job_runs_on_spark_3_5(main_job, virtualenv, tmp_path):
    programs = virtualenv("-e", f"{ROOT}[sandbox]", "pyspark==3.5.10")
    (home,) = Path(programs.parent).glob("lib/*/site-packages/pyspark")

    found = main_job.play(
        programs / "python", env={"SPARK_HOME": home} | defaults_in(tmp_path, QUICK)
    )

    assert found["version"] == "3.5.10"
    main_job.check_tables(found["targets"])
