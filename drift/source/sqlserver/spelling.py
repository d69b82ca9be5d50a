"""A row's hash, in T-SQL and in Spark SQL. The two stand side by side, since they must agree.

What is hashed is a list of numbers, with commas, and then the bytes of the texts and binaries. The
list has their lengths, and a NULL leaves its place in it empty, so no two rows are spelt alike.
Only bytes are joined, which have no collation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame

from drift.rows.casts import convert, in_utc
from drift.schema.columns import Column, digit_name
from drift.schema.declared import MONEY, SqlType
from drift.schema.lake_types import TEMPORAL
from drift.schema.types import FLOATS
from drift.source.sqlserver.tsql import bracket, text
from drift.source.sqlserver.types import encode
from drift.spark.sql import literal, quote

HASH_BYTES = 7  # So the hash is a bigint that is never negative.
# T-SQL cuts what it joins at 8,000 bytes, in silence. CONCAT takes 254 arguments: the salt, and up
# to four for each value.
_JOINED_BYTES, _JOINED_VALUES = 7_800, 63
_NUMBER_BYTES = 42  # with its sign, its point and its comma
_LONGEST_VALUE = 3_800  # in bytes. A longer one is hashed by itself.
_DIGEST_BYTES = 32


class Both(NamedTuple):
    server: str
    spark: str


@dataclass(frozen=True)
class _Spelt:
    numbers: tuple[Both, ...] = ()
    raw: Both | None = None  # bytes, and never NULL
    longest: int = 0

    @property
    def size(self) -> int:
        return len(self.numbers) * _NUMBER_BYTES + self.longest


def as_read(rows: DataFrame, columns: Sequence[Column]) -> tuple[dict[str, str], list[str]]:
    """SQL for a target's values in the types that a read gives, and for where that loses one."""
    types = {name.lower(): type_ for name, type_ in rows.dtypes}
    values, doubts = {}, []
    for column in columns:
        name, digit = column.name, digit_name(column.name)
        value, type_ = quote(name), types[name.lower()]
        if (type_, column.type) == ("timestamp", "timestamp_ntz"):  # by type_overrides
            value, type_ = in_utc(value, source=type_, target=column.type), column.type
        cast = convert(value, source=type_, target=column.type)
        values[name] = f"({cast.value})"
        doubts += [] if cast.exact == "true" else [f"NOT {cast.exact}"]
        if column.keeps_digit:
            values[digit] = f"CAST({quote(digit) if digit.lower() in types else 'NULL'} AS int)"
    return values, doubts


def row_hash(
    columns: Sequence[Column],
    values: Mapping[str, str] | None = None,
    *,
    salt: str,
    size: int = HASH_BYTES,
) -> Both:
    """A bigint from `size` bytes of SHA-256. For Spark's side, `values` come from `as_read`."""
    assert salt.isascii() and len(salt) < 100
    values = values or {column.name: quote(column.name) for column in columns}
    groups = _grouped([_spelt(column, values) for column in columns])
    while len(groups) > 1:
        digests = (_digest(group, salt) for group in groups)
        groups = _grouped(
            [_Spelt((), Both(d.server, f"unhex({d.spark})"), _DIGEST_BYTES) for d in digests]
        )
    digest = _digest(groups[0], salt)
    return Both(
        f"CONVERT(bigint, SUBSTRING({digest.server}, 1, {size}))",
        f"CAST(conv(substring({digest.spark}, 1, {2 * size}), 16, 10) AS bigint)",
    )


def _grouped(values: Sequence[_Spelt]) -> list[list[_Spelt]]:
    groups: list[list[_Spelt]] = [[]]
    for value in values:
        size = sum(each.size for each in (*groups[-1], value))
        if size > _JOINED_BYTES or len(groups[-1]) == _JOINED_VALUES:
            groups.append([])
        groups[-1].append(value)
    return groups


def _digest(values: Sequence[_Spelt], salt: str) -> Both:
    """SHA-256: as bytes on the server, and in hex in Spark."""
    numbers = [number for value in values for number in value.numbers]
    raws = [value.raw for value in values if value.raw]
    listed = "".join(f", {number.server}, ','" for number in numbers) or ", ''"
    server = f"CONVERT(varbinary(8000), CONCAT({text(f'{salt},', unicode=False)}{listed}))"
    texts = (f"coalesce(try_cast({number.spark} AS string), '')" for number in numbers)
    spark = f"CAST(concat_ws(',', {', '.join((literal(salt), *texts))}, '') AS binary)"
    return Both(
        f"HASHBYTES('SHA2_256', {' + '.join((server, *(raw.server for raw in raws)))})",
        f"sha2(concat({', '.join((spark, *(raw.spark for raw in raws)))}), 256)",
    )


def _spelt(column: Column, values: Mapping[str, str]) -> _Spelt:
    assert column.declared
    declared, name, value = column.declared, bracket(column.name), values[column.name]
    if column.type == "string":
        return _text(name, value, declared)
    if column.type == "binary":
        capacity = 8 if declared.name == "rowversion" else declared.capacity
        return _bytes(Both(name, value), _room(capacity, 1))
    if column.type in FLOATS:
        return _Spelt((_float(name, value),))
    if declared.name in TEMPORAL:
        moment = _microseconds(name, value, declared)
        if not column.keeps_digit:
            return _Spelt((moment,))
        digit = f"NULLIF(DATEPART(nanosecond, {name}) / 100 % 10, 0)"
        return _Spelt((moment, Both(digit, values.get(digit_name(column.name), "NULL"))))
    # As text, money would lose two of its four decimals.
    server = f"CONVERT(decimal(19,4), {name})" if declared.name in MONEY else name
    return _Spelt((Both(server, f"CAST({value} AS int)" if column.type == "boolean" else value),))


def _room(capacity: float, unit: int) -> int | None:
    """In bytes. With one unit to spare, a value that has outgrown its column is not cut to fit."""
    return int(capacity + 1) * unit if 0 < capacity * unit < _LONGEST_VALUE else None


def _text(name: str, value: str, declared: SqlType) -> _Spelt:
    is_short = declared.name in TEMPORAL or declared.name == "uniqueidentifier"
    room = _room(40 if is_short else declared.capacity, 2)
    sent = name if declared.is_text else encode(name, declared)
    server = f"CONVERT(nvarchar({room // 2 if room else 'max'}), {sent})"
    return _bytes(Both(server, f"encode({value}, 'UTF-16LE')"), room)


def _bytes(value: Both, room: int | None) -> _Spelt:
    server = f"CONVERT(varbinary({room or 'max'}), {value.server})"
    if room:
        length = Both(f"DATALENGTH({server})", f"octet_length({value.spark})")
        raw = Both(f"ISNULL({server}, 0x)", f"coalesce({value.spark}, X'')")
        return _Spelt((length,), raw, room)
    null = "00" * _DIGEST_BYTES
    digest = Both(
        f"ISNULL(HASHBYTES('SHA2_256', {server}), 0x{null})",
        f"coalesce(unhex(sha2({value.spark}, 256)), X'{null}')",
    )
    return _Spelt((), digest, _DIGEST_BYTES)


def _float(name: str, value: str) -> Both:
    """Its 64 bits as a number, since the two sides print other digits. Both zeros are one."""
    size = f"abs(CAST({value} AS double))"
    # Just below a power of two, the logarithm may round up; and it may fall just short of one.
    guess = f"floor(log2({size}) + 0.5D)"
    exponent = f"greatest({guess} - IF({size} < pow(2D, {guess}), 1, 0), -1022)"
    fraction = f"CAST({size} / pow(2D, {exponent}) * {2**52}D AS bigint)"
    bits = f"shiftleft({exponent} + 1022, 52) + {fraction}"
    return Both(
        f"CASE WHEN {name} = 0 THEN 0 "
        f"ELSE CONVERT(bigint, CONVERT(binary(8), CONVERT(float, {name}))) END",
        # SQL Server has no infinity and no NaN, and so no number with the bits of -1.
        f"CASE WHEN {value} = 0 THEN 0L WHEN {size} >= double('infinity') THEN -1L "
        f"ELSE ({bits}) | IF({value} < 0, shiftleft(1L, 63), 0L) END",
    )


def _microseconds(name: str, value: str, declared: SqlType) -> Both:
    """Since 1970, by the wall clock. Spark's functions of instants would use the session's zone."""
    # A datetime counts in thirds of a hundredth, which the lake has as milliseconds.
    moment = f"CONVERT(datetime2({3 if declared.name == 'datetime' else 7}), {name})"
    since = f"{value} - TIMESTAMP_NTZ '1970-01-01 00:00:00'"
    spark = f"({since}) div INTERVAL '0.000001' SECOND"
    if declared.name == "date":
        spark = f"unix_date({value}) * 86400000000L"
    return Both(f"DATEDIFF_BIG(microsecond, '19700101', {moment})", spark)
