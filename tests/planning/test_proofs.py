"""The schedule of proofs, played against a clock with no server and no lake."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from drift.planning.proofs import Need, Schedule, rows_a_day, share_out
from drift.state.proofs import ProvenRange, after_ddl, verified_at, waiting_since

START, WEEK, HOUR = datetime(2027, 3, 1, tzinfo=UTC), timedelta(days=7), timedelta(hours=1)
M = 1_000_000


class Table:
    """Its keys are the numbers from 0 up to `rows`. It was loaded at START."""

    def __init__(self, name, rows, every=WEEK):
        self.name, self.rows, self.every = name, rows, every
        self.proofs = (ProvenRange(START, is_proven=False),)

    def schedule(self, now):
        return Schedule(self.name, self.proofs, self.every, 1 << self.rows.bit_length(), now)

    def prove(self, allowed, now):
        total = 0
        while work := self.schedule(now).next_work(allowed - total):
            start, end = int(work.start or 0), int(work.end or self.rows)
            checked = min(end - start, work.rows)
            stop = str(start + checked) if start + checked < end else None
            self.proofs = self.schedule(now).after(work, checked=checked, stop=stop)
            total += checked
        return total


def run(tables, now, budget=5 * M):
    """The rows that each table had checked."""
    needs = {table: need for table in tables if (need := table.schedule(now).need())}
    needs = {table: need.at_most(table.rows) for table, need in needs.items()}
    return {table: table.prove(rows, now) for table, rows in share_out(needs, budget).items()}


def hours(count):
    return [START + HOUR * each for each in range(1, count + 1)]


def test_tables_that_were_loaded_together_fall_due_apart():
    tables = [Table(f"Sales.dbo.T{number}", 1_000) for number in range(560)]
    due = [len(run(tables, now)) for now in hours(7 * 24)]
    assert due[:8] == [0] * 8
    assert max(due) <= 12  # 4.2 on average
    assert all(verified_at(table.proofs) for table in tables)


@pytest.mark.parametrize("rows", [0, 10, 600_000, 3 * M, 40 * M, 500 * M])
def test_no_row_waits_longer_than_verify_every(rows):
    table, checked = Table("Sales.dbo.Orders", rows), []
    for now in hours(5 * 7 * 24):
        table.rows += rows // 5_000
        checked.append(sum(run([table], now).values()))
        assert now - waiting_since(table.proofs) <= WEEK
        assert len(table.proofs) <= 100
    assert max(checked) <= 5 * M
    assert sum(checked) <= 7 * table.rows  # in five weeks


def test_a_large_table_is_proven_a_little_each_day():
    table, by_day = Table("Sales.dbo.Orders", 60 * M), Counter()
    for now in hours(21 * 24):
        by_day[now.date()] += sum(run([table], now).values())
    assert rows_a_day(60 * M, WEEK) == 10_714_286
    assert max(by_day.values()) <= 15 * M


def test_verified_at_is_the_time_of_the_oldest_range():
    table = Table("t", 3 * M, every=timedelta(seconds=1))
    times = []
    for now in hours(5):
        run([table], now, budget=M)
        times.append(verified_at(table.proofs))
    assert times == [None, None, START + HOUR, START + 2 * HOUR, START + 3 * HOUR]


def test_ddl_is_proven_at_once_and_only_once_even_under_never():
    table = Table("t", 4_900_000, every=None)
    assert run([table], START + 99 * WEEK) == {}
    table.proofs = after_ddl(table.proofs)
    assert run([table], START + 99 * WEEK) == {table: 4_900_000}
    assert run([table], START + 100 * WEEK) == {}


def test_ddl_before_each_run_does_not_start_a_large_table_anew():
    table = Table("t", 20 * M)
    for now in hours(4):
        table.proofs = after_ddl(table.proofs)
        run([table], now)
    assert verified_at(table.proofs) == START + HOUR


def test_who_goes_first():
    needs = {
        "recent": Need(10, START + HOUR),
        "oldest": Need(10, START),
        "large, with DDL": Need(50, START, has_had_ddl=True),
        "small, with DDL": Need(5, START + HOUR, has_had_ddl=True),
        "held": Need(20, START + HOUR, was_stopped=True),
    }
    assert list(share_out(needs, 25).items()) == [("held", 20), ("small, with DDL", 5)]
    assert list(share_out(needs, 65).values()) == [20, 5, 20, 10, 10]
    assert list(share_out(needs, 88).items())[3:] == [("oldest", 10), ("recent", 3)]
    assert share_out(needs, 0) == {}


def test_after_a_change_of_the_index_all_rows_are_as_old_as_the_oldest():
    proofs = (ProvenRange(START + HOUR, rows=5), ProvenRange(START, "5", has_had_ddl=True))
    restarted = Schedule("t", proofs, WEEK, 16, START).restarted()
    assert restarted.proofs == (ProvenRange(START, has_had_ddl=True),)


def test_after_ddl_a_table_asks_for_all_its_rows_though_fewer_were_counted():
    proofs = after_ddl([ProvenRange(START, rows=100_000)])
    need = Schedule("t", proofs, WEEK, 1 << 22, START).need()
    assert need.at_most(3 * M).rows == 3_031_000
