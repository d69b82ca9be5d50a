"""The texts are SQL Server's and mssql-jdbc's, in the wrapping that Py4J gives them."""

import pytest

from drift.config import Source
from drift.errors import SchemaMoved, StartError, TableError
from drift.source.sqlserver.failures import Denied, Transient, Unreachable, explain

SOURCE = Source(host="sql.example.com", user="reader")
NO_TLS = (
    "The driver could not establish a secure connection to SQL Server by using Secure Sockets "
    "Layer (SSL) encryption."
)
DENIED = "The {} permission was denied on the object '{}', database 'Shop', schema '{}'."
CONVERSION = "Conversion failed when converting the varchar value '{}' to data type int."


def explained(message):
    text = (
        "An error occurred while calling o1.jdbc.\n"
        f": com.microsoft.sqlserver.jdbc.SQLServerException: {message}\n"
        "\tat com.microsoft.sqlserver.jdbc.SQLServerException.makeFromDatabaseError"
    )
    return explain(RuntimeError(text), SOURCE, "Shop")


CASES = {
    "18456": ("Login failed for user 'reader'. ClientConnectionId:1f", StartError, "password"),
    "4060": (
        'Cannot open database "Shop" requested by the login. The login failed.',
        *(Denied, "CREATE USER [reader]"),
    ),
    "certificate": (f'{NO_TLS} Error: "PKIX path building failed".', StartError, "trustStore"),
    "no TLS": (
        f"{NO_TLS} The application requested encryption but the server is not configured to "
        "support SSL.",
        *(StartError, "refused TLS"),
    ),
    "closed port": (
        "The TCP/IP connection to the host sql.example.com, port 1433 has failed. Error: "
        '"Connection refused. Verify the connection properties.".',
        *(Unreachable, "Cannot reach"),
    ),
    "229": (DENIED.format("SELECT", "T", "dbo"), Denied, "GRANT SELECT ON [dbo].[T] TO [reader]"),
    "229, tracking": (
        DENIED.format("VIEW CHANGE TRACKING", "T", "dbo"),
        *(Denied, "GRANT VIEW CHANGE TRACKING ON [dbo].[T]"),
    ),
    "229, CDC": (DENIED.format("SELECT", "change_tables", "cdc"), Denied, "ON SCHEMA::cdc"),
    "207": ("Invalid column name 'mail'.", SchemaMoved, "mail"),
    "208": ("Invalid object name 'dbo.T'.", SchemaMoved, "dbo.T"),
    "22105": ("Change tracking is not enabled on table 'T'.", SchemaMoved, "not enabled"),
    "102": ("Incorrect syntax near '='.", TableError, "where"),
    "time-out": ("The query has timed out.", TableError, "query_timeout"),
    "1205": (
        "Transaction (Process ID 52) was deadlocked on lock resources with another process and "
        "has been chosen as the deadlock victim. Rerun the transaction.",
        *(Transient, "tries again"),
    ),
    "1222": ("Lock request time out period exceeded.", Transient, "tries again"),
    "40613": ("Database 'Shop' on server 's' is not currently available.", Transient, "again"),
    "cut off": (
        "SQL Server returned an incomplete response. The connection has been closed.",
        *(Transient, "tries again"),
    ),
    "10929": (
        "Resource ID: 1. The request minimum guarantee is 0, maximum limit is 200 and the current "
        "usage for the database is 90. However, the server is currently too busy to support "
        "requests greater than 90 for this database.",
        *(Transient, "tries again"),
    ),
    "ssL in a column": ("Invalid column name 'AddressLine2'.", SchemaMoved, "AddressLine2"),
    "a table of certificates": (
        DENIED.format("SELECT", "Certificate", "dbo"),
        Denied,
        "GRANT SELECT",
    ),
}


@pytest.mark.parametrize(("message", "kind", "words"), CASES.values(), ids=CASES)
def test_a_server_s_error_is_classed_and_explained(message, kind, words):
    error = explained(message)
    assert type(error) is kind
    assert words in str(error)


WITH_VALUES = {
    "245": CONVERSION.format("4711"),
    "245, with a quote": CONVERSION.format("it's 4711"),
    "248": "The conversion of the varchar value '47110000000' overflowed an int column.",
    "220": "Arithmetic overflow error for data type tinyint, value = 4711.",
    "two lines": (CONVERSION.format("Flat 4711\nLondon")),
    "words of a passing failure": (CONVERSION.format("item 4711 is no longer available")),
}


@pytest.mark.parametrize("message", WITH_VALUES.values(), ids=WITH_VALUES)
def test_no_row_value_is_passed_on(message):
    shown = str(explained(message))
    assert shown.startswith("SQL Server says: ")
    assert "4711" not in shown


def test_a_missing_driver_is_named():
    error = RuntimeError("ClassNotFoundException: com.microsoft.sqlserver.jdbc.SQLServerDriver")
    assert "mssql-jdbc" in str(explain(error, SOURCE, "Shop"))
