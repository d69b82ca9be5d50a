"""The commands that need no SQL Server: the demo, and the sandbox that it runs on."""

import importlib.util
import logging
import secrets
import shlex
import shutil
import sys
import tempfile
import textwrap
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

import drift
from drift.cli.common import Json, Verbose, show
from drift.cli.inspect import as_table
from drift.errors import SettingsError, StartError
from drift.reporting.results import RunResult
from drift.reporting.summary import summary
from drift.spark.session import open_session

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
        "A bit becomes text. The table stops for one run, so that the change is noticed.",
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


def require_sandbox() -> None:
    if importlib.util.find_spec("pymssql") is None:
        raise StartError(
            'Install lakedrift with its sandbox extra: pip install ".[sandbox]" in its folder.'
        )


@app.command()
def demo(
    format_: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="The lake's format.")
    ] = Format.delta,
    path: Annotated[Path | None, typer.Option(help="A new folder to keep the lake in.")] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Watch a table drift and be migrated. Needs no server."""
    if path and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise SettingsError([f"{path} is not an empty folder. Name a new one."])

    def tell(text: str) -> None:
        print(text, file=sys.stderr if as_json else sys.stdout, flush=True)

    require_sandbox()
    tell("Starting Spark and a stand-in for SQL Server. The demo takes a minute or two.")
    with open_session(None, iceberg=format_ is Format.iceberg):
        folder = path or Path(tempfile.mkdtemp(prefix="lakedrift-demo-"))
        settings, runs = play_story(format_, folder, tell=tell, verbose=verbose)
    as_expected = [run.ok for run in runs] == [succeeds for _, _, succeeds in _STORY]
    table = drift.inspect(settings, "dbo.Location")
    rows = sorted(table.rows, key=lambda row: row["LocationId"])
    # With these settings, status, history, inspect and report work on what the demo left.
    settings["source"] = {"host": "127.0.0.1"}
    (folder / "settings.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    text = (
        f"\nThe resulting table:\n{as_table(table.fields, rows)}\n\n"
        f"Next: drift inspect Location -c {shlex.quote(str(folder / 'settings.yaml'))}"
    )
    story = {"ok": as_expected, "path": folder, "runs": [r.to_dict() for r in runs], "rows": rows}
    show(story, text, as_json=as_json)
    return 0 if as_expected else 1


def play_story(
    format_: Format, folder: Path, *, tell: Callable[[str], None], verbose: bool
) -> tuple[dict[str, Any], list[RunResult]]:
    """Sync after each step of the story. Returns the settings and the runs."""
    from drift.sandbox import Sandbox
    from drift.sandbox.client import Client

    if not verbose:
        logging.getLogger("drift").setLevel(logging.WARNING)
    password, runs = secrets.token_urlsafe(), []
    with Sandbox(password=password, port=0, log_queries=False) as box:
        client = Client("127.0.0.1", box.port, "sa", password)
        client.run("master", "CREATE DATABASE SalesDb")
        client.run("SalesDb", "ALTER DATABASE SalesDb SET CHANGE_TRACKING = ON", *_SETUP)
        settings = _settings(box.port, password, format_.value, folder)
        tell(f"SalesDb.dbo.Location has 3 rows. Its {format_.title()} copy goes to {folder}")
        for number, (title, statements, _) in enumerate(_STORY, 1):
            tell("\n".join([f"\n{number}. {title}", *(f"   > {sql}" for sql in statements)]))
            client.run("SalesDb", *statements)
            runs.append(drift.sync(settings))
            tell(_outcome(runs[-1]))
    return settings, runs


def _outcome(result: RunResult) -> str:
    """The summary without its heading and its tally, which say nothing about one table."""
    width = min(100, shutil.get_terminal_size((100, 0)).columns)
    wrapper = textwrap.TextWrapper(
        width, "   ", " " * 9, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, summary(result).splitlines()[1:-1]))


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
    """Serve a small stand-in for SQL Server on 127.0.0.1."""
    require_sandbox()
    from drift.sandbox import Sandbox

    box = Sandbox(password=password, port=port, log_queries=False)
    try:
        with box, suppress(KeyboardInterrupt):
            text = f"Listening on 127.0.0.1:{box.port} (login sa, encrypt: false). Ctrl-C stops it."
            show({"host": "127.0.0.1", "port": box.port}, text, as_json=as_json)
            threading.Event().wait()
    except OSError as error:
        raise StartError(f"Cannot listen on port {port}: {error.strerror}. Try another.") from error
    return 0
