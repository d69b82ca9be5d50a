"""Rows in types that survive a trip unchanged, and the way back."""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType

from drift.spark.sql import literal, quote

# By a type's name, the SQL to its plain form and back. `{0}` is the value and `{1}` its type.
Forms = Mapping[str, tuple[str, str]]
_BACK = "CAST({0} AS {1})"
_SAME = ("{0}", "{0}")

# What the table formats would widen or refuse.
FOR_STORAGE: Forms = {
    "byte": ("CAST({0} AS int)", _BACK),
    "short": ("CAST({0} AS int)", _BACK),
    "void": ("CAST({0} AS int)", "NULL"),
}
# Python has its own time zone and decimal precision, fewer years than Spark, and only valid text.
FOR_PYTHON: Forms = {
    **FOR_STORAGE,
    **dict.fromkeys(("boolean", "integer", "long", "float", "double", "binary", "variant"), _SAME),
    "string": ("CAST({0} AS binary)", _BACK),
    "decimal": ("CAST({0} AS string)", _BACK),
    "date": ("unix_date({0})", "date_from_unix_date({0})"),
    "timestamp": ("unix_micros({0})", "timestamp_micros({0})"),
    "timestamp_ntz": ("CAST({0} AS string)", _BACK),
}


def has_forms(type_: DataType, forms: Forms) -> bool:
    match type_:
        case StructType():
            return all(has_forms(each.dataType, forms) for each in type_)
        case ArrayType():
            return has_forms(type_.elementType, forms)
        case MapType():
            return has_forms(_entries(type_), forms)
        case _:
            return type_.typeName() in forms


def to_plain(rows: DataFrame, forms: Forms) -> DataFrame:
    """Columns and fields are named by their positions, which no format reserves."""
    types = {f"c{i}": each.dataType for i, each in enumerate(rows.schema)}
    values = (f"{_convert(name, type_, forms, 0)} AS {name}" for name, type_ in types.items())
    return rows.toDF(*types).selectExpr(*values)


def from_plain(plain: DataFrame, schema: StructType, forms: Forms) -> DataFrame:
    values = (_convert(f"c{i}", each.dataType, forms, 1) for i, each in enumerate(schema))
    rows = plain.selectExpr(*values).toDF(*schema.names)
    if not any("comment" in each.metadata for each in schema):
        return rows
    return rows.select(*(rows[i].alias(f.name, metadata=f.metadata) for i, f in enumerate(schema)))


def _convert(value: str, type_: DataType, forms: Forms, way: int, depth: int = 0) -> str:
    """`way` is 0 to the plain form, and 1 back."""
    match type_:
        case StructType():
            parts = []
            for i, field in enumerate(type_):
                old, new = (f"c{i}", field.name) if way else (field.name, f"c{i}")
                inner = _convert(f"{value}.{quote(old)}", field.dataType, forms, way, depth)
                parts.append(f"{literal(new)}, {inner}")
            return f"CASE WHEN {value} IS NOT NULL THEN named_struct({', '.join(parts)}) END"
        case ArrayType():
            item = _convert(f"e{depth}", type_.elementType, forms, way, depth + 1)
            return f"transform({value}, e{depth} -> {item})"
        case MapType() if way:
            return f"map_from_entries({_convert(value, _entries(type_), forms, way, depth)})"
        case MapType():
            return _convert(f"map_entries({value})", _entries(type_), forms, way, depth)
        case _:
            return forms.get(type_.typeName(), _SAME)[way].format(value, type_.simpleString())


def _entries(type_: MapType) -> ArrayType:
    fields = [StructField("key", type_.keyType), StructField("value", type_.valueType)]
    return ArrayType(StructType(fields))
