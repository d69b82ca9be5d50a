"""The works that are compared. Each yields rows: a title, a format, our time and the other."""

import subprocess
import sys
from collections.abc import Iterator, Sequence

from benchmarks.bench import Bench, Timing

Row = tuple[str, str, Timing, Timing]

_COLUMNS = (
    "id int PRIMARY KEY, customer int, quantity bigint, price decimal(18,2), weight float, "
    "paid bit, code nvarchar(20), ordered datetime2(6)"
)
_VALUES = (
    "value, value % 9973, value % 1009, value % 100003 / 100.0, value / 7e0, value % 2, "
    "CONCAT(N'code-', value % 50021), DATEADD(second, value, CAST('2024-01-01' AS datetime2(6)))"
)
_MERGE_ON_READ = "ALTER TABLE {t} SET TBLPROPERTIES ('write.merge.mode' = 'merge-on-read')"


def _create(
    bench: Bench,
    database: str,
    *,
    tables: int,
    rows: int,
    columns: str = _COLUMNS,
    values: str = _VALUES,
) -> list[str]:
    names = [f"T{number}" for number in range(tables)]
    bench.sql(
        "master",
        f"CREATE DATABASE {database}",
        f"ALTER DATABASE {database} SET CHANGE_TRACKING = ON",
    )
    for name in names:
        bench.sql(
            database,
            f"CREATE TABLE {name} ({columns})",
            f"INSERT INTO {name} SELECT {values} FROM GENERATE_SERIES(1, {rows})",
            f"ALTER TABLE {name} ENABLE CHANGE_TRACKING",
        )
    # As in any database in use, a change has been committed since tracking began.
    bench.sql(database, "UPDATE T0 SET customer = 0 WHERE id = 1")
    return names


def _race(
    bench: Bench, title: str, database: str, formats: Sequence[str], tables: Sequence[str]
) -> Iterator[Row]:
    for format_ in formats:
        ours, theirs = bench.ours(database, format_), bench.baseline(database, format_, tables)
        bench.require_same_rows(database, format_, tables)
        yield f"{title} | the baseline", format_, ours, theirs


def large(bench: Bench, formats: Sequence[str], scale: float) -> Iterator[Row]:
    rows, changed = int(10_000_000 * scale), int(10_000 * scale)
    tables = _create(bench, "Large", tables=1, rows=rows)
    for row in _race(bench, f"First load of {rows:,} rows", "Large", formats, tables):
        _, format_, load, _ = row
        yield row
        yield f"First load of {rows:,} rows | dlt", format_, load, bench.dlt("Large", format_, "T0")
        yield (
            f"`verify` of {rows:,} rows | our load",
            format_,
            bench.ours("Large", format_, "verify"),
            load,
        )
    yield from _race(bench, "One table, nothing changed", "Large", formats, tables)
    bench.sql("Large", f"UPDATE T0 SET quantity = -1 WHERE id > {rows - changed}")
    yield from _race(bench, f"The newest {changed:,} rows changed", "Large", formats, tables)
    if "iceberg" in formats:
        bench.baseline("Large", "iceberg", tables, _MERGE_ON_READ, who="ours")
    bench.sql("Large", f"UPDATE T0 SET quantity = -2 WHERE id % {rows // changed} = 0")
    yield from _race(bench, f"{changed:,} scattered rows changed", "Large", formats, tables)
    bench.sql("Large", "ALTER TABLE T0 ALTER COLUMN paid varchar(5)")
    for format_ in formats:
        copy = bench.baseline(
            "Large",
            format_,
            tables,
            f"CREATE TABLE {{copy}} USING {format_} AS SELECT * FROM {{t}}",
        )
        yield (
            f"Migration of {rows:,} rows | a bare copy",
            format_,
            bench.ours("Large", format_),
            copy,
        )


def growth(bench: Bench, formats: Sequence[str], scale: float) -> Iterator[Row]:
    rows = int(10_000_000 * scale)
    _create(bench, "Whole", tables=1, rows=rows)
    _create(bench, "Tenth", tables=1, rows=rows // 10)
    for width in (50, 500):
        others = range(width - 2)
        columns = "id int PRIMARY KEY, customer int, " + ", ".join(f"c{i} int" for i in others)
        values = "value, 1, " + ", ".join(f"value + {i}" for i in others)
        _create(bench, f"Wide{width}", tables=1, rows=rows // 100, columns=columns, values=values)
    for f in formats:
        yield f"Load of {rows:,} rows | a tenth", f, bench.ours("Whole", f), bench.ours("Tenth", f)
        yield "Load of 500 columns | 50", f, bench.ours("Wide500", f), bench.ours("Wide50", f)
    for database in ("Whole", "Tenth"):
        bench.sql(database, "ALTER TABLE T0 ADD note int")
    for f in formats:
        yield (
            f"A column added to {rows:,} rows | a tenth",
            f,
            bench.ours("Whole", f),
            bench.ours("Tenth", f),
        )


def small(bench: Bench, formats: Sequence[str], scale: float) -> Iterator[Row]:
    tables = _create(bench, "Small", tables=max(5, int(50 * scale)), rows=100)
    list(_race(bench, "", "Small", formats, tables))
    bench.sql("Small", *(f"UPDATE {name} SET quantity = -1 WHERE id <= 5" for name in tables))
    yield from _race(bench, f"{len(tables)} small tables, each changed", "Small", formats, tables)


def idle(bench: Bench, formats: Sequence[str], scale: float) -> Iterator[Row]:
    count = int(1000 * scale)
    _create(bench, "Many", tables=count, rows=1)
    _create(bench, "One", tables=1, rows=1)
    for f in formats:
        bench.ours("Many", f)
        _repeat(bench, f, runs=10)
        young = bench.ours("One", f)
        yield f"{count:,} tables, nothing changed | one table", f, bench.ours("Many", f), young
        _repeat(bench, f, runs=count - 11)
        yield f"Idle after {count:,} runs | after 10", f, bench.ours("One", f), young


def _repeat(bench: Bench, format_: str, *, runs: int) -> None:
    code = f"import drift, sys\nfor _ in range({runs}): assert drift.sync(sys.argv[1]).ok"
    settings = str(bench.settings("One", format_))
    subprocess.run([sys.executable, "-c", code, settings], check=True)
