"""The commands that need no SQL Server: the demo, and the sandbox that it runs on."""

import logging
import secrets
import tempfile
import threading
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
import yaml

import drift
from drift.cli.common import Json, Verbose, show
from drift.cli.inspecting import as_table
from drift.errors import SettingsError, StartError
from drift.reporting.summary import summary

if TYPE_CHECKING:
    from drift.sandbox import Sandbox

app = typer.Typer()

_SETUP = (
    "CREATE TABLE dbo.Location (LocationId int PRIMARY KEY, City nvarchar(40), "
    "GeocodeValidated bit)",
    "INSERT INTO dbo.Location VALUES (1, N'Oslo', 1), (2, N'Lima', 0), (3, N'Pune', 1)",
    "ALTER TABLE dbo.Location ENABLE CHANGE_TRACKING",
)
# What happens in SQL Server before each run, and whether that run should succeed.
_STORY = (
    ("The first run loads the table.", (), True),
    (
        "A column is added. SQL Server fills the old rows, and reports no change for them.",
        ("ALTER TABLE dbo.Location ADD Active bit NOT NULL DEFAULT 1",),
        True,
    ),
    (
        "A bit becomes text. The table fails once, so that somebody hears of it.",
        (
            "ALTER TABLE dbo.Location ALTER COLUMN GeocodeValidated varchar(10)",
            "INSERT INTO dbo.Location VALUES (4, N'Accra', 'pending', 0)",
        ),
        False,
    ),
    (
        "The next run migrates the target and catches up.",
        ("UPDATE dbo.Location SET GeocodeValidated = 'manual' WHERE LocationId = 2",),
        True,
    ),
)


class Format(StrEnum):
    delta = "delta"
    iceberg = "iceberg"


def _new_sandbox(password: str, port: int) -> "Sandbox":
    try:
        import pymssql  # noqa: F401

        from drift.sandbox import Sandbox
    except ImportError as error:
        raise StartError('This needs the sandbox: pip install "lakedrift[sandbox]"') from error
    return Sandbox(password=password, port=port, log_queries=False)


@app.command()
def demo(
    format_: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.delta,
    path: Annotated[Path | None, typer.Option(help="A new folder to keep the lake in.")] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Watch a table drift and be migrated, with no settings and no server."""
    if path and path.exists() and any(path.iterdir()):
        raise SettingsError([f"{path} is not empty. Name a new folder."])
    folder = path or Path(tempfile.mkdtemp(prefix="lakedrift-demo-"))
    tell = logging.getLogger("drift.demo").warning if as_json else print
    if not verbose:
        logging.getLogger("drift").setLevel(logging.WARNING)
    password, runs, as_expected = secrets.token_urlsafe(), [], True
    with _new_sandbox(password, 0) as box:
        from drift.sandbox.client import Client

        client = Client("127.0.0.1", box.port, "sa", password)
        client.run("master", "CREATE DATABASE SalesDb")
        client.run("SalesDb", "ALTER DATABASE SalesDb SET CHANGE_TRACKING = ON", *_SETUP)
        settings = _settings(box.port, password, format_.value, folder)
        tell("A stand-in for SQL Server holds SalesDb.dbo.Location. Starting Spark ...")
        for number, (title, statements, succeeds) in enumerate(_STORY, 1):
            tell("\n".join([f"\n{number}. {title}", *(f"   > {sql}" for sql in statements)]))
            client.run("SalesDb", *statements)
            runs.append(drift.sync(settings))
            tell(summary(runs[-1]))
            as_expected &= runs[-1].ok == succeeds
    table = drift.inspect(settings, "dbo.Location")
    rows = sorted(table.rows, key=lambda row: row["LocationId"])
    # With these settings, status, history, inspect and report work on what the demo left.
    settings["source"] = {"host": "127.0.0.1"}
    (folder / "settings.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    text = (
        f"\nThe resulting table:\n{as_table(table.fields, rows)}\n\n"
        f"Next: drift inspect Location -c {folder / 'settings.yaml'}"
    )
    story = {"ok": as_expected, "path": folder, "runs": [r.to_dict() for r in runs], "rows": rows}
    show(story, text, as_json=as_json)
    return 0 if as_expected else 1


def _settings(port: int, password: str, format_: str, folder: Path) -> dict[str, Any]:
    login = {"user": "sa", "password": password, "options": {"encrypt": False}}
    return {
        "source": {"host": "127.0.0.1", "port": port, **login},
        "output": {"format": format_, "path": str(folder.absolute() / "lake")},
        "data_retrieval": {
            "on_schema_drift_action": "migrate_target",
            "on_schema_drift_action_handling": "fail_once",
            "databases": [{"name": "SalesDb", "tables": ["dbo.*"]}],
        },
    }


@app.command()
def sandbox(
    password: Annotated[str, typer.Option(help="Of the login sa.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 1433,
    as_json: Json = False,
) -> int:
    """Serve a small stand-in for SQL Server on 127.0.0.1, until interrupted."""
    try:
        with _new_sandbox(password, port) as box, suppress(KeyboardInterrupt):
            text = f"Listening on 127.0.0.1:{box.port} (login sa, encrypt: false). Ctrl-C stops it."
            show({"host": "127.0.0.1", "port": box.port}, text, as_json=as_json)
            threading.Event().wait()
    except OSError as error:
        raise StartError(f"Cannot listen on port {port}: {error.strerror}. Try another.") from error
    return 0
