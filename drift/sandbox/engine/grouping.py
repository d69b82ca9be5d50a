"""GROUP BY, aggregates, ROW_NUMBER and sorting."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_DOWN, Decimal
from functools import reduce
from operator import itemgetter
from typing import Any

from drift.sandbox.engine.expressions import AGGREGATES, compile_expression
from drift.sandbox.engine.operators import sortable
from drift.sandbox.engine.scope import Expr, Scope
from drift.sandbox.errors import SqlError, unsupported
from drift.sandbox.sql import syntax as s
from drift.sandbox.values import numbers
from drift.sandbox.values.types import (
    BIGINT,
    BIT,
    EXACT,
    FLOAT,
    INT,
    LEGACY_LOBS,
    NUMBERS,
    Row,
    Type,
    make,
    sort_key,
)

Stage = Callable[[Iterable[Row]], Iterable[Row]]


def sorter(keys: Sequence[tuple[Expr, bool]]) -> Stage:
    getters = [(sortable(expr).get, descending) for expr, descending in reversed(keys)]

    def sort(rows: Iterable[Row]) -> list[Row]:
        result = list(rows)
        for get, descending in getters:
            nulls = [row for row in result if get(row) is None]
            if nulls:
                result = [row for row in result if get(row) is not None]
            result.sort(key=get, reverse=descending)
            result = result + nulls if descending else nulls + result
        return result

    return sort


def _total(name: str, of: Type) -> tuple[Type, Callable[[list[Any]], Any]]:
    if of.family not in NUMBERS or of == BIT:
        raise SqlError(8117, of.name, name.lower())
    to = {"integer": BIGINT if of == BIGINT else INT, "money": make("money")}.get(of.family, FLOAT)
    if of.family == "decimal":
        to = make(of.name, 38, max(of.scale, 6) if name == "AVG" else of.scale)
    fit, step = numbers.fitter(to, to), Decimal(1).scaleb(-to.scale)

    def total(values: list[Any]) -> Any:
        result = reduce(EXACT.add, values) if isinstance(values[0], Decimal) else sum(values)
        if name == "AVG" and to == FLOAT:
            return result / len(values)
        if name == "AVG":
            result = EXACT.divide(result, len(values)).quantize(step, ROUND_DOWN, EXACT)
        return fit(result)

    return to, total


def _aggregate(node: s.Call, scope: Scope) -> tuple[Type, Callable[[list[Row]], Any]]:
    if len(node.args) != 1:
        raise SqlError(174, node.name, 1)
    arg = compile_expression(node.args[0], scope)
    of, counts = arg.type, node.name.startswith("COUNT")
    if of.name in (*LEGACY_LOBS, "null") or (of == BIT and not counts):
        raise SqlError(8117, of.name, node.name.lower())
    key = sort_key(of) if node.distinct or not counts else None
    digest: Callable[[list[Any]], Any]
    if counts:
        to, digest = INT if node.name == "COUNT" else BIGINT, len
    elif node.name in ("MIN", "MAX"):
        to, digest = of, lambda values: (min if node.name == "MIN" else max)(values, key=key)
    else:
        to, digest = _total(node.name, of)

    def compute(rows: list[Row]) -> Any:
        values = [value for value in map(arg.get, rows) if value is not None]
        if node.distinct:
            values = list({key(value) if key else value: value for value in values}.values())
        return digest(values) if values or counts else None

    return to, compute


def grouping(select: s.Select, calls: list[s.Call], scope: Scope) -> Stage | None:
    """One row per group: its first row, then the aggregates. Tells the scope where they are."""
    nodes = [call for call in calls if call.name in AGGREGATES and not call.over]
    if not (nodes or select.group or select.having):
        return None
    keys = [compile_expression(node, scope) for node in select.group]
    getters, width = [sortable(key).get for key in keys], len(scope.fields)
    aggregates = [_aggregate(node, scope) for node in nodes]
    scope.grouped = {n for node in select.group if (n := scope.index(node)) is not None}
    scope.known += [p for p in zip(select.group, keys, strict=True) if not isinstance(p[0], s.Name)]
    for number, (node, (of, _)) in enumerate(zip(nodes, aggregates, strict=True), width):
        scope.known.append((node, Expr(of, itemgetter(number))))

    def group(rows: Iterable[Row]) -> Iterable[Row]:
        groups: dict[Row, list[Row]] = {} if getters else {(): list(rows)}
        for row in rows if getters else ():
            groups.setdefault(tuple([get(row) for get in getters]), []).append(row)
        for members in groups.values():
            first = members[0] if members else (None,) * width
            yield (*first, *[compute(members) for _, compute in aggregates])

    return group


def _numbering(node: s.Call, window: s.Window, scope: Scope) -> Stage:
    if node.name != "ROW_NUMBER":
        raise unsupported(f"{node.name} as a window function")
    if not window.order:
        raise SqlError(4112, node.name)
    sort = sorter([(compile_expression(o.value, scope), o.descending) for o in window.order])
    parts = [sortable(compile_expression(part, scope)).get for part in window.partition]

    def number(rows: Iterable[Row]) -> Iterable[Row]:
        counts: Counter[Row] = Counter()
        for row in sort(rows):
            partition = tuple([get(row) for get in parts])
            counts[partition] += 1
            yield (*row, counts[partition])

    return number


def windows(calls: list[s.Call], scope: Scope) -> list[Stage]:
    """Each stage adds one value to the end of the row."""
    found = [(call, call.over) for call in calls if call.over]
    stages = [_numbering(call, window, scope) for call, window in found]
    for position, (call, _) in enumerate(found, -len(found)):
        scope.known.append((call, Expr(BIGINT, itemgetter(position))))
    return stages
