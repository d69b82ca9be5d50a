import socket
from dataclasses import replace

import pytest

import drift
from drift.config import Output
from drift.errors import SettingsError, StartError, TableError
from drift.state.model import Identity
from drift.target.access import check_server
from drift.target.locate import quarantine_name, target_name

SERVER = {"format": "postgres", "host": "pg", "database": "d", "user": "u"}


def load(output=SERVER, state=None, **table):
    return drift.load_settings(
        {
            "source": {"host": "sql"},
            "output": output,
            "state": state or {"path": "state"},
            "data_retrieval": {"databases": [{"name": "Db", "tables": [{"name": "T", **table}]}]},
        }
    )


@pytest.mark.parametrize(
    ("output", "table", "words"),
    [
        (SERVER | {"host": None}, {}, "output.host: format: postgres needs this"),
        (SERVER | {"path": "lake"}, {}, "output.path: this is not for format: postgres"),
        ({"path": "lake", "user": "u"}, {}, "output.user: this is only for format: postgres"),
        (SERVER | {"schema": "s" * 64}, {}, "at most 63 bytes"),
        (SERVER | {"options": {"sslmod": "require"}}, {}, "Did you mean sslmode"),
        (SERVER, {"partition_by": "day"}, "partition_by: this is not for format: postgres"),
        ({"path": "lake"}, {"type_overrides": {"doc": "jsonb"}}, "jsonb is only for format"),
    ],
)
def test_settings_that_do_not_suit_the_format_are_named(output, table, words):
    with pytest.raises(SettingsError, match=words):
        load(output, **table)


def test_postgres_own_names_for_types_are_taken():
    given = {"a": "numeric(18,4)", "b": "TEXT", "c": "timestamptz", "d": "double precision"}
    (entry,) = load(type_overrides=given).databases[0].tables
    assert list(entry.type_overrides.values()) == ["decimal(18,4)", "string", "timestamp", "double"]


def test_the_password_is_a_secret():
    settings = load(SERVER | {"password": "hunter2"})
    assert (
        "hunter2" not in f"{settings!r} {settings.model_dump_json()} {settings.redact('hunter2')}"
    )


def test_names_fit_and_stay_apart():
    output, origin = Output(**SERVER), ("Db", "dbo", "Order Details")
    assert target_name(output, origin, None) == "public.db_dbo_order_details"
    assert target_name(output, origin, "Raw.Customers") == "Raw.customers"
    long = [target_name(output, ("Db", "dbo", "x" * 70 + end), None) for end in "ab"]
    names = {*long, *(quarantine_name(Identity(name)) for name in long)}
    assert [len(name.removeprefix("public.")) for name in names] == [63] * 4


def test_an_absent_server_a_refused_login_and_a_missing_grant_each_say_so(postgres, schema):
    def check(server):
        return check_server(Output(**server.output(schema)))

    user = postgres.new_user()
    with socket.socket() as closed, pytest.raises(StartError, match="Cannot reach PostgreSQL at"):
        closed.bind(("127.0.0.1", 0))
        check(replace(user, host="127.0.0.1", port=closed.getsockname()[1]))
    with pytest.raises(StartError, match=f"refused the login {user.user}") as refusal:
        check(replace(user, password="hunter2"))
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(TableError, match=f'CREATE SCHEMA "{schema}" AUTHORIZATION'):
        check(user)
    postgres.sql(f"CREATE SCHEMA {schema}")
    with pytest.raises(TableError, match="GRANT USAGE, CREATE") as refusal:
        check(user)
    postgres.sql(str(refusal.value).rpartition(": ")[2])
    assert check(user).endswith("can be written")
