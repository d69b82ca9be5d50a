"""Which reads travel together. The others go on their own, and can be of any size."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

_T = TypeVar("_T")

MOST_ROWS = 2_000  # of one table
# The driver holds the rows of all groups until they are written.
_RUN_BYTES = 256 << 20
# A statement has a value for each of its columns, in each table's SELECT and in each row.
_GROUP_TABLES, _GROUP_ROWS, _GROUP_COLUMNS = 200, 20_000, 500
_SELECTED_VALUES, _SENT_VALUES = 20_000, 2_000_000


@dataclass(frozen=True)
class Demand:
    """What one table's read asks of a shared statement."""

    route: Hashable  # Only reads of one database, under one isolation level, can share one.
    rows: int
    row_bytes: int  # at most
    columns: frozenset[Hashable]  # of the statement, which other tables may use as well


def plan_groups(demands: Mapping[_T, Demand]) -> list[list[_T]]:
    """The smallest reads are taken first. Those that fit in no group are left out."""
    routes: dict[Hashable, list[list[_T]]] = defaultdict(list)
    room = _RUN_BYTES
    for table, demand in sorted(demands.items(), key=lambda each: each[1].rows * each[1].row_bytes):
        size, groups = demand.rows * demand.row_bytes, routes[demand.route]
        if demand.rows > MOST_ROWS or size > room or not _fit([demand]):
            continue
        room -= size
        if groups and _fit([demand, *(demands[each] for each in groups[-1])]):
            groups[-1].append(table)
        else:
            groups.append([table])
    return [group for groups in routes.values() for group in groups]


def _fit(demands: list[Demand]) -> bool:
    columns = len(frozenset().union(*(each.columns for each in demands)))
    rows = sum(each.rows for each in demands)
    return (
        len(demands) <= _GROUP_TABLES
        and rows <= _GROUP_ROWS
        and columns <= _GROUP_COLUMNS
        and columns * len(demands) <= _SELECTED_VALUES
        and columns * rows <= _SENT_VALUES
    )
