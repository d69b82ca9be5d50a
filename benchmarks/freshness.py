"""A loop over many tables of which a few change all the time: how fresh it is, and how flat."""

import shutil
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, cycle
from typing import Any

import pyarrow.compute as pc

from benchmarks.fixtures import change, provide
from benchmarks.races import Race, Timing, median
from benchmarks.rows import versions
from benchmarks.server import RememberingSandbox
from benchmarks.session import Session, warm_session
from drift.sandbox.client import Client

_DATABASE, _LAKE, _HOT = "Erp", "ours", 10
_SECONDS_APART = 0.05  # from a commit in one hot table to that in the next
_WARM_UPS = 15


@dataclass(frozen=True)
class Commit:
    table: str
    number: int  # which the rows get as their quantity, below zero
    at: float


@dataclass(frozen=True)
class Erp:
    session: Session
    tables: Sequence[str]

    @property
    def hot(self) -> list[str]:
        return list(self.tables[:_HOT])

    def settings(self, every: str) -> dict[str, Any]:
        settings = self.session.settings(_LAKE, _DATABASE, every=every)
        (database,) = settings["data_retrieval"]["databases"]
        database["tables"] += [{"name": f"dbo.{name}", "every": 0} for name in self.hot]
        return settings


@contextmanager
def loaded(box: RememberingSandbox, format_: str, tables: int) -> Iterator[Erp]:
    """The lake is loaded once. Each time it is put back as it was then, and so is the database."""
    names = provide(box, _DATABASE, tables=tables, rows=100)
    fixture = box.fixtures.pop(_DATABASE)  # Its answers change all the time, so none is kept.
    home, saved = fixture / f"{format_}-catalog", fixture / f"{format_}-loaded"
    if not saved.exists():
        with warm_session(box, format_, home) as session:
            session.ours(_LAKE, _DATABASE)
        home.rename(saved)
    shutil.rmtree(home, ignore_errors=True)
    shutil.copytree(saved, home)
    with warm_session(box, format_, home) as session:
        session.ours(_LAKE, _DATABASE)
        yield Erp(session, names)


def freshness(erp: Erp, turns: int, repeats: int) -> Iterator[Race]:
    session, numbers = erp.session, count(1)
    ours = {}
    for every, warm_ups, timed in (("12h", _WARM_UPS, turns), ("0", 1, turns // 4 + 2)):
        with _changing(erp, numbers) as commits:
            (stretch,) = session.turns(erp.settings(every), timed, warm_ups=warm_ups)
        delays = list(_delays(erp, [c for c in commits if stretch.first <= c.at <= stretch.last]))
        note = f"at worst {max(delays):.1f} s, of {len(delays):,} commits; a turn: {stretch.turn}"
        ours[every] = replace(stretch.turn, seconds=statistics.median(delays), note=note)

    session.hand_to_loop(_LAKE, _DATABASE, erp.tables)
    rounds = count()

    def by_hand(tables: Sequence[str]) -> Timing:
        change(session.box, _DATABASE, erp.hot, next(rounds))
        return session.loop(_LAKE, [_DATABASE], tables)

    few = median([by_hand(erp.hot) for _ in range(3 + repeats)][3:])
    whole = by_hand(erp.tables)
    work = f"From commit to lake, {len(erp.hot)} of {len(erp.tables)} tables changing"
    yield Race(work, f"the loop's time for those {len(erp.hot)}", ours["12h"], few)
    yield Race(work, "the loop's time for all", ours["12h"], whole)
    yield Race(f"{work}, with no `every`", "the loop's time for all", ours["0"], whole)


def flatness(erp: Erp, turns: int) -> Iterator[Race]:
    """Each stretch has as many compactions as another. The first warms up the JVM."""
    with _changing(erp, count(1)):
        stretches = erp.session.turns(erp.settings("12h"), turns // 5, stretches=5)
    size = turns // 5
    names = [f"{first + 1} to {first + size}" for first in range(0, 5 * size, size)]
    for name, stretch in zip(names, stretches, strict=True):
        ours, second = (
            replace(each.turn, note=f"{each.turn}; {each.left}") for each in (stretch, stretches[1])
        )
        yield Race(f"Turns {name}", f"turns {names[1]}", ours, second)


@contextmanager
def _changing(erp: Erp, numbers: Iterator[int]) -> Iterator[list[Commit]]:
    box, commits, is_over = erp.session.box, list[Commit](), threading.Event()

    def write() -> None:
        with Client(box.host, box.port, "sa", box.password).connect(_DATABASE) as connection:
            for table in cycle(erp.hot):
                if is_over.wait(_SECONDS_APART):
                    return
                number = next(numbers)
                connection.run(f"UPDATE {table} SET quantity = {-number} WHERE id <= 5")
                commits.append(Commit(table, number, time.time()))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield commits
        finally:
            is_over.set()
        writer.result()


def _delays(erp: Erp, commits: Sequence[Commit]) -> Iterator[float]:
    """Until the first version of the target that has that change, or a later one of its rows."""
    session = erp.session
    for table in erp.hot:
        own, folder = (
            [c for c in commits if c.table == table],
            session.folder(_LAKE, _DATABASE, table),
        )
        found = [
            (at, -pc.min(rows["quantity"]).as_py())
            for at, rows in versions(folder, session.format, since=own[0].at)
        ]
        for commit in own:
            yield min(at for at, number in found if number >= commit.number) - commit.at
