"""How a value of each of SQL Server's types travels to Spark."""

from pyspark.sql.types import StructField

from drift.codes import Code
from drift.errors import SchemaMoved
from drift.schema.declared import DECIMALS, WITH_FRACTION, SqlType
from drift.schema.lake_types import SPELT, TEMPORAL, lake_type
from drift.schema.types import decimal_parts
from drift.spark.failures import refusal

# Spark refuses even to describe these.
OPAQUE = frozenset({"sql_variant", "json", "vector"})
_VARIANT_FORMS = (
    ("'binary', 'varbinary'", "varbinary(8000)", 1),
    ("'float', 'real'", "float", 3),
    ("'money', 'smallmoney'", "money", 2),
    ("'date'", "date", 23),
    ("'time'", "time(7)", 121),
    ("'datetime', 'smalldatetime'", "datetime", 121),
    ("'datetime2'", "datetime2(7)", 121),
    ("'datetimeoffset'", "datetimeoffset(7)", 121),
)


def encode(value: str, declared: SqlType) -> str:
    """The T-SQL that sends a value in a form which reaches Spark unharmed."""
    if declared.name in TEMPORAL:
        return f"CONVERT(varchar(8000), {value}, 121)"
    if declared.name == "char":
        # Spark would pad it again, counting characters where SQL Server counted bytes.
        return f"CONVERT(varchar(8000), {value})"
    if declared.name == "sql_variant":
        base = f"CONVERT(nvarchar(128), SQL_VARIANT_PROPERTY({value}, 'BaseType'))"
        forms = " ".join(
            f"WHEN {base} IN ({bases}) "
            f"THEN CONVERT(nvarchar(max), CONVERT({via}, {value}), {style})"
            for bases, via, style in _VARIANT_FORMS
        )
        return f"{base} + N':' + CASE {forms} ELSE CONVERT(nvarchar(max), {value}) END"
    is_spelt = declared.name in OPAQUE or declared in SPELT.values()
    return f"CONVERT(nvarchar(max), {value})" if is_spelt else value


def as_column_text(value: str, declared: SqlType) -> str:
    """An nvarchar in a column's type and collation. A SQL collation has other rules for varchar."""
    value += f" COLLATE {declared.collation}" if declared.collation else ""
    size = 8000 if declared.capacity <= 8000 else "max"
    return value if declared.name.startswith("n") else f"CONVERT(varchar({size}), {value})"


def with_own_mask(value: str, declared: SqlType) -> str:
    """The server masks the text that `encode` makes of a time. This gives the time's own mask."""
    if declared.name not in TEMPORAL:
        return value
    digits = 3 if declared.scale is None else declared.scale
    day, time = "1900-01-01", "00:00:00" + f".{'0' * digits}" * bool(digits)
    forms = {"date": day, "time": time, "datetimeoffset": f"{day} {time} +00:00"}
    return f"IF({value} = 'xxxx', '{forms.get(declared.name, f'{day} {time}')}', {value})"


def decode(value: str, *, name: str, type_: str, is_key: bool) -> str:
    """The Spark SQL that gives an encoded value its lake type."""
    if type_ not in ("date", "timestamp_ntz"):
        return f"CAST({value} AS {type_})"
    moved = refusal(
        f"{name} no longer holds dates. Run with --reload to read its type again.",
        Code.CHANGES_LOST,
    )
    parsed = f"coalesce(try_cast({value} AS {type_}), IF({value} IS NULL, NULL, {moved}))"
    if not is_key:
        return parsed
    too_fine = refusal(
        f"The key column {name} uses a seventh digit of the second, which would be cut, so two "
        "rows could become one. Set seventh_digit: keep, and do not hash the column.",
        Code.VALUES_DO_NOT_FIT,
    )
    return f"IF(substring({value}, 27, 1) NOT IN ('', '0'), {too_fine}, {parsed})"


def spark_types(declared: SqlType) -> set[str]:
    """What Spark 3.5 or 4 makes of the type when it is selected as it is."""
    if declared.name in TEMPORAL - {"date"}:
        return {"timestamp", "string"} if declared.name == "datetimeoffset" else {"timestamp"}
    return {"smallint", "int"} if declared.name == "tinyint" else {lake_type(declared)}


def arrives_as(declared: SqlType) -> set[str]:
    """The same for the value that `encode` sends."""
    return {"string"} if encode("", declared) else spark_types(declared)


def observe(believed: SqlType, field: StructField) -> SqlType:
    """The type by a result's metadata; `believed`, which tells more, if both read the same."""
    seen = field.dataType.simpleString()
    name = field.metadata.get("jdbcClientType")
    if name is None:  # Before Spark 4, the metadata does not name the server's type.
        if seen in spark_types(believed):
            return believed
        raise SchemaMoved(
            "A column changed its type while it was read. The next run tries again.",
            Code.PASSING_FAILURE,
        )
    name = "rowversion" if name == "timestamp" else name.lower().removesuffix(" identity")
    precision, scale = (name in DECIMALS and decimal_parts(seen)) or (None, None)
    if name in WITH_FRACTION:
        scale = field.metadata.get("scale")
    found = SqlType(name, precision=precision, scale=scale)
    if (lake_type(found), encode("", found)) == (lake_type(believed), encode("", believed)):
        return believed
    return found
