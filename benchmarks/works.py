"""The works that are compared. All but `laptop` run on the users' set-up."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from benchmarks import aging, driver
from benchmarks.bench import LOOP, Bench, both_sides
from benchmarks.fixtures import change, provide
from benchmarks.frames import write
from benchmarks.freshness import flatness, freshness, loaded
from benchmarks.growth import growth
from benchmarks.large import history, large, load, proof
from benchmarks.postgres import races
from benchmarks.processes import Processes
from benchmarks.races import Race, Timing, median
from benchmarks.session import Session

_WARM_UPS = 3


def _small_tables(
    bench: Bench, side: Session | Processes, number: int, *, warm_ups: int
) -> Iterator[Race]:
    database, rounds = f"Small{number}", count()
    tables = provide(bench.box, database, tables=number, rows=100)
    both_sides(side, database, tables)

    def changed() -> Sequence[Timing]:
        change(bench.box, database, tables, next(rounds))
        return both_sides(side, database, tables)

    each, idle = f"{number} small tables, each changed", f"{number} tables, nothing changed"
    yield Race(each, LOOP, *bench.medians(changed, warm_ups=warm_ups))
    yield Race(idle, LOOP, *bench.medians(lambda: both_sides(side, database, tables), warm_ups=0))


def small(bench: Bench) -> Iterator[Race]:
    with bench.session() as session:
        yield from _small_tables(bench, session, bench.scaled(24), warm_ups=_WARM_UPS)
        yield from _small_tables(bench, session, bench.scaled(100), warm_ups=0)


def databases(bench: Bench) -> Iterator[Race]:
    names = [f"Tenant{number}" for number in range(bench.scaled(30))]
    for name in names:
        provide(bench.box, name, rows=1)
    with bench.session() as session:

        def idle() -> Sequence[Timing]:
            return session.ours("many", *names), session.ours("one", names[0])

        work = f"{len(names)} databases of one table, nothing changed"
        yield Race(work, "one database", *bench.medians(idle, warm_ups=_WARM_UPS))


def tenants(bench: Bench) -> Iterator[Race]:
    names, rounds = [f"Shop{number}" for number in range(bench.scaled(30))], count()
    tables = []
    for name in names:
        tables = provide(bench.box, name, tables=bench.scaled(10), rows=100)
    with bench.session() as session:

        def change_all() -> None:
            round_ = next(rounds)
            for name in names:
                change(bench.box, name, tables, round_)

        def changed() -> Sequence[Timing]:
            change_all()
            sides = (("all", names), ("one", names[:1]))
            return [session.ours(lake, *each, combine_as="Shops") for lake, each in sides]

        work = f"{len(names)} combined databases of {len(tables)} changed tables"
        ours, one = bench.medians(changed, warm_ups=1)
        yield Race(work, "one database", ours, one)
        session.loop("loop", names, tables)
        change_all()
        yield Race(work, "a loop over the databases", ours, session.loop("loop", names, tables))


@contextmanager
def _many_tables(bench: Bench) -> Iterator[tuple[Session, list[str]]]:
    """Their lake takes long to load, and is kept with the database for the next time."""
    tables = provide(bench.box, "Many", tables=bench.scaled(1000), rows=1)
    with bench.session(bench.box.fixtures["Many"] / f"{bench.format}-catalog") as session:
        session.ours("ours", "Many")
        yield session, tables


def many(bench: Bench) -> Iterator[Race]:
    with _many_tables(bench) as (session, tables):

        def idle() -> Sequence[Timing]:
            return session.ours("ours", "Many"), session.ours("ours", "Many", tables=tables[:12])

        work = f"{len(tables):,} tables, nothing changed"
        ours, few = bench.medians(idle, warm_ups=1)
        yield Race(work, "12 of them", ours, few)
        session.hand_to_loop("ours", "Many", tables)
        yield Race(work, LOOP, ours, session.loop("ours", ["Many"], tables))


def aged(bench: Bench) -> Iterator[Race]:
    with _many_tables(bench) as (session, tables):
        some, runs = tables[: bench.scaled(400)], bench.scaled(10_000)
        schema = f"{session.catalog}.ours"
        for name, age in (("old", runs), ("fresh", 0)):
            session.call(
                aging.copy, f"{schema}.control", f"{schema}.{name}", bench.format, some, age
            )

        def idle() -> Sequence[Timing]:
            return [session.ours("ours", "Many", tables=some, control=c) for c in ("old", "fresh")]

        work = f"{len(some)} idle tables, after {runs:,} runs"
        yield Race(work, "a fresh control table", *bench.medians(idle, warm_ups=1))


def wide(bench: Bench) -> Iterator[Race]:
    widths, rounds = (bench.scaled(500), bench.scaled(50)), count(2)
    for width in widths:
        provide(bench.box, f"Wide{width}", rows=bench.scaled(50_000), width=width)
    with bench.session() as session:

        def changed() -> Sequence[Timing]:
            for width in widths:
                statement = f"UPDATE T0 SET customer = {next(rounds)} WHERE id <= 100"
                bench.box.sql(f"Wide{width}", statement)
            return [
                each for width in widths for each in both_sides(session, f"Wide{width}", ["T0"])
            ]

        ours, loop, narrow, _ = bench.medians(changed, warm_ups=1)
        work = f"100 rows of {widths[0]} columns changed"
        yield Race(work, f"{widths[1]} columns", ours, narrow)
        yield Race(work, LOOP, ours, loop)


def postgres(bench: Bench) -> Iterator[Race]:
    """The control table is in a folder, so the format makes no difference."""
    with bench.session() as session:
        yield from races(bench, session)


def long(bench: Bench) -> Iterator[Race]:
    """Both stretches have 50 runs, so as many checkpoints and compactions."""
    tables, stretch = provide(bench.box, "Long", tables=2, rows=100), bench.scaled(50)
    rounds, stretches = count(), []
    with bench.session() as session:
        for _ in range(6):
            timings = []
            for _ in range(stretch):
                change(bench.box, "Long", tables[:1], next(rounds))
                timings.append(session.ours("ours", "Long"))
            stretches.append(replace(median(timings), megabytes=session.call(driver.megabytes)))
    work = f"Syncs {5 * stretch + 1} to {6 * stretch} in one session"
    yield Race(work, f"syncs {stretch + 1} to {2 * stretch}", stretches[-1], stretches[1])


def fresh(bench: Bench) -> Iterator[Race]:
    with loaded(bench.box, bench.format, bench.scaled(400)) as erp:
        yield from freshness(erp, bench.scaled(40), bench.repeats)


def turns(bench: Bench) -> Iterator[Race]:
    with loaded(bench.box, bench.format, bench.scaled(400)) as erp:
        yield from flatness(erp, max(5, bench.scaled(500)))


def laptop(bench: Bench) -> Iterator[Race]:
    """Whole processes, with a Spark that lakedrift starts and a local folder."""
    processes, number = Processes(bench.box, bench.format, bench.home), bench.scaled(12)
    processes.build_class_archive()
    changed, idle = _small_tables(bench, processes, number, warm_ups=0)
    yield from (changed, idle)
    lake, database = f"ours_small{number}_a", f"Small{number}"
    (bare,) = bench.medians(
        lambda: [processes.ours(lake, database, DRIFT_CLASS_ARCHIVE="off")], warm_ups=0
    )
    yield replace(idle, work=f"{idle.work}, with no class archive", ours=bare)


_ALL = (
    small,
    databases,
    tenants,
    many,
    aged,
    wide,
    load,
    large,
    proof,
    history,
    postgres,
    write,
    growth,
    long,
    fresh,
    turns,
    laptop,
)
WORKS = {work.__name__: work for work in _ALL}
