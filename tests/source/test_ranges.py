import json
import sqlite3
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drift.config import load_settings
from drift.source.sqlserver.catalog import define, list_tables
from drift.source.sqlserver.connection import Connection, Server
from drift.source.sqlserver.questions import Answers
from drift.source.sqlserver.ranges import find_bounds, predicates, range_column

BOUNDS = st.lists(st.lists(st.sampled_from("123"), min_size=1, max_size=3), min_size=1, max_size=6)


@given(BOUNDS)
def test_every_row_is_in_exactly_one_range_whatever_the_order_of_the_bounds(keys):
    ranges = predicates([json.dumps(key) if key[1:] else key[0] for key in keys])
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (_drift_range, _drift_range_1, _drift_range_2)")
    database.executemany("INSERT INTO t VALUES (?, ?, ?)", product([None, *range(5)], repeat=3))
    hits = " + ".join(f"coalesce(({each}), 0)" for each in ranges)

    assert database.execute(f"SELECT DISTINCT {hits} FROM t").fetchall() == [(1,)]


def test_a_range_within_one_tenant_can_be_sought():
    assert predicates(['["7", "10"]', '["7", "20"]'])[1].endswith(
        " AND _drift_range = 7 AND _drift_range_1 >= 10 AND _drift_range_1 < 20"
    )


@pytest.mark.parametrize(
    ("columns", "values"),
    [
        ("a bigint PRIMARY KEY", "CAST(value AS bigint) * value * value"),
        ("a nvarchar(9) PRIMARY KEY", "CONCAT(N'é''', value)"),
        ("a int, b int, PRIMARY KEY (a, b)", "CASE WHEN value < 950 THEN 1 ELSE value END, value"),
        ("a char(2), b date, c int, PRIMARY KEY (a, b, c)", "'DE', '2024-01-01', value"),
    ],
    ids=["skewed", "text", "one tenant", "three columns"],
)
def test_ranges_are_even(table, columns, values):
    t = table()
    t.create(columns)
    t.sql(f"INSERT INTO {{t}} SELECT {values} FROM GENERATE_SERIES(1, 1000)")
    connection = Connection(Server(t.spark, load_settings(t.all_settings()).source), t.database)
    (definition,) = define(Answers(connection), list_tables(Answers(connection)))
    key = ", ".join(f"{c.name} AS {range_column(i)}" for i, c in enumerate(definition.columns))

    sizes = [
        len(connection.rows(f"SELECT 1 AS one FROM (SELECT {key} FROM T) AS t WHERE {each}"))
        for each in predicates(find_bounds(connection, definition.entry, definition.columns, 4))
    ]

    assert sum(sizes) == 1000
    assert all(200 < size < 300 for size in sizes), sizes
