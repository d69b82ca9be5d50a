"""Connections to the server, through psycopg and through JDBC, and what its errors mean.

The server's details quote row values, so an error shows only the parts that hold names.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.sql import SQL, Composable, Identifier, Literal

from drift.codes import Code
from drift.config import Output
from drift.config.postgres import OPTIONS
from drift.errors import DriftError, StartError, TableError
from drift.target.postgres import tls
from drift.target.postgres.names import TableName

Connection = psycopg.Connection[tuple[Any, ...]]
_APPLICATION = "lakedrift"
# A role's or a database's own defaults must not hide rows, round a value or change its spelling.
# Each transaction begins with this, since a pooler may give it another session than the last.
SESSION = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL row_security = off; "
    "SET LOCAL lock_timeout = '60s'; SET LOCAL extra_float_digits = 3; SET LOCAL DateStyle = ISO; "
    "SET LOCAL IntervalStyle = postgres; SET LOCAL TimeZone = 'UTC'; SET LOCAL bytea_output = hex"
)
# The SQLSTATEs for a change that a view or another dependent object forbids.
_DEPENDENTS = ("0A000", "2BP01")


def jdbc_options(output: Output) -> dict[str, str]:
    """The login is kept out of the URL, since Spark shows the URL in its plans."""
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
        "prepareThreshold": "0",  # A pooler may not keep prepared statements.
        "reWriteBatchedInserts": "true",
        "stringtype": "unspecified",  # Dates and times travel as text.
    }
    return {key: value for key, value in ours.items() if value} | tls.for_jdbc(output)


def _host(output: Output) -> str:
    return (output.host or "").strip("[]")


def _password(output: Output) -> str | None:
    return output.password.get_secret_value() if output.password else None


@contextmanager
def connect(output: Output, about: str) -> Iterator[Connection]:
    """Opens a transaction, which is rolled back unless the block commits it."""
    options: dict[str, Any] = {"connect_timeout": 30}
    options |= {OPTIONS[key]: value for key, value in tls.for_libpq(output).items()}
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
        connection.execute(SESSION)
        yield connection
    except psycopg.Error as error:
        raise explain(error, output, about) from None
    finally:
        connection.close()


def alter_table(db: Connection, table_name: TableName, *clauses: Composable) -> None:
    db.execute(SQL("ALTER TABLE {} {}").format(table_name, SQL(", ").join(clauses)))


def _not_connected(error: psycopg.Error, output: Output) -> DriftError:
    place, said = f"{output.host}:{output.port or 5432}", str(error).splitlines()[0]
    # A name may have several addresses, and then the error has a line for each.
    for line in str(error).splitlines():
        if remedy := tls.remedy_for(line):
            why = line.partition(" failed: ")[2].rpartition(" failed: ")[2] or line
            return StartError(f"PostgreSQL at {place} could not be verified: {why}. {remedy}")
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


def explain(error: psycopg.Error, output: Output, about: str, own_remedy: str = "") -> TableError:
    state, said = error.sqlstate or "", error.diag.message_primary or "the connection was lost"
    code, details = Code.TARGET_REFUSED, (error.diag.message_detail or "").splitlines()
    if "PL/" in (error.diag.context or ""):
        # Someone's function can put anything into its message, under any state.
        said, details = f"error {state} in a function or a trigger", []
    if isinstance(error, psycopg.DataError) and not state:  # psycopg itself refused to send it.
        said, remedy = "a name or a comment has the character NUL", "Correct it in the source."
    elif state == "42501":
        remedy = (
            f"{output.user} must own the table, and needs USAGE and CREATE on its schema. "
            "Row-level security must not be forced on it."
        )
    elif state in _DEPENDENTS:
        said += f" ({'; '.join(details)})" * bool(details)
        remedy = "Nothing was changed. Change or drop what depends on it, and run this again."
    elif state.startswith("22"):
        said, remedy = f"a value is not valid (error {state})", "Correct the value or the type."
    elif state.startswith("23"):
        remedy = "Correct the rows, or drop that constraint."
    elif state.startswith("54"):
        remedy = "Leave some columns out with exclude_columns, or drop the index that is named."
    elif not state or state.startswith(("08", "40", "53", "55", "57")):
        remedy, code = "The next run tries again.", Code.PASSING_FAILURE
    else:
        said = said if state.startswith("42") else f"error {state}"
        remedy = "The server's log has more."
    remedy = remedy if code is Code.PASSING_FAILURE else own_remedy or remedy
    return TableError(f"PostgreSQL refused the work on {about}: {said}. {remedy}", code)


def check_schema(output: Output, schema: str) -> str:
    """Raises unless tables can be created there. Returns what was found, in words."""
    with connect(output, schema) as db:
        ((version, encoding, may_create, may_use),) = db.execute(
            SQL(
                "SELECT current_setting('server_version'), current_setting('server_encoding'), "
                "has_database_privilege(current_database(), 'CREATE'), (SELECT "
                "has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE') "
                "FROM pg_namespace WHERE nspname = {})"
            ).format(Literal(schema))
        )
    names = Identifier(schema), Identifier(output.user or "")
    if encoding != "UTF8":
        raise TableError(
            f"The database {output.database} has the encoding {encoding}, which cannot hold all "
            "text. Name one that was created with ENCODING 'UTF8'.",
            Code.TARGET_REFUSED,
        )
    if may_use is None and not may_create:
        create = SQL("CREATE SCHEMA {} AUTHORIZATION {}").format(*names)
        raise TableError(
            f"The schema {schema} does not exist, and {output.user} may not create it. Run in "
            f"{output.database}: {create.as_string()}",
            Code.TARGET_REFUSED,
        )
    if may_use is False:
        grant = SQL("GRANT USAGE, CREATE ON SCHEMA {} TO {}").format(*names)
        raise TableError(
            f"{output.user} may not create tables in the schema {schema}. Run in "
            f"{output.database}: {grant.as_string()}",
            Code.TARGET_REFUSED,
        )
    state = "can be written" if may_use else "does not exist yet; the first sync creates it"
    return f"PostgreSQL {version.split()[0]}: the schema {schema} {state}"
