"""Claims on a local control table, against real processes."""

import json
import subprocess
import sys
import threading

import pytest

import drift
from drift.config import State
from drift.errors import StartError
from drift.state import ledger as ledgers
from drift.state.access import open_ledger
from tests.support.story import fine

HOLD = """
import sys
from drift.config import State
from drift.state.access import open_ledger
with open_ledger(State(path=sys.argv[1]), run_id="first", writes=True) as ledger:
    ledger.claim({sys.argv[2]: "lake/Held"})
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def state(tmp_path):
    return State(path=str(tmp_path / "lake/_drift"))


@pytest.fixture
def hold(state):
    processes = []

    def start(table):
        command = [sys.executable, "-c", HOLD, state.path, table]
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert processes[-1].stdout.readline() == b"held\n"
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.mark.ci
def test_a_run_whose_tables_are_all_taken_exits_with_3_and_names_the_holder(hold, table, tmp_path):
    t = table("iceberg")
    t.create("id int PRIMARY KEY")
    holder = hold(t.full_name)
    (tmp_path / "s.yaml").write_text(json.dumps(t.all_settings()))
    command = [sys.executable, "-m", "drift", "sync", "-c", tmp_path / "s.yaml"]

    second = subprocess.run(command, capture_output=True, text=True, timeout=300)

    assert second.returncode == 3
    assert f"{t.full_name} is in use by run first of " in second.stderr
    assert f"(process {holder.pid})" in second.stderr
    assert not (tmp_path / "lake/_drift/_delta_log").exists()


def test_a_run_leaves_the_record_and_the_alerts_of_a_taken_table_alone(hold, table, state):
    long, short = table("iceberg", "Long"), table("iceberg", "Short")
    for t in (long, short):
        t.create("id int PRIMARY KEY")
    settings, alerts = long.lake.settings([long, short]), []
    assert drift.sync(settings, spark=long.spark).ok
    hold(long.full_name)

    drift.sync(settings, spark=long.spark, on_event=alerts.append)
    with pytest.raises(StartError, match="in use"):
        drift.sync(settings, spark=long.spark, tables="Long", on_event=alerts.append)

    assert [(a.kind, a.table) for a in alerts if a.kind != "schema_change"] == [
        ("failed", long.full_name),
        ("not_started", None),
    ]
    assert drift.status(settings).ok
    with open_ledger(state) as ledger:
        assert ledger.document("alerts", long.full_name) is None


def test_other_tables_and_approvals_go_on_beside_a_run(hold, table):
    long = table("iceberg", "Long", on_schema_drift_action="migrate_target", fail_once_wait="1d")
    short = table("iceberg", "Short")
    for t in (long, short):
        t.create("id int PRIMARY KEY, n int", "(1, 1)")
    settings, spark = long.lake.settings([long, short]), long.spark
    assert drift.sync(settings, spark=spark).ok
    long.sql("ALTER TABLE {t} ALTER COLUMN n varchar(9)")
    assert long.run(drift.sync).status == "failed"
    short.sql("INSERT {t} VALUES (2, 2)")
    holder = hold(long.full_name)

    for command in (drift.sync, drift.verify, drift.maintain):
        taken, free = command(settings, spark=spark).tables
        assert "It is in use by run first of " in taken.error
        assert (taken.status, free.error) == ("failed", None)
    assert short.rows() == [(1, 1), (2, 2)]
    assert "in use" not in drift.status(settings).tables[0].error
    with pytest.raises(StartError, match="in use by run first"):
        drift.rollback(settings, "Long", spark=spark)
    assert drift.approve(settings, "Long").done

    holder.communicate()
    fine(long.run(drift.sync))
    assert long.rows() == [(1, "1")]


def test_a_claim_covers_the_target_and_dies_with_its_process(hold, state, monkeypatch):
    monkeypatch.setattr(ledgers, "_POLL_SECONDS", 0.05)
    holder = hold("Db.dbo.Held")
    with open_ledger(state) as reader:
        reader.claim({"Db.dbo.Held": ""})
    with open_ledger(state, run_id="second", writes=True) as ledger:
        with pytest.raises(StartError, match=r"Db\.dbo\.Other is in use by run first"):
            ledger.claim({"Db.dbo.Other": "lake/HELD"})

        threading.Timer(0.2, holder.kill).start()
        ledger.claim({"Db.dbo.Held": "lake/Held"}, wait_seconds=30)

        assert ledger.rivals == {}
