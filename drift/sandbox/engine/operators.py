"""Casts, comparisons and arithmetic on compiled expressions."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import ROUND_DOWN, Decimal
from functools import lru_cache, reduce
from typing import Any

from drift.sandbox.engine.scope import Expr, applied
from drift.sandbox.errors import SqlError
from drift.sandbox.values import numbers, temporal
from drift.sandbox.values.collations import collation
from drift.sandbox.values.convert import converter, same
from drift.sandbox.values.types import (
    BIT,
    EXACT,
    EXACT_NUMBERS,
    INT,
    LEGACY_LOBS,
    MAX,
    NUMBERS,
    SIZED,
    Type,
    common,
    domain,
    make,
    sized,
    sort_key,
)

_Binary = Callable[[Any, Any], Any]
_COMPARISONS: dict[str, tuple[_Binary, str]] = {
    "=": (operator.eq, "equal to"),
    "<>": (operator.ne, "not equal to"),
    "<": (operator.lt, "less than"),
    "<=": (operator.le, "less than or equal to"),
    ">": (operator.gt, "greater than"),
    ">=": (operator.ge, "greater than or equal to"),
}


def _quotient(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


# The name, then the function for integers, for decimals and for floats.
_ARITHMETIC: dict[str, tuple[str, _Binary, _Binary | None, _Binary | None]] = {
    "+": ("add", operator.add, EXACT.add, operator.add),
    "-": ("subtract", operator.sub, EXACT.subtract, operator.sub),
    "*": ("multiply", operator.mul, EXACT.multiply, operator.mul),
    "/": ("divide", _quotient, EXACT.divide, operator.truediv),
    "%": ("modulo", lambda a, b: a - b * _quotient(a, b), EXACT.remainder, None),
    "&": ("'&'", operator.and_, None, None),
    "|": ("'|'", operator.or_, None, None),
    "^": ("'^'", operator.xor, None, None),
}


def cast(expr: Expr, to: Type, style: int | None = None, explicit: bool = False) -> Expr:
    change = converter(expr.type, to, style, explicit)
    if change is same:
        return Expr(to, expr.get, expr.constant, expr.nullable)
    return applied(to, change, expr)


def unify(exprs: Sequence[Expr], operation: str) -> list[Expr]:
    types = {(expr.type, expr.type.strength): expr.type for expr in exprs}
    to = reduce(lambda a, b: common(a, b, operation), types.values())
    return [cast(expr, to) for expr in exprs]


def sortable(expr: Expr) -> Expr:
    key = sort_key(expr.type)
    return applied(expr.type, key, expr) if key else expr


def comparable(left: Expr, right: Expr, operation: str = "equal to") -> tuple[Expr, Expr, str]:
    """Both sides as sort keys, and the domain of those keys."""
    a, b = left.type, right.type
    odd = {a.name, b.name} & {*LEGACY_LOBS, "xml"}
    if odd or (a.family == b.family == "temporal" and (a.name == "time") != (b.name == "time")):
        raise SqlError(402, a.name, b.name, operation)
    to = common(a, b, operation)

    def side(expr: Expr) -> Expr:
        # Within a family, values compare as they are: a cast could only round or cut them.
        exact = expr.type.family in EXACT_NUMBERS and to.family in EXACT_NUMBERS
        if expr.type.family == to.family == "text":
            expr = expr._replace(type=to)
        elif not exact and expr.type.family != to.family:
            expr = cast(expr, to)
        return sortable(expr)

    return side(left), side(right), domain(to)


def compare(symbol: str, left: Expr, right: Expr) -> Expr:
    function, name = _COMPARISONS[symbol]
    return applied(BIT, function, *comparable(left, right, name)[:2])


@lru_cache(256)
def _pattern(text: str, escape: str) -> re.Pattern[str]:
    def part(found: re.Match[str]) -> str:
        token = found[0]
        if len(token) > 2:
            return re.sub(r"(?<=.)[\\\[&~|]", r"\\\g<0>", token)
        return {"%": ".*", "_": "."}.get(token) or re.escape(token[-1])

    tokens = (re.escape(escape) + ".|" if escape else "") + r"\[[^\]]+\]|."
    return re.compile(re.sub(tokens, part, text, flags=re.DOTALL), re.DOTALL)


def like(value: Expr, pattern: Expr, *escape: Expr) -> Expr:
    value, pattern = (
        e if e.type.family == "text" else cast(e, make("varchar", 8000)) for e in (value, pattern)
    )
    to = common(value.type, pattern.type, "like")
    fold, padded = collation(to.collation).fold, not to.unicode

    def matches(text: str, shape: str, mark: str = "") -> bool:
        regex, text = _pattern(fold(shape), fold(mark)), fold(text)
        return bool(regex.fullmatch(text) or (padded and regex.fullmatch(text.rstrip(" "))))

    return applied(BIT, matches, value, pattern, *escape)


def _decimal_result(symbol: str, left: Expr, right: Expr) -> Type:
    def shape(expr: Expr) -> tuple[int, int]:
        if expr.constant and expr.type == INT and not expr.nullable:
            return len(str(abs(expr.get(())))), 0
        return expr.type.precision, expr.type.scale

    (p1, s1), (p2, s2) = shape(left), shape(right)
    scale = {"*": s1 + s2, "/": max(6, s1 + p2 + 1)}.get(symbol, max(s1, s2))
    wholes = {"*": p1 - s1 + p2 - s2 + 1, "/": p1 - s1 + s2, "%": min(p1 - s1, p2 - s2)}
    whole = wholes.get(symbol, max(p1 - s1, p2 - s2) + 1)
    if whole + scale > 38:
        scale = max(38 - whole, min(scale, 6)) if symbol in "*/" else min(scale, 39 - whole)
    return make("numeric", max(1, min(38, whole + scale)), scale)


def _concatenate(left: Expr, right: Expr, to: Type) -> Expr:
    lengths = left.type.length, right.type.length
    name = "varbinary" if to.family == "binary" else "nvarchar" if to.unicode else "varchar"
    limit = MAX if MAX in lengths else min(sum(lengths), 4000 if to.unicode else 8000)
    result = replace(sized(name, limit, to.collation), strength=to.strength)
    end = None if limit == MAX else result.length
    sides = (e if e.type.family == to.family else cast(e, result) for e in (left, right))
    return applied(result, lambda a, b: (a + b)[:end], *sides)


def arithmetic(symbol: str, left: Expr, right: Expr) -> Expr:
    name, on_integers, on_decimals, on_floats = _ARITHMETIC[symbol]
    to = common(left.type, right.type, name)
    to = INT if to.name == "null" else to
    if symbol == "+" and to.name in SIZED:
        return _concatenate(left, right, to)
    if symbol in "+-" and to.name in temporal.OLD_TYPES:

        def shift(a: int, b: int) -> Any:
            return temporal.fit(on_integers(a, b - temporal.EPOCH), 0, to, to.name)

        return applied(to, shift, cast(left, to), cast(right, to))
    function = {"integer": on_integers, "float": on_floats}.get(to.family, on_decimals)
    if to.family not in NUMBERS or function is None or (to == BIT and on_decimals):
        if left.type.name == right.type.name:
            raise SqlError(8117, to.name, name)
        raise SqlError(402, left.type.name, right.type.name, name)
    left, right = (
        e if e.type.family in EXACT_NUMBERS and to.family != "float" else cast(e, to)
        for e in (left, right)
    )
    if to.family == "decimal":
        to = _decimal_result(symbol, left, right)
    fit, divides = numbers.fitter(to, to), symbol in "/%"
    step = Decimal(1).scaleb(-to.scale) if divides and function is on_decimals else None

    def calculate(a: Any, b: Any) -> Any:
        if divides and not b:
            raise SqlError(8134)
        result = function(a, b)
        return fit(result.quantize(step, ROUND_DOWN, EXACT) if step else result)

    return applied(to, calculate, left, right)


def negate(expr: Expr) -> Expr:
    to = make("smallint") if expr.type.name == "tinyint" else expr.type
    if to.name == "null":
        return expr
    if to.family not in NUMBERS or to == BIT:
        raise SqlError(8117, to.name, "minus")
    fit = numbers.fitter(to, to)
    return applied(to, lambda v: fit(v.copy_negate() if isinstance(v, Decimal) else -v), expr)
