"""A table's rows on their way from the server: the SELECT, and the way back to the lake's types."""

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.errors import SchemaMoved
from drift.rows.hashes import with_hashes
from drift.schema.columns import OP, POSITION, Column, Shape, digit_name
from drift.schema.lake_types import lake_type
from drift.source.sqlserver import surrogates
from drift.source.sqlserver.digits import digit_of
from drift.source.sqlserver.readers.base import Query, Reader
from drift.source.sqlserver.types import arrives_as, decode, encode, with_own_mask
from drift.spark.sql import quote


def aliases(shape: Shape) -> dict[str, Column]:
    """Numbers keep users' names out of the SQL that Spark writes."""
    return {f"c{i}": column for i, column in enumerate(shape.columns)}


def select(shape: Shape, query: Query, *, as_bytes: bool) -> str:
    """`as_bytes` sends text in the form that shows a lone surrogate."""
    in_bytes = _in_bytes(shape, query) if as_bytes else {}
    selected = [
        f"{surrogates.as_bytes(value) if column.name in in_bytes else value} AS {alias}"
        for alias, column in aliases(shape).items()
        if column.declared and column.name in query.values
        for value in [encode(query.values[column.name], column.declared)]
    ]
    selected += [f"{value} AS {alias}" for alias, value in query.own.items()]
    return f"SELECT {', '.join(selected)} {query.rest}"


def _in_bytes(shape: Shape, query: Query) -> dict[str, str]:
    """The aliases of the text columns that the query has, by their names."""
    by_name = {column.name: alias for alias, column in aliases(shape).items()}
    return {name: by_name[name] for name in surrogates.text_columns(shape) if name in query.values}


def decoded(
    reader: Reader, rows: DataFrame, shape: Shape, query: Query, *, as_bytes: bool = False
) -> DataFrame:
    """The rows as they were sent, with the lake's types and the columns' own names.

    Each column that keeps its seventh digit has that beside it, which `shape` does not list.
    """
    arrived, in_bytes = dict(rows.dtypes), _in_bytes(shape, query) if as_bytes else {}
    values = []
    for alias, column in aliases(shape).items():
        value = alias if alias in arrived else "CAST(NULL AS string)"
        is_key = column.name in shape.key
        if column.name in in_bytes:
            value = surrogates.from_bytes(alias, is_key=is_key)
        elif (
            alias in arrived
            and column.declared
            and arrived[alias] not in arrives_as(column.declared)
        ):
            raise SchemaMoved(
                f"{column.name} arrives as {arrived[alias]}, not as its table declares it. "
                "Under CDC, capture has yet to reach the type change. The next run tries "
                "again.",
                Code.PASSING_FAILURE,
            )
        if column.declared and reader.settings.allow_masked and reader.selection.masked:
            value = with_own_mask(value, column.declared)
        type_ = lake_type(column.declared) if column.hashed and column.declared else column.type
        decoded = decode(
            value, name=column.name, type_=type_, is_key=is_key and not column.keeps_digit
        )
        values.append(f"{decoded} AS {quote(column.name)}")
        if column.keeps_digit:
            values.append(f"{digit_of(value)} AS {quote(digit_name(column.name))}")
    values += [surrogates.first_broken(in_bytes)] if as_bytes else []
    rows = rows.selectExpr(*values, *(name for name in (OP, POSITION) if name in query.own))
    if not any(column.hashed for column in shape.columns):
        return rows
    marks = {} if as_bytes else surrogates.marks(shape)
    return with_hashes(rows, shape.columns, reader.settings.hash_key, marks)
