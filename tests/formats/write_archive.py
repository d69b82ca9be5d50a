"""Stores lakes as this version writes them: ./run python -m tests.formats.write_archive [LAKE ...]

A LAKE is `interrupted`, or one of those in `features.PORTS`. With none, all are written. The
archives are named for this format version. Never write those of a released version again.
This script imports little of lakedrift, so that it also runs on the code of an earlier release.
"""

import subprocess
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import drift
from drift.state.overview import FORMAT_VERSION
from tests.formats import features, source
from tests.formats.archive import dump_schema, folder_in, pack
from tests.support.kills import Fate, Point, killing
from tests.support.operations import Endpoint
from tests.support.postgres import open_postgres
from tests.support.story import BOTH

HERE = Path(__file__).parent
# After a note and its flush: the swap is half done, and the append is made but not recorded.
INTERRUPTED = {"Swapped": Point(4), "Logged": Point(3)}
THIRD_ROW = r"\[Staged\].*_drift_range >= 3"


def write_interrupted(folder):
    with source.loaded_source() as server:
        lakes = [source.tables(server, None, fmt, folder) for fmt in BOTH]
        for lake in lakes:
            drift.sync(source.settings_of(lake)).raise_for_failures()
        source.change(server)
        for lake in lakes:
            with killing({lake[name].full_name: Fate(at) for name, at in INTERRUPTED.items()}):
                drift.sync(source.settings_of(lake))
    pack(folder, HERE / f"v{FORMAT_VERSION}.tar.xz")


def write_features(folder, lake):
    with (
        features.loaded_source(lake) as server,
        closing(Endpoint()) as endpoint,
        open_postgres() if lake == "postgres" else nullcontext() as postgres,
    ):
        each = features.tables(features.place_of(lake, server, folder))
        early = {name: table for name, table in each.items() if name != "Staged"}
        drift.sync(features.settings_of(early, endpoint.url)).raise_for_failures()
        features.change(each)
        if lake != "snake_case":
            _leave_work_waiting(server, features.settings_of(each, endpoint.url))
        if postgres:
            dump_schema(postgres, features.SCHEMA, folder / "postgres.sql")
    pack(folder, HERE / f"features/v{FORMAT_VERSION}-{lake}.tar.xz")


def _leave_work_waiting(server, settings):
    server.sandbox.cut_connection(THIRD_ROW)
    run = drift.sync(settings)
    stopped = {each.table.split(".")[2] for each in run.tables if not each.ok}
    assert stopped == {"Held", "Released", "Alerted", "Approved", "Staged"}, run
    for name in ("Released", "Approved"):
        drift.approve(settings, name, by="ann", reason="ticket 7")
    drift.pause(settings, "Paused", by="bob", reason="month end")


def write(lake):
    with TemporaryDirectory() as parent:
        if lake == "interrupted":
            write_interrupted(folder_in(parent))
        else:
            write_features(folder_in(parent), lake)


if __name__ == "__main__":
    if len(lakes := sys.argv[1:] or ["interrupted", *features.PORTS]) == 1:
        write(*lakes)
    else:
        # A process has one Spark session, with the jars that its first lake needs.
        for lake in lakes:
            subprocess.run([sys.executable, "-m", __spec__.name, lake], check=True)
