import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from drift.source.sqlserver.database import DatabaseFacts
from drift.source.sqlserver.gate import Gate
from drift.source.sqlserver.questions import Answers


@pytest.mark.parametrize(("capacity", "widest"), [(1, 1), (2, 1), (4, 3), (8, 6)])
def test_one_read_leaves_room_for_others(capacity, widest):
    assert Gate(capacity).widest == widest


def test_the_cap_holds_among_threads():
    gate, held, totals = Gate(4), [], []

    def query(count):
        with gate.connections(count):
            held.append(count)
            totals.append(sum(held))
            time.sleep(0.001)
            held.remove(count)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(query, [1, 3, 2, 1] * 10))
    assert max(totals) <= 4


def test_a_failure_gives_its_connections_back():
    gate = Gate(1)
    with pytest.raises(ZeroDivisionError), gate.connections(1):
        raise ZeroDivisionError
    assert gate._all._free == 1


def test_a_small_query_does_not_overtake_a_wide_read():
    gate, order = Gate(2), []

    def query(count):
        with gate.connections(count):
            order.append(count)

    threads = [threading.Thread(target=query, args=[count], daemon=True) for count in (2, 1)]
    with gate.connections(1):
        for waiting, thread in enumerate(threads, 1):
            thread.start()
            while len(gate._all._waiting) + len(order) < waiting:
                time.sleep(0.001)
    for thread in threads:
        thread.join(10)
    assert order == [2, 1]


def test_a_second_wide_read_does_not_block_small_queries():
    gate, order = Gate(8), []

    def query(count):
        with gate.connections(count):
            order.append(count)

    wide, small = (threading.Thread(target=query, args=[count], daemon=True) for count in (6, 1))
    with gate.connections(6):
        wide.start()
        while not (gate._wide._waiting or gate._all._waiting):
            time.sleep(0.001)
        small.start()
        small.join(10)
        assert order == [1]
    wide.join(10)
    assert order == [1, 6]


def test_a_known_answer_waits_for_no_other_question():
    asking, may_answer = threading.Event(), threading.Event()

    def rows(sql, lock_wait):
        if "ROWVERSION" in sql:
            asking.set()
            may_answer.wait(30)
            return [[bytes(8)]]
        return []

    database = DatabaseFacts(Answers(SimpleNamespace(rows=rows)))
    database.fork()
    with ThreadPoolExecutor(2) as pool:
        pool.submit(database.rowversion)
        asking.wait(30)
        try:
            assert pool.submit(database.fork).result(10) is None
        finally:
            may_answer.set()
