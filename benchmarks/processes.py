"""Timing whole processes against one server."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.server import RememberingSandbox
from drift.engine import jars
from drift.engine.session import DELTA_EXTENSION, ICEBERG_EXTENSION

HERE = Path(__file__).parent
# Above this share, the server was working out its answers, and the process is timed again.
_SERVER_SHARE = 0.15
_RETIMINGS = 3


@dataclass(frozen=True)
class Timing:
    seconds: float
    server_share: float  # the server's CPU time, of that wall time
    profile: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Bench:
    box: RememberingSandbox
    lakes: Path
    scratch: Path
    features: tuple[str, ...] = ()
    repeats: int = 1  # the median counts
    variables: Mapping[str, str] = field(default_factory=dict)

    def lake(self, who: str, database: str, format_: str) -> Path:
        return self.lakes / f"{who}-{database}-{format_}"

    def settings(self, database: str, format_: str) -> Path:
        login = {"user": "sa", "password": self.box.password, "options": {"encrypt": False}}
        lake = self.lake("ours", database, format_)
        settings = {
            "source": {"host": self.box.host, "port": self.box.port, **login},
            "output": {"format": format_, "path": str(lake), "features": self.features},
            "data_retrieval": {
                "on_schema_drift_action": "migrate_target",
                "on_schema_drift_action_handling": "do_schema_drift_action",
                "databases": [{"name": database, "tables": ["dbo.*"]}],
            },
        }
        path = self.scratch / f"{lake.name}.yaml"
        path.write_text(json.dumps(settings))
        return path

    def ours(self, database: str, format_: str, command: str = "sync") -> Timing:
        words = (self._profile, command, "-c", self.settings(database, format_))
        lake = self.lake("ours", database, format_)
        return self._time([sys.executable, HERE / "profiled.py", *words], lake)

    def ours_untimed(self, database: str, format_: str, *, runs: int = 1) -> None:
        code = f"import drift, sys\nfor _ in range({runs}): assert drift.sync(sys.argv[1]).ok"
        self._run([sys.executable, "-c", code, self.settings(database, format_)])

    def build_class_archive(self) -> None:
        self._run([Path(sys.executable).with_name("drift"), "class-archive"])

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
        return self._time([sys.executable, HERE / "baseline.py", json.dumps(job)], lake)

    def dlt(self, database: str, format_: str, table: str) -> Timing:
        """In an environment of its own, so that its packages stay out of ours."""
        home = self.box.folder / "dlt"
        python, packages = home / "bin/python", ("dlt[deltalake,pyiceberg]", "connectorx", "numpy")
        if not python.exists():
            self._run(["uv", "venv", "-q", "-p", sys.executable, home])
        self._run(["uv", "pip", "install", "-q", "-p", python, *packages])
        self._run([python, "-c", "import connectorx, deltalake, dlt, pyiceberg.table"])
        url = f"mssql://sa:{self.box.password}@{self.box.host}:{self.box.port}/{database}"
        lake = self.lake("dlt", database, format_)
        return self._time([python, HERE / "dlt_load.py", url, table, lake, format_], lake)

    @property
    def _profile(self) -> Path:
        return self.scratch / "profile.json"

    def _time(self, words: Sequence[str | Path], lake: Path) -> Timing:
        """Every attempt starts from the lake as it is now."""
        lake.mkdir(parents=True, exist_ok=True)
        before = shutil.copytree(lake, self.scratch / "before")
        timings: list[Timing] = []
        for attempt in range(self.repeats + _RETIMINGS):
            if attempt:
                shutil.rmtree(lake)
                shutil.copytree(before, lake)
            timing = self._time_once(words)
            if timing.server_share < _SERVER_SHARE:
                timings.append(timing)
            if len(timings) == self.repeats:
                shutil.rmtree(before)
                return sorted(timings, key=lambda each: each.seconds)[self.repeats // 2]
        raise RuntimeError(f"{words[1]} never had the machine to itself: {timing}")

    def _time_once(self, words: Sequence[str | Path]) -> Timing:
        self._profile.unlink(missing_ok=True)
        wall, server = time.monotonic(), time.process_time()
        self._run(words)
        seconds = time.monotonic() - wall
        timing = Timing(seconds, (time.process_time() - server) / seconds)
        if self._profile.exists():
            return replace(timing, profile=json.loads(self._profile.read_text()))
        return timing

    def _run(self, words: Sequence[str | Path]) -> None:
        environment = {
            **os.environ,
            "TZ": "UTC",
            "SPARK_DRIVER_MEMORY": "2g",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "RUNTIME__DLTHUB_TELEMETRY": "false",
            # Every job has its modules compiled, as after an ordinary installation.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(self.box.folder / "bytecode"),
            **self.variables,
        }
        done = subprocess.run(
            words, env=environment, cwd=self.scratch, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{words[1]} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
