"""The file lock on a local control table, against real processes."""

import json
import subprocess
import sys
import threading

import pytest

from drift.config import State
from drift.errors import StartError
from drift.state.opening import open_ledger

HOLD = """
import sys
from drift.config import State
from drift.state.opening import open_ledger
with open_ledger(State(path=sys.argv[1]), run_id="first", writes=True):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def state(tmp_path):
    return State(path=str(tmp_path / "lake/_drift"))


@pytest.fixture
def holder(state):
    command = [sys.executable, "-c", HOLD, state.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"held\n"
        yield process
        process.kill()


def test_a_second_run_exits_with_3_and_names_the_first(holder, tmp_path):
    settings = {
        "source": {"host": "never.invalid"},
        "output": {"path": "lake"},
        "data_retrieval": {"databases": [{"name": "Db", "tables": ["T"]}]},
    }
    (tmp_path / "s.yaml").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "drift", "sync", "-c", tmp_path / "s.yaml"]

    second = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert second.returncode == 3
    assert "is in use by run first of " in second.stderr
    assert f"(process {holder.pid})" in second.stderr
    assert not (tmp_path / "lake/_drift/_delta_log").exists()


def test_readers_pass_and_the_lock_dies_with_its_process(holder, state):
    with open_ledger(state) as ledger:
        assert ledger.is_empty
    with pytest.raises(StartError, match="in use"), open_ledger(state, writes=True):
        pass

    threading.Timer(0.2, holder.kill).start()

    with open_ledger(state, run_id="second", writes=True, wait_seconds=30) as ledger:
        assert ledger.is_empty
