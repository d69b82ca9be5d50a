"""The two ways to the server, and what its errors mean.

The server's details quote row values, so an error shows only the parts that hold names.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from drift.codes import Code
from drift.config import Output
from drift.config.postgres import OPTIONS
from drift.errors import DriftError, StartError, TableError
from drift.target.postgres.sql import quoted, text

Connection = psycopg.Connection[tuple[Any, ...]]
_APPLICATION, _LOCK_SECONDS = "lakedrift", 60
_DEPENDENTS = ("0A000", "2BP01")


def jdbc_options(output: Output) -> dict[str, str]:
    """As properties, not in the URL, which Spark shows in its plans."""
    ours = {
        "url": "jdbc:postgresql://",
        "driver": "org.postgresql.Driver",
        "PGHOST": f"[{_host(output)}]" if ":" in _host(output) else _host(output),
        "PGPORT": str(output.port or 5432),
        "PGDBNAME": output.database,
        "user": output.user,
        "password": _password(output),
        "ApplicationName": _APPLICATION,
        "logServerErrorDetail": "false",
        "reWriteBatchedInserts": "true",
        "stringtype": "unspecified",  # Dates and times travel as text.
    }
    return {key: value for key, value in ours.items() if value} | output.options


def _host(output: Output) -> str:
    return (output.host or "").strip("[]")


def _password(output: Output) -> str | None:
    return output.password.get_secret_value() if output.password else None


@contextmanager
def connect(output: Output, about: str) -> Iterator[Connection]:
    """In a transaction that ends with nothing done, unless the block commits it."""
    options: dict[str, Any] = {"connect_timeout": 30}
    options |= {OPTIONS[key]: value for key, value in output.options.items()}
    try:
        connection = psycopg.connect(
            host=_host(output),
            port=output.port or 5432,
            dbname=output.database,
            user=output.user,
            password=_password(output),
            application_name=_APPLICATION,
            client_encoding="UTF8",
            prepare_threshold=None,  # A pooler may not keep prepared statements.
            **options,
        )
    except psycopg.Error as error:
        raise _not_connected(error, output) from None
    try:
        # A role's own defaults must not hide rows, or change how a value is spelt.
        connection.execute(
            f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL row_security = off; "
            f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'; SET LOCAL DateStyle = ISO"
        )
        yield connection
    except psycopg.Error as error:
        raise explain(error, output, about) from None
    finally:
        connection.close()


def _not_connected(error: psycopg.Error, output: Output) -> DriftError:
    place, said = f"{output.host}:{output.port or 5432}", str(error).splitlines()[0]
    if "FATAL:" in said or "password" in said:
        return StartError(
            f"PostgreSQL at {place} refused the login {output.user} to {output.database}: "
            f"{said.rpartition(': ')[2].strip()}. Check output.user, output.password, "
            "output.database and the server's pg_hba.conf."
        )
    return StartError(
        f"Cannot reach PostgreSQL at {place}: {said.rpartition('failed: ')[2]}. Check output.host, "
        "output.port and output.options, the firewall, and that the server runs."
    )


def explain(error: psycopg.Error, output: Output, about: str) -> TableError:
    state, said = error.sqlstate or "", error.diag.message_primary or "the connection was lost"
    if state == "42501":
        remedy = (
            f"{output.user} must own the table, and needs USAGE and CREATE on its schema. "
            "Row-level security must not be forced on it."
        )
    elif state in _DEPENDENTS:
        said += f" ({'; '.join((error.diag.message_detail or '').splitlines())})"
        remedy = "Drop what depends on it, run the sync, and then create that again."
    elif state.startswith("22"):
        said, remedy = f"a value is not valid (error {state})", "Correct the value or the type."
    elif state.startswith("23"):
        remedy = "Correct the rows, or drop that constraint."
    elif state.startswith("54"):
        remedy = "Leave some columns out with exclude_columns, or drop the index that is named."
    elif not state or state.startswith(("08", "40", "53", "55", "57")):
        remedy = "The next run tries again."
    else:  # Someone's trigger can put anything into its message.
        said = said if state.startswith("42") else f"error {state}"
        remedy = "The server's log has more."
    return TableError(
        f"PostgreSQL refused the work on {about}: {said}. {remedy}", Code.TARGET_REFUSED
    )


def check_schema(output: Output, schema: str) -> str:
    """Raises unless tables can be created there. Returns what was found, in words."""
    with connect(output, schema) as db:
        ((version, encoding, may_create, may_use),) = db.execute(
            "SELECT current_setting('server_version'), current_setting('server_encoding'), "
            "has_database_privilege(current_database(), 'CREATE'), (SELECT "
            "has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE') "
            f"FROM pg_namespace WHERE nspname = {text(schema)})"
        )
    user = quoted(output.user or "")
    if encoding != "UTF8":
        raise TableError(
            f"The database {output.database} has the encoding {encoding}, which cannot hold all "
            "text. Name one that was created with ENCODING 'UTF8'.",
            Code.TARGET_REFUSED,
        )
    if may_use is None and not may_create:
        raise TableError(
            f"The schema {schema} does not exist, and {output.user} may not create it. Run in "
            f"{output.database}: CREATE SCHEMA {quoted(schema)} AUTHORIZATION {user}",
            Code.TARGET_REFUSED,
        )
    if may_use is False:
        raise TableError(
            f"{output.user} may not create tables in the schema {schema}. Run in "
            f"{output.database}: GRANT USAGE, CREATE ON SCHEMA {quoted(schema)} TO {user}",
            Code.TARGET_REFUSED,
        )
    state = "can be written" if may_use else "does not exist yet; the first sync creates it"
    return f"PostgreSQL {version.split()[0]}: the schema {schema} {state}"
