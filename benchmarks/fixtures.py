"""The source databases. Every table has Change Tracking."""

from benchmarks.server import RememberingSandbox

_COLUMNS = (
    "id int PRIMARY KEY, customer int, quantity bigint, price decimal(18,2), weight float, "
    "paid bit, code nvarchar(20), ordered datetime2(6)"
)
_VALUES = (
    "value, value % 9973, value % 1009, value % 100003 / 100.0, value / 7e0, value % 2, "
    "CONCAT(N'code-', value % 50021), DATEADD(second, value, CAST('2024-01-01' AS datetime2(6)))"
)
_FURTHER = (
    ("int", "value % 97"),
    ("nvarchar(40)", "CONCAT(N'name ', value)"),
    ("decimal(12,4)", "value / 8.0"),
    ("date", "DATEADD(day, value, CAST('2020-01-01' AS date))"),
    ("varchar(12)", "CONCAT('v', value % 13)"),
    ("bigint", "value * 1000003"),
    ("datetime2(3)", "DATEADD(minute, value, CAST('2023-01-01' AS datetime2(3)))"),
)


def _own_columns(number: int) -> tuple[str, str]:
    """Up to eight more, so that no table's code can be generated once and used for another."""
    digits = (int(each) % len(_FURTHER) for each in f"{(number * 2654435761) % 8**8:o}")
    further = [_FURTHER[each] for each in digits][: 3 + number % 6] if number else []
    columns = "".join(f", t{number}_{i} {type_}" for i, (type_, _) in enumerate(further))
    return _COLUMNS + columns, _VALUES + "".join(f", {value}" for _, value in further)


def provide(
    box: RememberingSandbox, database: str, *, tables: int = 1, rows: int, width: int = 0
) -> list[str]:
    """With a `width`, tables have so many integer columns, and otherwise each has its own shape."""
    shapes = [_own_columns(number) for number in range(tables)]
    if width:
        others = range(width - 2)
        columns = "id int PRIMARY KEY, customer int, " + ", ".join(f"c{i} int" for i in others)
        values = "value, 1, " + ", ".join(f"value + {i}" for i in others)
        shapes = [(columns, values)] * tables
    names = [f"T{number}" for number in range(tables)]
    statements = [
        statement
        for name, (columns, values) in zip(names, shapes, strict=True)
        for statement in (
            f"CREATE TABLE {name} ({columns})",
            f"INSERT INTO {name} SELECT {values} FROM GENERATE_SERIES(1, {rows})",
            f"ALTER TABLE {name} ENABLE CHANGE_TRACKING",
        )
    ]
    # As in any database in use, a change has been committed since tracking began.
    box.provide(database, [*statements, "UPDATE T0 SET customer = 0 WHERE id = 1"])
    return names


def provide_documents(box: RememberingSandbox, database: str, *, rows: int) -> None:
    """One table, with an object and a list of two items in each row's JSON."""
    document = (
        """CONCAT('{"pricing": {"net": ', value % 997, ', "currency": "EUR"}, "items": [', """
        """'{"sku": "a', value, '", "count": 1}, {"sku": "b', value % 13, '", "count": 2}]}')"""
    )
    statements = [
        "CREATE TABLE T0 (id int PRIMARY KEY, doc nvarchar(400))",
        f"INSERT INTO T0 SELECT value, {document} FROM GENERATE_SERIES(1, {rows})",
    ]
    box.provide(database, statements)


def change(box: RememberingSandbox, database: str, tables: list[str], round_: int) -> None:
    """In each table of 100 rows, five rows are updated, one is inserted and one deleted."""
    for name in tables:
        box.sql(
            database,
            f"UPDATE {name} SET quantity = {-1 - round_} WHERE id <= 5",
            f"INSERT INTO {name} (id) VALUES ({101 + round_})",
            f"DELETE FROM {name} WHERE id = {100 + round_}",
        )
