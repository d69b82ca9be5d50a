"""The lease on a control table that is not local. Its rules hold on any store."""

import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from deltalake import DeltaTable

import drift
from drift.config import State
from drift.errors import StartError
from drift.state import lease as leases
from drift.state.lease import TERM, Lease, LeaseLost
from drift.state.ledger import Ledger
from drift.state.model import TableState
from drift.state.opening import open_ledger
from drift.state.stores import LocalStore, SparkStore


class Place:
    def __init__(self, path):
        self.store, self.offset, self.leases = LocalStore(path), timedelta(0), []

    def lease(self, run_id, store=None, **options):
        now = lambda: datetime.now(UTC) + self.offset  # noqa: E731
        self.leases.append(Lease(store or self.store, place="P", run_id=run_id, now=now, **options))
        return self.leases[-1]

    def taken(self, run_id, **options):
        lease = self.lease(run_id, **options)
        lease.take()
        return lease

    def commits(self):
        return DeltaTable(self.store.path).version() + 1

    def tables(self):
        return sorted(Ledger(self.store, run_id="").states())


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_POLL_SECONDS", 0.05)
    place = Place(tmp_path / "control")
    yield place
    for lease in place.leases:
        lease.end_with_next_commit()


def save(lease, table):
    ledger = Ledger(lease, run_id="any")
    ledger.save(table, TableState(table))
    ledger.flush()


def test_a_run_costs_one_more_commit_and_keeps_others_out(place):
    first = place.taken("first")
    assert Ledger(place.store, run_id="").is_empty
    with pytest.raises(StartError, match=r"P is in use by run first of .* lapses at \d\d:"):
        place.taken("second")

    first.end_with_next_commit()
    save(first, "A")
    first.release()

    assert place.commits() == 2
    place.taken("second")


def test_every_commit_renews_it(place):
    first = place.taken("first")
    for table in "ABC":
        place.offset += TERM / 2
        save(first, table)
    with pytest.raises(StartError, match="in use"):
        place.taken("second")
    assert place.commits() == 4


def test_it_is_renewed_while_the_run_commits_nothing(place):
    place.taken("first", term=timedelta(seconds=3))
    time.sleep(3.5)
    with pytest.raises(StartError, match="in use"):
        place.taken("second")


@pytest.mark.parametrize("rival_has_ended", [False, True])
def test_a_run_that_lost_it_records_nothing_more(place, rival_has_ended):
    first = place.taken("first")
    place.offset += TERM * 1.1
    second = place.taken("second")
    save(second, "B")
    if rival_has_ended:
        second.release()

    for act in (Ledger(first, run_id="first").require_sole_use, lambda: save(first, "A")):
        with pytest.raises(LeaseLost, match=r"lapsed, and run second of .* took over"):
            act()
    first.release()

    assert place.tables() == ["B"]
    second.release()
    place.taken("third")


def test_a_rival_whose_clock_runs_ahead_is_noticed_too(place):
    first = Lease(place.store, place="P", run_id="first")
    first.take()
    place.offset += TERM * 2
    place.taken("second")
    with pytest.raises(LeaseLost):
        save(first, "A")


def test_a_lapsed_lease_that_nobody_took_goes_on(place):
    first = place.taken("first")
    place.offset += TERM * 10
    save(first, "A")
    with pytest.raises(StartError, match="in use"):
        place.taken("second")


def test_a_writer_may_wait_its_turn(place):
    first, second = place.taken("first"), place.lease("second")
    waiting = threading.Thread(target=second.take, kwargs={"wait_seconds": 30}, daemon=True)
    waiting.start()
    waiting.join(1)
    assert waiting.is_alive()
    assert place.commits() == 1

    first.release()
    waiting.join(30)

    with pytest.raises(StartError, match="in use by run second"):
        place.taken("third")


def test_of_two_that_both_found_it_free_only_one_goes_on(place):
    class Overtaken(LocalStore):
        def append(self, rows):
            if len(place.leases) == 1:
                place.taken("quick")
            super().append(rows)

    with pytest.raises(StartError, match="in use by run quick"):
        place.taken("slow", store=Overtaken(place.store.path))

    quick = place.leases[1]
    save(quick, "A")
    quick.release()
    place.taken("third")


@pytest.mark.slow
def test_a_control_table_in_a_catalog_has_one_writer_at_a_time(spark, tmp_path):
    state = State(table="default.leased_control")
    rows = spark.createDataFrame([(1,)], "id int")
    results = []

    def write():
        options = {"format": "iceberg", "state": {"table": state.table}}
        results.append(drift.write(rows, tmp_path / "t", **options))

    with open_ledger(state, spark=spark, run_id="first", writes=True):
        with (
            pytest.raises(StartError, match="in use by run first"),
            open_ledger(state, spark=spark, run_id="second", writes=True),
        ):
            pass
        waiting = threading.Thread(target=write)
        waiting.start()
        waiting.join(6)
        assert not (tmp_path / "t").exists()
    waiting.join()

    assert results[0].ok
    # The first run's claim and release; then a claim, an intent, and the rest with the release.
    assert spark.sql(f"DESCRIBE HISTORY {state.table}").count() == 5

    spark.sql(f"UPDATE {state.table} SET format_version = 2")
    with pytest.raises(StartError, match="format version 2"):
        drift.write(rows, tmp_path / "t", format="iceberg", state={"table": state.table})
    assert spark.sql(f"DESCRIBE HISTORY {state.table}").count() == 6


@pytest.mark.slow
def test_spark_makes_a_control_table_over_the_files_of_a_killed_attempt(spark, tmp_path):
    (tmp_path / "part-00000.snappy.parquet").write_bytes(b"cut short")
    store = SparkStore(spark, path=str(tmp_path), table=None)
    save(store, "A")
    save(store, "B")
    assert sorted(Ledger(LocalStore(tmp_path), run_id="").states()) == ["A", "B"]
    assert DeltaTable(tmp_path).protocol().min_reader_version == 1
