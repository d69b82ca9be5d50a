"""kill -9 on a real process and its JVM, with a table in the middle of each kind of work."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import drift
from drift.errors import StartError
from tests.crashes.kinds import KINDS, recorded_events
from tests.support.story import BOTH, Lake, new_database


@pytest.mark.slow
@pytest.mark.parametrize("fmt", BOTH)
def test_the_next_run_finishes_what_a_killed_process_began(
    spark, sqlserver, tmp_path, fmt, subtests
):
    output = {"features": ["column_mapping"]} if fmt == "delta" else {}
    place, database = (
        Lake(spark, sqlserver, fmt, str(tmp_path / "l"), output),
        new_database(sqlserver),
    )
    tables = {kind.table(place, database, f"{name}_"): kind for name, kind in KINDS.items()}
    loaded = [t for t, kind in tables.items() if kind.is_loaded_before]
    drift.sync(place.settings(loaded), spark=spark).raise_for_failures()
    for t, kind in tables.items():
        t.sql(*kind.change)
    settings = place.settings(tables)
    settings["source"]["max_connections"] = len(tables)  # and so as many threads
    (tmp_path / "s.yaml").write_text(json.dumps(settings))

    with subprocess.Popen(
        [sys.executable, "-m", "tests.crashes.victim", tmp_path / "s.yaml"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as victim:
        patience = threading.Timer(600, os.killpg, [victim.pid, signal.SIGKILL])
        patience.start()
        try:
            halted = {victim.stdout.readline().strip() for _ in tables}
            assert halted == {t.full_name for t in tables}
            with pytest.raises(StartError, match=rf"in use by .*process {victim.pid}"):
                drift.sync(settings, spark=spark)
        finally:
            patience.cancel()
            os.killpg(victim.pid, signal.SIGKILL)

    drift.sync(settings, spark=spark).raise_for_failures()

    recorded = recorded_events(place)
    for t, kind in tables.items():
        with subtests.test(t.name):
            kind.check(t, recorded)
    assert {each.status for each in drift.sync(settings, spark=spark).tables} == {"unchanged"}
