"""Finding out what JSON text holds, in the JVM and from every row."""

from collections import defaultdict
from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.errors import TableError
from drift.schema.types import decimal_parts

Path = tuple[str, ...]
Kinds = Mapping[str, int]  # each kind of value found at a path, and its most digits

MOST_FIELDS = 2000
_DOUBLE_DIGITS = 15
_MEMBERS = "'$', 'map<string,variant>'"


def parsed(text: str) -> str:
    """NULL for malformed text. Inside a list, since Spark ignores what follows a first value."""
    wrapped = f"try_variant_get(try_parse_json(concat('[', {text}, ', 0]')), '$', 'array<variant>')"
    is_one_value = f"size({wrapped}) = 2 AND try_parse_json({text}) IS NOT NULL"
    return f"CASE WHEN {is_one_value} THEN get({wrapped}, 0) END"


def kind(value: str) -> str:
    return f"regexp_extract(schema_of_variant({value}), '^[A-Z]+([(][0-9,]+[)])?', 0)"


def members(value: str) -> str:
    return f"try_variant_get({value}, {_MEMBERS})"


def survey(rows: DataFrame, value: str, *, levels: int) -> dict[Path, Kinds]:
    """The kinds of value at each path, down to `levels` objects deep."""
    found: dict[Path, dict[str, int]] = defaultdict(dict)
    level = rows.selectExpr("CAST(array() AS array<string>) AS path", f"{value} AS v")
    for _ in range(levels + 1):
        level = level.where("v IS NOT NULL").selectExpr("*", f"{kind('v')} AS kind")
        digits = "max(IF(kind = 'BIGINT', length(replace(to_json(v), '-')), 0))"
        seen = level.groupBy("path", "kind").agg(F.expr(digits)).take(MOST_FIELDS * 50)
        for path, name, most in seen:
            found[tuple(path)][name] = most
        if len(found) > MOST_FIELDS or len(seen) == MOST_FIELDS * 50:
            raise TableError(
                f"A JSON column has over {MOST_FIELDS:,} fields, perhaps because its keys are "
                "data. Lower max_depth, or take it out of json_columns."
            )
        if not any(row.kind == "OBJECT" for row in seen):
            break
        inner = level.where("kind = 'OBJECT'").selectExpr("path", f"explode({members('v')})")
        level = inner.selectExpr("concat(path, array(key)) AS path", "value AS v")
    return dict(sorted(found.items()))


def scalar_type(kinds: Kinds, *, before: str | None) -> str | None:
    """A type that holds all the plain values exactly, or None if there are none."""
    plain = {
        name.lower(): n for name, n in kinds.items() if name not in ("OBJECT", "ARRAY", "VOID")
    }
    if not plain:
        return None
    if plain.keys() & {"string", "boolean"}:
        return "boolean" if plain.keys() == {"boolean"} else "string"
    sizes = [decimal_parts(name) or (digits, 0) for name, digits in plain.items()]
    fits_double = all(precision <= _DOUBLE_DIGITS for precision, _ in sizes)
    if plain.keys() == {"bigint"} and not (before == "double" and fits_double):
        return "bigint"
    if fits_double:
        return "double"
    scale = max(scale for _, scale in sizes)
    is_decimal = "double" not in plain and all(p - s + scale <= 38 for p, s in sizes)
    return f"decimal(38,{scale})" if is_decimal else "string"
