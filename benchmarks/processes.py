"""Timing whole processes, each of which starts its own Spark or needs none."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.races import Timing
from benchmarks.server import RememberingSandbox
from benchmarks.session import plain_confs

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Processes:
    """A lake is a folder under `home`."""

    box: RememberingSandbox
    format: str
    home: Path

    def folder(self, lake: str, database: str, table: str) -> Path:
        return self.home / lake / f"{database}.dbo.{table}"

    def build_class_archive(self) -> None:
        self._time([sys.executable, "-m", "drift", "class-archive"])

    def ours(self, lake: str, database: str, **variables: str) -> Timing:
        output = {"format": self.format, "path": str(self.home / lake)}
        settings = self.home / "settings.yaml"
        settings.write_text(json.dumps(self.box.settings([database]) | {"output": output}))
        return self._time([sys.executable, "-m", "drift", "sync", "-c", settings], **variables)

    def loop(self, lake: str, databases: Sequence[str], tables: Sequence[str]) -> Timing:
        (database,) = databases
        folders = {table: self.folder(lake, database, table) for table in tables}
        catalog = {
            "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.lake.type": "hadoop",
            "spark.sql.catalog.lake.warehouse": str(self.home / lake),
        }
        job = {
            "confs": plain_confs(self.format) | catalog,
            "format": self.format,
            "jdbc": self.box.jdbc(database),
            "targets": {
                table: f"delta.`{folder}`" if self.format == "delta" else f"lake.`{folder.name}`"
                for table, folder in folders.items()
            },
            "positions": str(self.home / "positions" / lake / database),
        }
        return self._time([sys.executable, HERE / "baseline.py", json.dumps(job)])

    def dlt(self, lake: str, database: str, query: str, into: str) -> Timing:
        """In an environment of its own, so that its packages stay out of ours."""
        box, venv = self.box, self.box.folder / "dlt"
        python, packages = (
            venv / "bin/python",
            ("dlt[deltalake,pyiceberg,postgres]", "connectorx", "numpy"),
        )
        if not python.exists():
            self._time(["uv", "venv", "-q", "-p", sys.executable, venv])
        self._time(["uv", "pip", "install", "-q", "-p", python, *packages])
        modules = "psycopg2" if self.format == "postgres" else "deltalake, pyiceberg.table"
        imports = [python, "-c", f"import connectorx, dlt, pyarrow, {modules}"]
        _, start = self._time(imports), self._time(imports)
        url = f"mssql://sa:{box.password}@{box.host}:{box.port}/{database}"
        load = self._time([python, HERE / "dlt_load.py", url, query, self.home / lake, into])
        # As ours is timed in a session that is warm.
        seconds, cpu_seconds = load.seconds - start.seconds, load.cpu_seconds - start.cpu_seconds
        return Timing(seconds, cpu_seconds, None, load.server_share)

    def _time(self, words: Sequence[str | Path], **variables: str) -> Timing:
        environment = {
            **os.environ,
            "TZ": "UTC",
            "SPARK_DRIVER_MEMORY": "2g",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "RUNTIME__DLTHUB_TELEMETRY": "false",
            # Every job has its modules compiled, as after an ordinary installation.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(self.box.folder / "bytecode"),
            **variables,
        }
        before = _readings()
        done = subprocess.run(words, env=environment, cwd=self.home, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{words[1]} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        wall, machine, server = (now - then for now, then in zip(_readings(), before, strict=True))
        return Timing(wall, machine - server, None, server / wall)


def _readings() -> tuple[float, float, float]:
    """The whole machine's processor time, since a JVM may outlive the process that started it."""
    machine = psutil.cpu_times()
    return time.monotonic(), machine.user + machine.nice + machine.system, time.process_time()
