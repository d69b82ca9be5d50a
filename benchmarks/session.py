"""The users' set-up: a warm session that is not ours, a catalog, and the control table in it."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import driver
from benchmarks.races import Timing
from benchmarks.server import RememberingSandbox
from drift.sandbox.client import Client
from drift.spark import jars
from drift.spark.session import DELTA_CATALOG, DELTA_EXTENSION, ICEBERG_EXTENSION

_SQLITE = "org.xerial:sqlite-jdbc:3.54.1.0"


def plain_confs(format_: str, packages: Sequence[str] = ()) -> dict[str, str]:
    """Spark's defaults, but for the numbers of partitions, which a cluster has by its size."""
    is_iceberg, cores = format_ == "iceberg", os.cpu_count() or 1
    coordinates = [*jars.coordinates_for(jars.installed_spark(), iceberg=is_iceberg), *packages]
    return {
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars.resolve(coordinates))),
        "spark.sql.extensions": DELTA_EXTENSION + f",{ICEBERG_EXTENSION}" * is_iceberg,
        "spark.sql.catalog.spark_catalog": DELTA_CATALOG,
        "spark.sql.shuffle.partitions": str(2 * cores),
        "spark.databricks.delta.snapshotPartitions": str(cores),
        "spark.ui.showConsoleProgress": "false",
    }


def _catalog(format_: str, home: Path) -> dict[str, str]:
    if format_ == "iceberg":
        return {
            "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.lake.type": "jdbc",
            "spark.sql.catalog.lake.uri": f"jdbc:sqlite:{home}/catalog.db",
            "spark.sql.catalog.lake.jdbc.schema-version": "V1",
            "spark.sql.catalog.lake.warehouse": str(home),
        }
    return {
        "spark.sql.catalogImplementation": "hive",
        "spark.hadoop.javax.jdo.option.ConnectionURL": f"jdbc:derby:{home}/metastore;create=true",
        "spark.driver.extraJavaOptions": f"-Dderby.stream.error.file={home}/derby.log",
    }


@contextmanager
def warm_session(box: RememberingSandbox, format_: str, home: Path) -> Iterator["Session"]:
    """In a process of its own, so that the server takes none of Python's time."""
    home.mkdir(parents=True, exist_ok=True)
    confs = plain_confs(format_, [_SQLITE, jars.POSTGRES_JDBC]) | _catalog(format_, home)
    confs |= {"spark.sql.warehouse.dir": home.as_uri(), "spark.driver.memory": "4g"}
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, driver.start, (confs,)) as process:
        yield Session(box, format_, home, process)


@dataclass(frozen=True)
class Session:
    """A lake is a schema. Each side has its own, and each of ours has its own control table."""

    box: RememberingSandbox
    format: str
    home: Path
    process: ProcessPoolExecutor

    @property
    def catalog(self) -> str:
        return "lake" if self.format == "iceberg" else "spark_catalog"

    def target(self, lake: str, database: str, table: str) -> str:
        return f"{self.catalog}.{lake}.{database}_dbo_{table}".lower()

    def folder(self, lake: str, database: str, table: str) -> Path:
        schema = lake if self.format == "iceberg" else f"{lake}.db"
        return self.home / schema / f"{database}_dbo_{table}".lower()

    def call(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return self.process.submit(work, *arguments).result()

    def timed(self, work: Callable[..., Any], *arguments: Any) -> Timing:
        server, logins = time.process_time(), self.box.logins.total()
        cost = self.call(driver.timed, work, *arguments)
        share = (time.process_time() - server) / cost.seconds
        return Timing(
            cost.seconds,
            cost.cpu_seconds,
            cost.jobs,
            share,
            logins=self.box.logins.total() - logins,
        )

    def ours(self, lake: str, *databases: str, **options: Any) -> Timing:
        return self.timed(driver.ours, self.settings(lake, *databases, **options))

    def turns(
        self, settings: dict[str, Any], size: int, *, stretches: int = 1, warm_ups: int = 0
    ) -> list[driver.Stretch]:
        control = self.folder(settings["output"]["schema"], "", "").with_name("control")
        server, started = time.process_time(), time.monotonic()
        found = self.call(driver.turns, settings, control, size, stretches, warm_ups)
        share = (time.process_time() - server) / (time.monotonic() - started)
        return [replace(each, turn=replace(each.turn, server_share=share)) for each in found]

    def verify(self, lake: str, database: str, *, by_value: bool) -> Timing:
        box = self.box
        box.rows_sent = box.bytes_sent = 0
        timing = self.timed(driver.verify, self.settings(lake, database), by_value)
        return replace(timing, sent=(box.rows_sent, box.bytes_sent))

    def settings(
        self,
        lake: str,
        *databases: str,
        tables: Sequence[str] = ("*",),
        control: str = "control",
        **options: Any,
    ) -> dict[str, Any]:
        output = {"format": self.format, "catalog": self.catalog, "schema": lake}
        settings = self.box.settings(databases, tables) | {"output": output}
        settings["state"] = {"table": f"{self.catalog}.{lake}.{control}"}
        for entry in settings["data_retrieval"]["databases"]:
            entry |= options
        return settings

    def hand_to_loop(self, lake: str, database: str, tables: Sequence[str]) -> None:
        """Let the loop go on with a lake of ours, from the server's present version."""
        client = Client(self.box.host, self.box.port, "sa", self.box.password)
        ((version,),) = client.rows(database, "SELECT CHANGE_TRACKING_CURRENT_VERSION()")
        (folder := self.home / "positions" / lake / database).mkdir(parents=True, exist_ok=True)
        for table in tables:
            (folder / f"{table}.position").write_text(str(version))

    def loop(self, lake: str, databases: Sequence[str], tables: Sequence[str]) -> Timing:
        self.call(driver.sql, f"CREATE SCHEMA IF NOT EXISTS {self.catalog}.{lake}")
        jobs = [
            {
                "format": self.format,
                "jdbc": self.box.jdbc(database),
                "targets": {table: self.target(lake, database, table) for table in tables},
                "positions": str(self.home / "positions" / lake / database),
            }
            for database in databases
        ]
        return self.timed(driver.loop, jobs)
