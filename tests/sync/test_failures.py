"""Servers, logins and connections that fail, and being a good guest."""

import logging
import socket
from pathlib import Path
from uuid import uuid4

import pytest

import drift
from tests.support import lake
from tests.support.story import Table, fine

PASSWORD = "Aa1; } = % $ x"


def as_reader(t, *grants):
    """Settings for a new login that has these grants."""
    login = f"reader_{uuid4().hex[:8]}"
    t.server.run("master", f"CREATE LOGIN {login} WITH PASSWORD = '{PASSWORD}'")
    t.sql(f"CREATE USER {login} FOR LOGIN {login}", *(f"GRANT {g} TO {login}" for g in grants))
    settings = t.all_settings()
    settings["source"] |= {"user": login, "password": PASSWORD}
    return login, settings


def test_a_cut_connection_is_retried_and_then_fails_cleanly(table):
    t = table("iceberg", "Cut", read="full")
    t.create("id int PRIMARY KEY, n int")
    t.sql("INSERT INTO {t} SELECT value, 0 FROM GENERATE_SERIES(1, 5000)")
    read = r"AS c0.*\[Cut\]"
    t.box.cut_connection(read, after_rows=2500)
    assert fine(t.run(drift.sync)).rows_written == 5000

    t.sql("UPDATE {t} SET n = 1")
    settings, version = t.all_settings(), t.version()
    settings["source"]["retries"] = 1
    t.box.cut_connection(read, after_rows=2500, times=2)
    assert "The next run tries again" in drift.sync(settings, spark=t.spark).tables[0].error
    assert t.version() == version

    for number, reads in ((1205, 2), (229, 1)):
        t.box.fail_query(read, number)
        t.forget_queries()
        assert t.run(drift.plan).ok == (number == 1205)
        assert len(t.reads()) == reads


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"password": "wrong"}, "refused the login sa. Check source.user and source.password"),
        ({"options": {"encrypt": True}}, "refused TLS.*encrypt: false"),
        ({"port": None, "login_timeout": 1}, "Cannot reach SQL Server at 127.0.0.1:"),
    ],
)
def test_a_server_that_cannot_be_used_stops_the_run_in_one_line(table, change, message):
    t = table()
    if not t.server.box:
        pytest.skip("the messages name the sandbox's login, address and lack of TLS")
    settings = t.all_settings()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings["source"] |= {
            key: value or closed.getsockname()[1] for key, value in change.items()
        }
        with pytest.raises(drift.StartError, match=message) as raised:
            drift.sync(settings, spark=t.spark)

    assert "\n" not in str(raised.value)
    assert not Path(t.path).exists()


def test_a_missing_grant_is_named_and_the_password_is_written_nowhere(table, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "drift")
    t = table("iceberg", "Orders")
    t.create(
        "id int PRIMARY KEY, mail varchar(20) MASKED WITH (FUNCTION = 'default()')", "(1, 'a@b')"
    )
    login, settings = as_reader(t, "SELECT ON dbo.Orders")
    settings["data_retrieval"]["databases"][0]["tables"] = ["dbo.Ord*"]
    texts = []

    def sync():
        run = drift.sync(settings, spark=t.spark)
        texts.append(str(run.to_dict()))
        return run.tables[-1]

    for grant in (
        f"GRANT VIEW CHANGE TRACKING ON [dbo].[Orders] TO [{login}]",
        f"GRANT UNMASK TO [{login}]",
    ):
        assert grant in sync().error
        t.sql(grant)
    fine(sync())
    assert t.rows() == [(1, "a@b")]

    t.sql(
        f"REVOKE SELECT ON {{t}} FROM {login}", f"REVOKE VIEW CHANGE TRACKING ON {{t}} FROM {login}"
    )
    assert "dropped or not visible" in sync().error
    assert t.rows() == [(1, "a@b")]
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    # Compression would hide a password from a search of the files.
    control = str(lake.read_rows("delta", tmp_path / "lake/_drift"))
    assert "GRANT UNMASK" in control
    assert PASSWORD not in caplog.text + "".join(texts) + stored.decode("latin-1") + control


def test_one_failure_never_stops_the_others(table):
    t = table("iceberg", "Orders")
    t.create("id int PRIMARY KEY, n int", "(1, 1)")
    t.sql("CREATE TABLE dbo.Notes (body varchar(20))", "INSERT INTO dbo.Notes VALUES ('private')")
    settings = t.all_settings()
    databases = settings["data_retrieval"]["databases"]
    databases[0]["tables"] += ["dbo.Odrer*", {"name": "dbo.Notes", "where": "body = 1"}]
    databases.append({"name": "Missing", "tables": ["*"]})

    run = drift.sync(settings, spark=t.spark)

    errors = {result.table.removeprefix(t.database): result.error for result in run.tables}
    assert errors.pop(".dbo.Orders") is None
    assert "matches no table" in errors[".dbo.Odrer*"] and "dbo.Orders" in errors[".dbo.Odrer*"]
    assert "Conversion failed" in errors[".dbo.Notes"] and "private" not in errors[".dbo.Notes"]
    assert "does not exist, or the login cannot open it" in errors["Missing.*"]
    assert not run.ok


def test_two_tables_aimed_at_one_target_are_refused(table):
    a, b = table(name="A"), table(name="B")
    b.settings["destination"] = a.full_name
    for t in (a, b):
        t.create("id int PRIMARY KEY")

    with pytest.raises(drift.SettingsError, match="would share the target"):
        drift.sync(a.lake.settings([a, b]), spark=a.spark)
    assert not Path(a.path).exists()


def test_a_frozen_pattern_admits_only_the_tables_of_its_first_run(table):
    t = table("iceberg", "First")
    t.create("id int PRIMARY KEY")
    settings = t.all_settings()
    settings["data_retrieval"]["databases"][0] |= {"tables": ["dbo.*"], "layer": "silver"}
    drift.sync(settings, spark=t.spark).raise_for_failures()
    later = Table(t.lake, t.database, "Later")
    later.create("id int PRIMARY KEY", "(1)")

    with pytest.raises(drift.DataValidationError, match=r"Later: a new table.*\n.*tables=freeze"):
        drift.sync(settings, spark=t.spark).raise_for_failures()

    drift.approve(settings, "Later")
    drift.sync(settings, spark=t.spark).raise_for_failures()
    assert later.rows() == [(1,)]


def test_large_tables_are_read_in_ranges_within_the_cap(table):
    numbers, texts = table("iceberg", "Numbers"), table("iceberg", "Texts")
    numbers.create("id int PRIMARY KEY")
    texts.create("id varchar(9) PRIMARY KEY")
    numbers.sql(
        "INSERT INTO {t} SELECT value * value % 7 * 1000000 + value FROM GENERATE_SERIES(1, 46000)"
    )
    numbers.sql("INSERT INTO {t} SELECT -value FROM GENERATE_SERIES(1, 24000)")
    texts.sql("INSERT INTO {t} SELECT CONCAT('k''', value) FROM GENERATE_SERIES(1, 70000)")
    settings = numbers.lake.settings([numbers, texts])
    settings["source"]["max_connections"] = 3
    numbers.box.reset_peak()

    drift.sync(settings, spark=numbers.spark).raise_for_failures()

    assert len(numbers.reads()) == 4
    assert (
        [len(set(t.rows())) for t in (numbers, texts)]
        == [len(t.rows()) for t in (numbers, texts)]
        == [70000, 70000]
    )
    assert 1 <= numbers.box.peak_connections("lakedrift") <= 3


@pytest.mark.parametrize("tracking", ["change_tracking", "cdc"])
def test_a_table_that_is_swapped_for_another_in_mid_read_is_reloaded(table, tracking):
    t, other = table("iceberg", "Swapped"), table("iceberg", "Other")
    t.create("id int PRIMARY KEY, n int", "(1, 10)", tracking=tracking)
    other.create("id int PRIMARY KEY, n int", "(2, 20)", tracking=tracking)
    fine(t.run(drift.sync))
    t.sql("UPDATE {t} SET n = 11")
    swap = ("EXEC sp_rename 'dbo.Swapped', 'Former'", "EXEC sp_rename 'dbo.Other', 'Swapped'")
    t.box.after_query(r"AS c0.*Swapped", lambda: t.sql(*swap))

    fine(t.run(drift.sync))

    assert t.rows() == [(2, 20)]


def test_an_idle_table_whose_target_is_damaged_fails_alone(table):
    damaged, whole = tables = [table("iceberg", name) for name in ("Damaged", "Whole")]
    for t in tables:
        t.create("id int PRIMARY KEY", "(1)")
    settings = whole.lake.settings(tables)
    assert drift.sync(settings, spark=whole.spark).ok
    for file in Path(damaged.path, "metadata").glob("*.metadata.json"):
        file.write_text('{"format-ver')
    whole.sql("INSERT INTO {t} VALUES (2)")

    results = drift.sync(settings, spark=whole.spark).tables

    assert [result.status for result in results] == ["failed", "ok"]
    assert whole.rows() == [(1,), (2,)]
