import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pymssql
import pytest

from drift.sandbox import Sandbox
from drift.sandbox.client import Client


def test_a_failure_comes_as_often_as_asked_and_skips_probes(db, box):
    box.fail_query("AS marked", 1205, times=2)
    assert db.rows("SELECT 1 AS marked WHERE 1=0") == []
    assert [db.error("SELECT 1 AS marked")[0] for _ in range(2)] == [1205, 1205]
    assert db.value("SELECT 1 AS marked") == 1


def test_callbacks_surround_the_read(db, box):
    db.run("CREATE TABLE t (n int)")
    box.before_query("SELECT n", lambda: db.run("INSERT t VALUES (1)"))
    box.after_query("SELECT n", lambda: db.run("INSERT t VALUES (2)"))
    assert db.rows("SELECT n FROM t") == [(1,)]
    assert db.rows("SELECT n FROM t") == [(1,), (2,)]


def test_a_cut_connection_is_an_error(db, box):
    box.cut_connection("GENERATE_SERIES", after_rows=3)
    with pytest.raises(pymssql.Error):
        db.rows("SELECT value FROM GENERATE_SERIES(1, 9)")


def test_queries_are_logged_and_the_peak_of_connections_is_counted(db, box):
    box.query_log.clear()
    box.reset_peak()
    for _ in range(3):
        with db.server.connect(db.name):
            db.run("SELECT 42")
    entry = next(query for query in box.query_log if query.sql == "SELECT 42")
    assert (entry.database, entry.login) == (db.name, "sa")
    assert box.peak_connections(entry.application) == 2


def test_a_deadlock_has_one_victim(db):
    def finish(connection, key):
        try:
            connection.run(f"DELETE t WHERE id = {key}", "COMMIT")
        except pymssql.Error as error:
            return error.args[0]
        return 0

    db.run("CREATE TABLE t (id int PRIMARY KEY); INSERT t VALUES (1), (2)")
    with db.server.connect(db.name) as a, db.server.connect(db.name) as b:
        a.run("BEGIN TRAN; DELETE t WHERE id = 1")
        b.run("BEGIN TRAN; DELETE t WHERE id = 2")
        with ThreadPoolExecutor() as pool:
            assert sorted(pool.map(finish, (a, b), (2, 1))) == [0, 1205]


def test_it_survives_noise_and_a_restart():
    with Sandbox(password="secret") as box:
        client = Client(box.host, box.port, "sa", "secret")
        client.run("master", "CREATE DATABASE [erp.prod]")
        with socket.create_connection((box.host, box.port)) as noisy:
            noisy.sendall(b"not TDS!")
            assert noisy.recv(1) == b""
        box.stop()
        box.start()
        assert client.rows("erp.prod", "SELECT DB_NAME()") == [("erp.prod",)]


def test_the_documented_example_runs():
    page = Path(__file__).parents[2] / "docs" / "sandbox.md"
    names = {}
    exec(page.read_text().split("```python")[1].split("```")[0], names)
    assert names["changes"] == [(1, "I")]
