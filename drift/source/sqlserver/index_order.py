"""The first columns of an index, as far as Spark can order them as the server does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.planning.ranges import QUERY_ROWS, Bound, Range, joined
from drift.schema.columns import Column
from drift.schema.declared import DECIMALS, INTEGERS, MONEY, SqlType
from drift.schema.lake_types import TEMPORAL
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.digits import has_seven
from drift.source.sqlserver.tsql import all_of, bracket, text
from drift.source.sqlserver.types import encode
from drift.spark.sql import literal

BELOW = "_drift_below"
_NUMBERS = INTEGERS | DECIMALS | MONEY | {"bit"}
# Where the parts of a uniqueidentifier's text begin, and their lengths, in the order that counts.
_GUID_PARTS = ((25, 12), (20, 4), *((start, 2) for start in (17, 15, 12, 10, 7, 5, 3, 1)))


@dataclass(frozen=True)
class IndexOrder:
    """NULL comes first, and is in no bound."""

    columns: tuple[Column, ...]

    @staticmethod
    def of(indexed: Sequence[Column]) -> "IndexOrder":
        columns = []
        for column in indexed:
            name = _declared(column).name
            if not (
                name in {*_NUMBERS, "uniqueidentifier"} or column.type in ("date", "timestamp_ntz")
            ):
                break
            columns.append(column)
            if has_seven(_declared(column)):  # The server tells apart values that are one in Spark.
                break
        return IndexOrder(tuple(columns))

    def __str__(self) -> str:
        return ", ".join(f"{column.name} {column.declared}" for column in self.columns)

    # On the server

    def walk(
        self, connection: Connection, table: str, within: Range, *, step: int, most: int | None
    ) -> list[Range]:
        """Ranges of `step` rows each, up to the end of `within` or to `most` rows."""
        ranges: list[Range] = []
        after, left = within.after, most
        while left is None or left >= step:
            count = max(1, min(left or QUERY_ROWS, QUERY_ROWS) // step)
            bounds = self._bounds(connection, table, Range(after, within.through), step, count)
            for bound, steps in Counter(bounds[:count]).items():
                each = Range(after, bound, span=step * steps)
                if steps > 1 and bounds[count:] == [bound]:  # More rows have it than were seen.
                    rows = f"SELECT COUNT_BIG(*) AS n FROM {table}{all_of(self.holds([each]))}"
                    each = replace(each, span=connection.rows(rows)[0].n)
                ranges.append(each)
                after = bound
            if after == within.through and after:
                break
            if len(bounds) <= count:
                return [*ranges, Range(after, within.through, span=step)]
            left = left and left - count * step
        return ranges

    def _bounds(
        self, connection: Connection, table: str, within: Range, step: int, count: int
    ) -> list[Bound]:
        """Every so many keys; and one more than `count` of them, if the rows go on."""
        names = [bracket(column.name) for column in self.columns]
        aliases = [f"k{i}" for i in range(len(names))]
        listed = ", ".join(f"{name} AS {alias}" for name, alias in zip(names, aliases, strict=True))
        where = all_of(self.holds([within]), *(f"{name} IS NOT NULL" for name in names))
        last = step * count + 1
        keys = f"SELECT TOP {last} {listed} FROM {table}{where} ORDER BY {', '.join(names)}"
        texts = (f"{_as_text(k, c)} AS {k}" for k, c in zip(aliases, self.columns, strict=True))
        rows = connection.rows(
            f"SELECT n, {', '.join(texts)} FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY "
            f"{', '.join(aliases)}) AS n FROM ({keys}) AS k) AS r "
            f"WHERE n % {step} = 0 OR n = {last}"
        )
        return [
            tuple(
                v[:-1] + "9" if has_seven(_declared(c)) else v
                for v, c in zip(row[1:], self.columns, strict=True)
            )
            for row in sorted(rows)
        ]

    def holds(self, ranges: Sequence[Range]) -> str | None:
        """T-SQL for the rows between the ranges' bounds, in terms that an index can seek."""
        whole = joined(ranges)
        low, high = whole[0].after, whole[-1].through
        if not (low or high or whole[1:]):
            return None
        first = bracket(self.columns[0].name)
        terms = [" AND ".join(term) for each in whole for term in self._terms(*each.bounds)]
        outer = [f"{first} >= {self._literal(low, 0)}"] if low else []
        outer += [f"({first} <= {self._literal(high, 0)} OR {first} IS NULL)"] if high else []
        return " AND ".join((*outer, f"({' OR '.join(terms)})"))

    def is_at(self, bound: Bound) -> str:
        """T-SQL for the rows that a bound was taken from."""
        pairs = zip(bound, self.columns, strict=True)
        low = tuple(v[:-1] + "0" if has_seven(_declared(c)) else v for v, c in pairs)
        return " AND ".join(
            f"{bracket(c.name)} BETWEEN {self._literal(low, i)} AND {self._literal(bound, i)}"
            for i, c in enumerate(self.columns)
        )

    def _terms(self, after: Bound | None, through: Bound | None, place: int = 0) -> list[list[str]]:
        """Alternatives, each of equal first columns and a range of the next."""
        if not (after or through):
            return [[]]
        name, is_last = bracket(self.columns[place].name), place + 1 == len(self.columns)
        low, high = (bound and self._literal(bound, place) for bound in (after, through))
        between = [f"{name} > {low}"] if low else []
        if high:
            below = f"{name} {'<=' if is_last else '<'} {high}"
            between.append(below if low else f"({below} OR {name} IS NULL)")
        if is_last:
            return [between]
        ends = (
            [(low, after, through)] if low == high else [(low, after, None), (high, None, through)]
        )
        return [
            *([] if low == high else [between]),
            *(
                [f"{name} = {value}", *term]
                for value, *bounds in ends
                if value
                for term in self._terms(bounds[0], bounds[1], place + 1)
            ),
        ]

    def count_on_server(self, edges: Sequence[Bound], first: int = 0) -> str:
        """T-SQL for how many edges are below the row. CASE may nest ten deep: 1,023 edges."""
        if not edges:
            return str(first)
        middle = len(edges) // 2
        is_above = " OR ".join(" AND ".join(term) for term in self._terms(edges[middle], None))
        above = self.count_on_server(edges[middle + 1 :], first + middle + 1)
        below = self.count_on_server(edges[:middle], first)
        return f"CASE WHEN {is_above} THEN {above} ELSE {below} END"

    def _literal(self, bound: Bound, place: int) -> str:
        value, declared = bound[place], _declared(self.columns[place])
        return f"CONVERT({declared}, {text(value)}{', 121' * (declared.name in TEMPORAL)})"

    # In Spark

    def count_in_spark(
        self, rows: DataFrame, edges: Sequence[Bound], values: Mapping[str, str]
    ) -> DataFrame:
        """The rows with the same number as BELOW. A CASE of thousands would not compile.

        It is a binary search with a projection for each step, since Spark interprets a loop.
        """
        if not edges:
            return rows.selectExpr("*", f"0 AS {BELOW}")
        own = {f"{BELOW}_{place}": column for place, column in enumerate(self.columns)}
        sortable = (f"{_sortable(values[c.name], c)} AS {name}" for name, c in own.items())
        rows = rows.selectExpr("*", *sortable, f"0 AS {BELOW}")
        for step in (1 << bit for bit in reversed(range(len(edges).bit_length()))):
            is_above, middles = "", edges[step - 1 :: 2 * step]
            for place, (name, column) in reversed(list(enumerate(own.items()))):
                texts = literal(",".join(_sortable_text(each[place], column) for each in middles))
                edge = f"get(CAST(split({texts}, ',') AS array<{_sortable_type(column)}>), {BELOW})"
                is_above = f"({edge} < {name}{is_above and f' OR {edge} = {name} AND {is_above}'})"
            rows = rows.withColumn(BELOW, F.expr(f"2 * {BELOW} + IF({is_above}, 1, 0)"))
        # No filter is pushed past a generator. Pushed through the steps, it would double at each.
        return rows.drop(*own).withColumn(BELOW, F.expr(f"explode(array({BELOW}))"))

    def hull_in_spark(self, ranges: Sequence[Range], values: Mapping[str, str]) -> list[str]:
        """Conditions on the first column, by which a scan can skip files."""
        found = []
        for bound, test in (
            (ranges[0].after, "{0} >= {1}"),
            (ranges[-1].through, "({0} <= {1} OR {0} IS NULL)"),
        ):
            if bound:
                column = self.columns[0]
                end = (
                    f"CAST({literal(_sortable_text(bound[0], column))} AS {_sortable_type(column)})"
                )
                found.append(test.format(_sortable(values[column.name], column), end))
        return found


def _declared(column: Column) -> SqlType:
    assert column.declared
    return column.declared


def _as_text(value: str, column: Column) -> str:
    declared = _declared(column)
    if declared.name in TEMPORAL:
        return encode(value, declared)
    return f"CONVERT(varchar(48), {value}{', 2' * (declared.name in MONEY)})"


def _sortable_type(column: Column) -> str:
    return "int" if column.type == "boolean" else column.type


def _sortable(value: str, column: Column) -> str:
    if column.type == "string":
        return f"concat({', '.join(f'substring({value}, {at}, {n})' for at, n in _GUID_PARTS)})"
    return f"CAST({value} AS int)" if column.type == "boolean" else value


def _sortable_text(value: str, column: Column) -> str:
    if column.type == "string":
        return "".join(value[at - 1 : at - 1 + n] for at, n in _GUID_PARTS).upper()
    return value
