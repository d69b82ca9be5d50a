"""The works that are compared."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from benchmarks.bench import Bench, Timing
from benchmarks.rows import require_same
from drift.commands.finishing import RUNS_PER_COMPACTION
from drift.state.ledger import Ledger
from drift.state.stores import LocalStore

_COLUMNS = (
    "id int PRIMARY KEY, customer int, quantity bigint, price decimal(18,2), weight float, "
    "paid bit, code nvarchar(20), ordered datetime2(6)"
)
_VALUES = (
    "value, value % 9973, value % 1009, value % 100003 / 100.0, value / 7e0, value % 2, "
    "CONCAT(N'code-', value % 50021), DATEADD(second, value, CAST('2024-01-01' AS datetime2(6)))"
)
_MERGE_ON_READ = "ALTER TABLE {t} SET TBLPROPERTIES ('write.merge.mode' = 'merge-on-read')"
_BASELINE = "the baseline"


@dataclass(frozen=True)
class Race:
    work: str
    against: str
    format: str
    ours: Timing
    other: Timing


def _provide(
    bench: Bench,
    database: str,
    *,
    tables: int = 1,
    rows: int,
    columns: str = _COLUMNS,
    values: str = _VALUES,
) -> list[str]:
    names = [f"T{number}" for number in range(tables)]
    statements = [
        statement
        for name in names
        for statement in (
            f"CREATE TABLE {name} ({columns})",
            f"INSERT INTO {name} SELECT {values} FROM GENERATE_SERIES(1, {rows})",
            f"ALTER TABLE {name} ENABLE CHANGE_TRACKING",
        )
    ]
    # As in any database in use, a change has been committed since tracking began.
    bench.box.provide(database, [*statements, "UPDATE T0 SET customer = 0 WHERE id = 1"])
    return names


def _race(
    bench: Bench, work: str, database: str, formats: Sequence[str], tables: Sequence[str]
) -> Iterator[Race]:
    for f in formats:
        ours, theirs = bench.ours(database, f), bench.baseline(database, f, tables)
        lakes = [bench.lake(who, database, f) for who in ("ours", "baseline")]
        for table in tables:
            require_same(*(lake / f"{database}.dbo.{table}" for lake in lakes), f)
        yield Race(work, _BASELINE, f, ours, theirs)


def load(bench: Bench, formats: Sequence[str], scale: float) -> Iterator[Race]:
    rows, name = int(10_000_000 * scale), "Large.dbo.T0"
    tables = _provide(bench, "Large", rows=rows)
    for first in _race(bench, f"First load of {rows:,} rows", "Large", formats, tables):
        f = first.format
        yield first
        yield replace(first, against="dlt", other=bench.dlt("Large", f, "T0"))
        require_same(
            bench.lake("ours", "Large", f) / name, bench.lake("dlt", "Large", f) / "raw/t0", f
        )
        check = bench.ours("Large", f, "verify")
        yield Race(f"`verify` of {rows:,} rows", "our first load", f, check, first.ours)


def change(bench: Bench, formats: Sequence[str], scale: float) -> Iterator[Race]:
    rows, changed = int(10_000_000 * scale), int(10_000 * scale)
    bench, name = replace(bench, features=("deletion_vectors",)), "Large.dbo.T0"
    tables = _provide(bench, "Large", rows=rows)
    for f in formats:
        bench.ours_untimed("Large", f)
        replace(bench, repeats=1).baseline("Large", f, tables)
    bench.box.sql("Large", f"UPDATE T0 SET quantity = -1 WHERE id > {rows - changed}")
    yield from _race(bench, f"The newest {changed:,} rows changed", "Large", formats, tables)
    if "iceberg" in formats:
        bench.baseline("Large", "iceberg", tables, _MERGE_ON_READ, who="ours")
    bench.box.sql("Large", f"UPDATE T0 SET quantity = -2 WHERE id % {rows // changed} = 0")
    yield from _race(bench, f"{changed:,} scattered rows changed", "Large", formats, tables)
    bench.box.sql("Large", "ALTER TABLE T0 ALTER COLUMN paid varchar(5)")
    for f in formats:
        copying = f"CREATE TABLE {{copy}} USING {f} AS SELECT * FROM {{t}}"
        ours, copy = bench.ours("Large", f), bench.baseline("Large", f, tables, copying)
        lakes = [bench.lake(who, "Large", f) for who in ("baseline", "ours")]
        require_same(*(lake / name for lake in lakes), f)
        yield Race(f"Migration of {rows:,} rows", "a bare copy", f, ours, copy)


def growth(bench: Bench, formats: Sequence[str], scale: float) -> Iterator[Race]:
    def against(work: str, smaller: str, one: str, other: str) -> Iterator[Race]:
        for f in formats:
            yield Race(work, smaller, f, bench.ours(one, f), bench.ours(other, f))

    rows = int(10_000_000 * scale)
    for width in (50, 500):
        others = range(width - 2)
        columns = "id int PRIMARY KEY, customer int, " + ", ".join(f"c{i} int" for i in others)
        values = "value, 1, " + ", ".join(f"value + {i}" for i in others)
        _provide(bench, f"Wide{width}", rows=rows // 200, columns=columns, values=values)
    yield from against(f"Load of 500 columns, {rows // 200:,} rows", "50", "Wide500", "Wide50")
    for database in ("Wide50", "Wide500"):
        bench.box.sql(database, "UPDATE T0 SET customer = 2 WHERE id <= 100")
    yield from against("100 rows of 500 columns changed", "of 50", "Wide500", "Wide50")
    _provide(bench, "Large", rows=rows)
    _provide(bench, "Tenth", rows=rows // 10)
    yield from against(f"Load of {rows:,} rows", "a tenth", "Large", "Tenth")
    for database in ("Large", "Tenth"):
        bench.box.sql(database, "ALTER TABLE T0 ADD note int")
    yield from against(f"A column added to {rows:,} rows", "a tenth", "Large", "Tenth")


def small(bench: Bench, formats: Sequence[str], scale: float) -> Iterator[Race]:
    tables = _provide(bench, "Small", tables=max(5, int(50 * scale)), rows=100)
    yield from _race(bench, f"First load of {len(tables)} small tables", "Small", formats, tables)
    bench.box.sql("Small", *(f"UPDATE {name} SET quantity = -1 WHERE id <= 5" for name in tables))
    yield from _race(bench, f"{len(tables)} small tables, each changed", "Small", formats, tables)


def idle(bench: Bench, formats: Sequence[str], scale: float) -> Iterator[Race]:
    count, work = max(20, int(1000 * scale)), "One table, nothing changed"
    tables = _provide(bench, "One", rows=1)
    _provide(bench, "Many", tables=count, rows=1)
    _provide(bench, "Old", rows=1)
    for f in formats:
        bench.ours_untimed("One", f, runs=10)
        bench.baseline("One", f, tables)
        thrice = replace(bench, repeats=max(3, bench.repeats))
        (one,) = _race(thrice, work, "One", [f], tables)
        yield one
        bare = replace(thrice, variables={"DRIFT_CLASS_ARCHIVE": "off"}).ours("One", f)
        yield replace(one, work=f"{work}, with no class archive", ours=bare)
        many = _after(thrice, "Many", f, runs=1).ours("Many", f)
        yield Race(f"{count:,} tables, nothing changed", "our one table", f, many, one.ours)
        old = _before_compaction(_after(thrice, "Old", f, runs=count), "Old", f).ours("Old", f)
        yield Race(f"Idle after {count:,} runs", "ours after 10", f, old, one.ours)


def _after(bench: Bench, database: str, format_: str, *, runs: int) -> Bench:
    """A bench whose lake has had these runs. It is kept with the database, for the next time."""
    bench = replace(bench, lakes=bench.box.fixtures[database] / f"{format_}-{runs}")
    if not (done := bench.lakes / "done").exists():
        shutil.rmtree(bench.lakes, ignore_errors=True)
        bench.ours_untimed(database, format_, runs=runs)
        done.touch()
    bench.ours_untimed(database, format_)  # The server has a new port, and a run records that.
    return bench


def _before_compaction(bench: Bench, database: str, format_: str) -> Bench:
    """Run on until the control table has as many files as it gets without compacting."""
    store = LocalStore(bench.lake("ours", database, format_) / "_drift")
    done = Ledger(store, run_id="", read_only=True).runs_since_compaction()
    bench.ours_untimed(database, format_, runs=(-2 - done) % RUNS_PER_COMPACTION)
    return bench
