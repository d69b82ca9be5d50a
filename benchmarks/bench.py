"""Timing whole processes against one server, and checking that they wrote the same rows."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.table import StaticTable

from benchmarks.server import RememberingSandbox, forget
from drift.engine import jars
from drift.engine.session import DELTA_EXTENSION, ICEBERG_EXTENSION
from drift.sandbox.client import Client

HERE = Path(__file__).parent
# Above this share, the server was working out its answers, and the process is timed again.
_SERVER_SHARE = 0.08


@dataclass(frozen=True)
class Timing:
    seconds: float
    server_share: float  # the server's CPU time, of that wall time


@dataclass
class Bench:
    box: RememberingSandbox
    folder: Path

    def sql(self, database: str, *statements: str) -> None:
        Client(self.box.host, self.box.port, "sa", self.box.password).run(database, *statements)
        forget(database)

    def lake(self, who: str, database: str, format_: str) -> Path:
        return self.folder / f"{who}-{database}-{format_}"

    def settings(self, database: str, format_: str) -> Path:
        login = {"user": "sa", "password": self.box.password, "options": {"encrypt": False}}
        lake = self.lake("ours", database, format_)
        settings = {
            "source": {"host": self.box.host, "port": self.box.port, **login},
            "output": {"format": format_, "path": str(lake), "features": ["deletion_vectors"]},
            "data_retrieval": {
                "on_schema_drift_action": "migrate_target",
                "on_schema_drift_action_handling": "do_schema_drift_action",
                "databases": [{"name": database, "tables": ["dbo.*"]}],
            },
        }
        path = lake.with_suffix(".yaml")
        path.write_text(json.dumps(settings))
        return path

    def ours(self, database: str, format_: str, command: str = "sync") -> Timing:
        words = [
            sys.executable,
            "-m",
            "drift",
            command,
            "-c",
            str(self.settings(database, format_)),
        ]
        return self.time(words, self.lake("ours", database, format_))

    def baseline(
        self,
        database: str,
        format_: str,
        tables: Sequence[str],
        task: str = "sync",
        who: str = "baseline",
    ) -> Timing:
        lake = self.lake(who, database, format_)
        coordinates = jars.coordinates_for(jars.installed_spark(), iceberg=format_ == "iceberg")
        job = {
            "task": task,
            "database": database,
            "format": format_,
            "tables": list(tables),
            "lake": str(lake),
            "jars": [str(path) for path in jars.resolve(coordinates)],
            "extensions": DELTA_EXTENSION + (f",{ICEBERG_EXTENSION}" * (format_ == "iceberg")),
            "jdbc": {
                "url": f"jdbc:sqlserver://{self.box.host}:{self.box.port};encrypt=false",
                "driver": "com.microsoft.sqlserver.jdbc.SQLServerDriver",
                "databaseName": database,
                "user": "sa",
                "password": self.box.password,
            },
        }
        return self.time([sys.executable, str(HERE / "baseline.py"), json.dumps(job)], lake)

    def dlt(self, database: str, format_: str, table: str) -> Timing:
        """In an environment of its own, so that its packages stay out of ours."""
        python, lake = self.folder / "dlt/bin/python", self.lake("dlt", database, format_)
        if not python.exists():
            packages = ["dlt[deltalake,pyiceberg]", "connectorx", "numpy"]
            subprocess.run(
                ["uv", "venv", "-q", "-p", sys.executable, python.parents[1]], check=True
            )
            subprocess.run(
                ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", python, *packages],
                check=True,
            )
        url = f"mssql://sa:{self.box.password}@{self.box.host}:{self.box.port}/{database}"
        timing = self.time(
            [str(python), str(HERE / "dlt_load.py"), url, table, str(lake), format_], lake
        )
        return timing

    def time(self, words: Sequence[str], lake: Path) -> Timing:
        lake.mkdir(exist_ok=True)
        before = self.folder / "before"
        shutil.copytree(lake, before)
        environment = os.environ | {
            "TZ": "UTC",
            "SPARK_DRIVER_MEMORY": "2g",
            "SPARK_LOCAL_IP": "127.0.0.1",
        }
        environment["RUNTIME__DLTHUB_TELEMETRY"] = "false"
        try:
            for is_last in (False, True):
                wall, server = time.monotonic(), time.process_time()
                done = subprocess.run(
                    words, env=environment, cwd=self.folder, capture_output=True, text=True
                )
                seconds = time.monotonic() - wall
                if done.returncode:
                    raise RuntimeError(f"{words[1]} failed:\n{done.stdout}{done.stderr[-3000:]}")
                timing = Timing(seconds, (time.process_time() - server) / seconds)
                if is_last or timing.server_share < _SERVER_SHARE:
                    break
                shutil.rmtree(lake)
                shutil.copytree(before, lake)
        finally:
            shutil.rmtree(before)
        return timing

    def require_same_rows(self, database: str, format_: str, tables: Sequence[str]) -> None:
        for table in tables:
            ours, theirs = (
                _read(self.lake(who, database, format_) / f"{database}.dbo.{table}", format_)
                for who in ("ours", "baseline")
            )
            if not ours.equals(theirs.cast(ours.schema)):
                raise RuntimeError(f"{database}.dbo.{table} differs between the two jobs.")


def _read(path: Path, format_: str) -> pa.Table:
    if format_ == "iceberg":
        return StaticTable.from_metadata(str(path)).scan().to_arrow().sort_by("id")
    reader = QueryBuilder().register("t", DeltaTable(path)).execute("SELECT * FROM t ORDER BY id")
    return pa.table(reader.read_all())
