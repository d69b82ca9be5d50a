"""The server that tests read from: a real one if there is one, or else the sandbox."""

import os
import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import unquote, urlsplit

import pymssql
import pytest

from drift.sandbox import Sandbox
from drift.sandbox.client import Client

IMAGE = "mcr.microsoft.com/mssql/server:2022-latest"


def bracket(name: str) -> str:
    return f"[{name.replace(']', ']]')}]"


def text(value: str) -> str:
    return "N'" + value.replace("'", "''") + "'"


@dataclass(frozen=True)
class SqlServer(Client):
    box: Sandbox | None = None

    @property
    def sandbox(self) -> Sandbox:
        if self.box is None:
            pytest.skip("needs the sandbox's hooks")
        return self.box

    def now(self) -> datetime:
        """By the server's clock, which a test may have moved."""
        ((text,),) = self.rows("master", "SELECT CONVERT(varchar(26), SYSUTCDATETIME(), 121)")
        return datetime.fromisoformat(f"{text}Z")

    def source_settings(self) -> dict[str, Any]:
        options = {"encrypt": False} if self.box else {"trustServerCertificate": True}
        login = {"user": self.user, "password": self.password}
        return {"host": self.host, "port": self.port, **login, "options": options}

    def create_database(self, name: str, change_tracking: bool = True, cdc: bool = False) -> str:
        """Make an empty database. One of that name is an error: it may be somebody's."""
        database = bracket(name)
        # As on the sandbox, a reader then does not wait for a test's open transaction.
        options = ["READ_COMMITTED_SNAPSHOT ON"] + ["CHANGE_TRACKING = ON"] * change_tracking
        self.run(
            "master",
            f"CREATE DATABASE {database}",
            *(f"ALTER DATABASE {database} SET {option}" for option in options),
        )
        if cdc:
            self.run(name, "EXEC sys.sp_cdc_enable_db")
        return name


def docker_runs() -> bool:
    if not shutil.which("docker"):
        return False
    return subprocess.run(["docker", "info"], capture_output=True, timeout=60).returncode == 0


@contextmanager
def _container(password: str) -> Iterator[SqlServer]:
    from testcontainers.core.container import DockerContainer

    container = DockerContainer(IMAGE).with_exposed_ports(1433)
    # The Agent runs CDC's capture job.
    container.with_envs(ACCEPT_EULA="Y", MSSQL_SA_PASSWORD=password, MSSQL_AGENT_ENABLED="true")
    with container:
        host, port = container.get_container_host_ip(), int(container.get_exposed_port(1433))
        server, deadline = SqlServer(host, port, "sa", password), time.monotonic() + 180
        while True:
            try:
                server.run("master", "SELECT 1")
                break
            except pymssql.Error:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)
        yield server


@pytest.fixture(scope="session")
def sqlserver() -> Iterator[SqlServer]:
    password = f"Pw1-{secrets.token_hex(8)}"
    if given := os.environ.get("DRIFT_TEST_SQLSERVER"):
        url = urlsplit(given)
        if url.scheme != "mssql" or not (url.hostname and url.username and url.password):
            pytest.fail("DRIFT_TEST_SQLSERVER must look like mssql://user:password@host:port")
        yield SqlServer(
            url.hostname, url.port or 1433, unquote(url.username), unquote(url.password)
        )
    elif docker_runs():
        with _container(password) as server:
            yield server
    else:
        with Sandbox(password=password) as box:
            yield SqlServer(box.host, box.port, box.user, password, box)
