"""Finding out what JSON text holds, in the JVM and from every row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.codes import Code
from drift.errors import TableError
from drift.rows.casts import fits_double
from drift.schema.columns import OWN_PREFIX
from drift.schema.types import decimal_parts
from drift.spark.sql import quote
from drift.spark.stage import computed_once, stage_and_sum

Path = tuple[str, ...]
Kinds = Mapping[str, int]  # each kind of value found at a path, and its most digits

MOST_FIELDS = 2000
_DOUBLE_DIGITS, _LEVELS_PER_PASS = 15, 3
_MEMBERS = "'$', 'map<string,variant>'"
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_NUMBER = r"-?[0-9][-+.0-9eE]*+"
_NOT_NUMBERS = ("boolean", "string", "date", "timestamp", "timestamp_ntz", "binary")


class Parsed(NamedTuple):
    variant: str  # the column with the document, which is NULL for malformed text
    has_malformed: bool


def parse(rows: DataFrame, names: Sequence[str]) -> tuple[DataFrame, dict[str, Parsed]]:
    """The rows with a further column for each of these, which hold JSON text.

    The checks cost several times what parsing does, so their results are staged. The documents
    are not, since some catalogs cannot store a variant.
    """
    if not names:
        return rows, {}
    if int(rows.sparkSession.version.split(".")[0]) < 4:
        raise TableError(
            "json_columns needs Spark 4, whose JSON parser keeps numbers exact.",
            Code.SETTINGS_DO_NOT_FIT,
        )
    variants = {name: f"{OWN_PREFIX}json_{number}" for number, name in enumerate(names)}
    malformed, values = {}, []
    for name, variant in variants.items():
        given = quote(name)
        text, exact, is_good = f"{variant}_text", f"{variant}_exact", f"{variant}_is_good"
        rows = rows.selectExpr("*", f"{_with_exact_numbers(given)} AS {text}")
        checks = f"nullif({text}, {given}) AS {exact}", f"{_is_well_formed(text)} AS {is_good}"
        rows = rows.selectExpr("*", *checks).drop(text)
        malformed[name] = f"{given} IS NOT NULL AND NOT {is_good}"
        parsed = f"try_parse_json(coalesce({exact}, {given}))"
        values.append(f"IF({is_good}, {parsed}, NULL) AS {variant}")
    rows, _, counts = stage_and_sum(rows, malformed)
    found = {name: Parsed(variant, bool(counts[name])) for name, variant in variants.items()}
    return computed_once(rows.selectExpr("*", *values)), found


def _with_exact_numbers(text: str) -> str:
    """The text with quotes around each number that Spark would round, to keep it as text."""
    tokens = f"regexp_extract_all({text}, r'(?s){_STRING}|{_NUMBER}|[^-\"0-9]++|.', 0)"
    # Without an exponent, up to 38 digits become a decimal.
    is_decimal = r"_drift_token RLIKE r'\A-?(0\.)?([0-9]\.?){1,38}\z'"
    is_kept = f"_drift_token NOT RLIKE '^-?[0-9]' OR {is_decimal} OR {fits_double('_drift_token')}"
    each = f"_drift_token -> IF({is_kept}, _drift_token, concat('\"', _drift_token, '\"'))"
    quoted = f"array_join(transform({tokens}, {each}), '')"
    # Quotes could also mend what is malformed.
    may_round = f"{text} RLIKE '[0-9][eE]|[0-9.]{{39}}' AND try_parse_json({text}) IS NOT NULL"
    return f"IF({may_round}, {quoted}, {text})"


def _is_well_formed(text: str) -> str:
    """It is parsed inside a list too, since Spark ignores what follows a first value."""
    wrapped = items(f"try_parse_json(concat('[', {text}, ', 0]'))")
    # A session may allow a repeated key, and Spark then keeps the last.
    has_all_keys = f"{_count_keys(f'to_json(try_parse_json({text}))')} = {_count_keys(text)}"
    is_whole = f"size({wrapped}) = 2 AND {has_all_keys} AND NOT {_has_lone_surrogate(text)}"
    return f"coalesce({is_whole}, false)"


def _count_keys(text: str) -> str:
    return f"length(regexp_replace({text}, r'(?s){_STRING}|[^\":]++', ''))"


def _has_lone_surrogate(text: str) -> str:
    """Half of a character, as an escape. Spark would make a question mark of it."""
    rest = rf"regexp_replace({text}, r'(?i)\\ud[89ab]..\\ud[c-f]..|\\[^u]', '_')"
    return rf"({rest} RLIKE r'(?i)\\ud[89a-f]')"


def kind(value: str) -> str:
    return f"regexp_extract(schema_of_variant({value}), '^[A-Z_]+([(][0-9,]+[)])?', 0)"


def members(value: str) -> str:
    return f"try_variant_get({value}, {_MEMBERS})"


def items(value: str) -> str:
    return f"try_variant_get({value}, '$', 'array<variant>')"


def kinds_by_path(rows: DataFrame, value: str, *, levels: int) -> dict[Path, Kinds]:
    """The kinds of value at each path, down to `levels` objects deep.

    Each level adds to the query, so a pass takes a few, and the next goes deeper if it must.
    """
    depth = min(levels, _LEVELS_PER_PASS)
    while True:
        found = _kinds_down_to(rows, value, depth)
        goes_on = any(len(path) == depth and "OBJECT" in kinds for path, kinds in found.items())
        if depth == levels or not goes_on:
            return found
        depth = min(levels, depth + _LEVELS_PER_PASS)


def _kinds_down_to(rows: DataFrame, value: str, levels: int) -> dict[Path, Kinds]:
    nodes = rows.selectExpr(
        "CAST(array() AS array<string>) AS path", f"{value} AS v", "string(NULL) AS kind", "0 AS n"
    )
    for _ in range(levels):
        nodes = _with_members(_with_kinds(nodes))
    seen = _with_kinds(nodes).groupBy("path", "kind").agg(F.max("n")).take(MOST_FIELDS * 50)
    found: dict[Path, dict[str, int]] = defaultdict(dict)
    for path, name, digits in seen:
        if name:
            found[tuple(path)][name] = digits
    if len(found) > MOST_FIELDS or len(seen) == MOST_FIELDS * 50:
        raise TableError(
            f"A JSON column has over {MOST_FIELDS:,} fields, perhaps because its keys are "
            "data. Lower max_depth, or take it out of json_columns.",
            Code.COLUMN_UNSUPPORTED,
        )
    return dict(sorted(found.items()))


def _with_kinds(nodes: DataFrame) -> DataFrame:
    """A node that still has its value `v` gets its kind and its digits `n` in place of that."""
    # The kind of an object or a list would take the schema of all that is inside it.
    own = f"""CASE WHEN v IS NULL THEN kind WHEN members IS NOT NULL THEN 'OBJECT'
        WHEN {items("v")} IS NOT NULL THEN 'ARRAY' ELSE {kind("v")} END"""
    digits = "IF(v IS NOT NULL AND kind = 'BIGINT', length(replace(to_json(v), '-')), n)"
    nodes = nodes.selectExpr("*", f"{members('v')} AS members")
    nodes = nodes.selectExpr("path", "v", "n", "members", f"{own} AS kind")
    return nodes.selectExpr("path", "kind", f"{digits} AS n", "members")


def _with_members(nodes: DataFrame) -> DataFrame:
    """Each node, and a new one for each member of an object."""
    itself = "array(named_struct('key', string(NULL), 'value', CAST(NULL AS variant)))"
    both = f"IF(members IS NULL, {itself}, concat({itself}, map_entries(members)))"
    return nodes.selectExpr("path", "kind", "n", f"inline({both}) AS (key, v)").selectExpr(
        "IF(key IS NULL, path, concat(path, array(key))) AS path",
        "v",
        "IF(key IS NULL, kind, NULL) AS kind",
        "n",
    )


def scalar_type(kinds: Kinds, *, before: str | None) -> str | None:
    """A type that holds all the plain values exactly, or None if there are none."""
    plain = {
        name.lower(): n for name, n in kinds.items() if name not in ("OBJECT", "ARRAY", "VOID")
    }
    if not plain:
        return None
    if plain.keys() & _NOT_NUMBERS:
        return next(iter(plain)) if len(plain) == 1 else "string"
    sizes = [decimal_parts(name) or (digits, 0) for name, digits in plain.items()]
    are_short = all(precision <= _DOUBLE_DIGITS for precision, _ in sizes)
    if plain.keys() == {"bigint"} and not (before == "double" and are_short):
        return "bigint"
    if are_short:
        return "double"
    scale = max(scale for _, scale in sizes)
    is_decimal = "double" not in plain and all(p - s + scale <= 38 for p, s in sizes)
    return f"decimal(38,{scale})" if is_decimal else "string"
