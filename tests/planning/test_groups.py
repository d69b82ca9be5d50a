import pytest

from drift.planning.groups import Demand, plan_groups


def demand(rows=10, *, route="db", row_bytes=100, columns=range(8)):
    return Demand(route, rows, row_bytes, frozenset(columns))


CASES = {
    "small reads of one database": ({"a": demand(), "b": demand()}, [["a", "b"]]),
    "two databases": ({"a": demand(), "b": demand(route="other")}, [["a"], ["b"]]),
    "the most rows of one table": ({"a": demand(2000), "b": demand(2001)}, [["a"]]),
    "a table that is too wide": ({"a": demand(columns=range(501)), "b": demand()}, [["b"]]),
    "two that are too wide together": (
        {"a": demand(columns=range(300)), "b": demand(columns=range(300, 600))},
        [["a"], ["b"]],
    ),
    "wide tables that share their columns": (
        {"a": demand(columns=range(300)), "b": demand(columns=range(300))},
        [["a", "b"]],
    ),
    "the driver is full, and the largest is left out": (
        {"a": demand(2000, row_bytes=100_000), "b": demand(1000, row_bytes=100_000), "c": demand()},
        [["c", "b"]],
    ),
}


@pytest.mark.parametrize(("demands", "groups"), CASES.values(), ids=list(CASES))
def test_which_reads_travel_together(demands, groups):
    assert plan_groups(demands) == groups


@pytest.mark.parametrize(
    ("tables", "rows", "sizes"), [(450, 1, [200, 200, 50]), (25, 2000, [10, 10, 5])]
)
def test_a_full_group_is_followed_by_another(tables, rows, sizes):
    assert list(map(len, plan_groups({n: demand(rows) for n in range(tables)}))) == sizes
