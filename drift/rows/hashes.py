"""`hash_columns`: HMAC-SHA-256 of each value's text, in Spark's own functions."""

import hashlib
import hmac
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
from pydantic import SecretStr
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.codes import Code
from drift.errors import TableError
from drift.rows.casts import convert
from drift.schema.columns import Column
from drift.schema.declared import PADDED_TEXT, SPELT_MANY_WAYS
from drift.schema.types import FLOATS, family, is_plain
from drift.spark.arrow import takes_arrow
from drift.spark.sql import quote

_BLOCK = 64  # bytes, of SHA-256


def fingerprint(key: SecretStr) -> str:
    """Tells one key from another, and gives away no more of it than any hashed value does."""
    return hmac.new(key.get_secret_value().encode(), b"lakedrift", "sha256").hexdigest()[:12]


def is_hash(value: str) -> str:
    return f"CAST({value} AS string) RLIKE '^[0-9a-f]{{64}}$'"


def has_two_texts(column: Column) -> bool:
    """Whether `has_old_hash` makes a difference to a column of this type."""
    if column.declared:
        return column.declared.name in SPELT_MANY_WAYS
    return column.type in (*FLOATS, "timestamp_ntz")


def own_hash(name: str) -> str:
    return f"IF({is_hash(quote(name))}, CAST({quote(name)} AS string), NULL)"


def with_hashes(
    rows: DataFrame,
    columns: Sequence[Column],
    key: SecretStr | None,
    instead: Mapping[str, str] | None = None,
) -> DataFrame:
    """`instead` has SQL, by column, that takes the place of the hash where it is not NULL."""
    hashed, types = [c for c in columns if c.hashed and c.name in rows.columns], dict(rows.dtypes)
    if not hashed:
        return rows
    assert key
    values = {name: quote(name) for name in rows.columns}
    for column in hashed:
        text = f"CAST({_text(column, types[column.name])} AS binary)"
        inner = f"unhex(sha2(concat(_drift_inner, {text}), 256))"
        value = f"sha2(concat(_drift_outer, {inner}), 256)"
        other = (instead or {}).get(column.name, "NULL")
        values[column.name] = f"coalesce({other}, {value}) AS {quote(column.name)}"
    return rows.crossJoin(F.broadcast(_pads(rows, key))).selectExpr(*values.values())


def _text(column: Column, type_: str) -> str:
    """The same for equal values of different types, such as 5 and 5.00."""
    if not is_plain(type_):
        raise TableError(
            f"hash_columns names {column.name}, which is nested. Exclude it instead.",
            Code.SETTINGS_DO_NOT_FIT,
        )
    value, declared = quote(column.name), column.declared.name if column.declared else ""
    text = convert(value, source=type_, target="string").value
    if has_two_texts(replace(column, type=type_)) and not column.has_old_hash:
        if type_ in FLOATS:
            return without_exponent(value, text)
        if declared == "datetimeoffset":
            return _in_utc(text)
        return (
            without_last_zeros(text)
            if declared == "time"
            else f"regexp_replace({text}, ' 00:00:00$', '')"
        )
    if family(type_) == "number":
        return without_last_zeros(text)
    return f"rtrim({text})" if declared in PADDED_TEXT else text


def without_last_zeros(text: str) -> str:
    """Those at the end of its fraction."""
    return f"regexp_replace({text}, '[.]0*$|([.][0-9]*[1-9])0+$', '$1')"


def without_exponent(value: str, text: str) -> str:
    """A float as an integer or a decimal of the same value is written. `text` is Java's."""
    power = f"try_cast(regexp_extract({text}, 'E(.*)', 1) AS int)"
    digits = f"regexp_replace({text}, '0*E.*|[-.]', '')"
    sign, whole = f"IF({value} < 0, '-', '')", f"try_cast({value} AS bigint)"
    large = f"rpad({digits}, {power} + 1, '0'), '.', substring({digits}, {power} + 2)"
    return without_last_zeros(
        f"CASE WHEN abs({value}) < 9E18 AND {value} = rint({value}) THEN CAST({whole} AS string) "
        f"WHEN {power} > 0 THEN concat({sign}, {large}) "
        f"WHEN {power} < 0 THEN concat({sign}, '0.', repeat('0', -1 - {power}), {digits}) "
        f"ELSE {text} END"
    )


def _in_utc(text: str) -> str:
    """A datetimeoffset as a timestamp of the same instant is written, with all seven digits."""
    seconds = f"regexp_replace({text}, '[.][0-9]+', '')"
    instant = convert(seconds, source="string", target="timestamp", lenient=True).value
    utc = convert(instant, source="timestamp", target="string").value
    fraction = f"regexp_extract({text}, '[.][0-9]*[1-9]', 0)"
    return f"coalesce(concat(left({utc}, 19), {fraction}, ' +00:00'), {text})"


def _pads(rows: DataFrame, key: SecretStr) -> DataFrame:
    """As a row, and not as literals, which Spark would show in plans, logs and errors."""
    secret, spark = key.get_secret_value().encode(), rows.sparkSession
    block = (hashlib.sha256(secret).digest() if len(secret) > _BLOCK else secret).ljust(
        _BLOCK, b"\0"
    )
    pads = {"_drift_inner": 0x36, "_drift_outer": 0x5C}
    row = {name: bytes(byte ^ pad for byte in block) for name, pad in pads.items()}
    if takes_arrow(spark):
        return spark.createDataFrame(pa.Table.from_pylist([row]))
    return spark.createDataFrame([tuple(map(bytearray, row.values()))], list(row))
