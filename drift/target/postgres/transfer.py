"""Rows between Spark's executors and PostgreSQL. None passes through the driver."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from uuid import uuid4

from psycopg.sql import SQL, Composable, Identifier, Literal
from pyspark.sql import DataFrame, SparkSession

from drift.codes import Code
from drift.config import Output
from drift.errors import DriftError, TableError
from drift.rows.casts import convert
from drift.schema.columns import SHOWN_AS
from drift.spark.failures import full_text, refusal
from drift.spark.jars import POSTGRES_JDBC
from drift.spark.sql import quote
from drift.target.locate import scratch_prefix
from drift.target.partitions import not_utf8
from drift.target.postgres.names import TableName
from drift.target.postgres.server import Connection, connect, jdbc_options
from drift.target.postgres.types import StoredColumn, postgres_type

# Spark may run a task again after it has committed. Each task's first row has the task's number
# in this column, whose unique index then refuses the second attempt.
TASK_COLUMN = "_drift_task"
_CONNECTIONS, _BATCH_ROWS = 8, 8192
_DATE_TYPES = ("date", "timestamp_ntz", "timestamp")


def numbered_column(number: int) -> str:
    """Columns travel under numbers, which keeps users' names out of the SQL that Spark writes."""
    return f"_drift_c{number}"


def read(
    spark: SparkSession, output: Output, table_name: TableName, columns: Sequence[StoredColumn]
) -> DataFrame:
    """Reads with one query, so that all rows come from one snapshot."""
    selected, values = [], []
    for number, column in enumerate(columns):
        value, alias = column.read("t"), numbered_column(number)
        arrived = f"CAST({alias} AS {column.type})"
        if column.type in _DATE_TYPES:
            value = _date_as_text(value, has_zone=column.type == "timestamp")
            out_of_range = refusal(
                f"The target has a {column.name} outside the years 1 to 9999. Correct it.",
                Code.VALUES_DO_NOT_FIT,
            )
            arrived = f"IF({alias} = '', {out_of_range}, {arrived})"
        selected.append(SQL("{} AS {}").format(value, Identifier(alias)))
        values.append(f"{arrived} AS {quote(column.name)}")
    query = SQL("(SELECT {} FROM {} t) AS q").format(SQL(", ").join(selected), table_name)
    reader = spark.read.format("jdbc").options(**jdbc_options(output))
    with _explained():
        rows = reader.options(dbtable=query.as_string(), fetchsize=_BATCH_ROWS).load()
        return rows.selectExpr(*values)


def _date_as_text(value: Composable, *, has_zone: bool) -> Composable:
    """As text, since the JDBC driver would build a date in the JVM's zone and calendar.

    The text is empty for a value outside the years 1 to 9999.
    """
    if has_zone:
        value = SQL("({} AT TIME ZONE 'UTC')").format(value)
    return SQL(
        "CASE WHEN NOT {value} BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999' THEN '' "
        "ELSE {value}::text || {zone} END"
    ).format(value=value, zone=Literal("Z" if has_zone else ""))


@contextmanager
def in_scratch(
    rows: DataFrame, output: Output, target: str, forms: Mapping[str, str]
) -> Iterator[TableName]:
    """A new table with the rows, which the block drops or renames. `forms` overrides types."""
    table_name = TableName.of(target).beside(scratch_prefix(target) + uuid4().hex[:12])
    types = (forms.get(name) or required_type(name, type_) for name, type_ in rows.dtypes)
    columns = SQL(", ").join(
        SQL("{} {}").format(Identifier(numbered_column(number)), SQL(type_))
        for number, type_ in enumerate(types)
    )
    with connect(output, target) as db:
        drop_scratch(db, target)
        db.execute(
            SQL(
                "CREATE TABLE {table} ({columns}, {task} integer); "
                "CREATE UNIQUE INDEX ON {table} ({task}) WHERE {task} IS NOT NULL"
            ).format(table=table_name, columns=columns, task=Identifier(TASK_COLUMN))
        )
        db.commit()
    try:
        _write(rows, output, table_name)
        yield table_name
    except Exception:
        with suppress(DriftError), connect(output, target) as db:
            drop_scratch(db, target)
            db.commit()
        raise


def drop_scratch(db: Connection, target: str) -> None:
    """Drops all of the target's scratch tables, including those that a killed run left."""
    table_name = TableName.of(target)
    query = SQL("SELECT tablename FROM pg_tables WHERE schemaname = {} AND tablename LIKE {}")
    pattern = Literal(scratch_prefix(target) + "%")
    for (name,) in db.execute(query.format(Literal(table_name.schema), pattern)).fetchall():
        db.execute(SQL("DROP TABLE {}").format(table_name.beside(name)))


def required_type(name: str, type_: str) -> str:
    if not (found := postgres_type(type_)):
        raise TableError(
            f"{name} is {type_}, which PostgreSQL has no type for. Nothing was written. Set "
            f"type_overrides: {{{name}: jsonb}}, or leave it out with exclude_columns.",
            Code.COLUMN_UNSUPPORTED,
        )
    return found


def _write(rows: DataFrame, output: Output, table_name: TableName) -> None:
    is_spark_3 = rows.sparkSession.version.startswith("3.")
    values = []
    for number, field in enumerate(rows.schema):
        shown, type_ = field.metadata.get(SHOWN_AS, field.name), field.dataType.simpleString()
        value = _exact(quote(field.name), shown, type_, is_spark_3=is_spark_3)
        values.append(f"{value} AS {numbered_column(number)}")
    is_first = f"monotonically_increasing_id() % {1 << 33} = 0"
    rows = rows.selectExpr(*values, f"IF({is_first}, spark_partition_id(), NULL) AS {TASK_COLUMN}")
    writer = rows.write.format("jdbc").options(**jdbc_options(output)).mode("append")
    with _explained():
        writer.options(
            dbtable=table_name.as_string(), batchsize=_BATCH_ROWS, numPartitions=_CONNECTIONS
        ).save()


def _exact(value: str, name: str, type_: str, *, is_spark_3: bool) -> str:
    """Spark SQL that fails on a value which would not arrive as it is."""

    def refusing(condition: str, what: str, otherwise: str) -> str:
        message = (
            f"{name} has {what}, which PostgreSQL cannot store. No row was written. Correct the "
            "value, leave the row out with where, or list the column in exclude_columns."
        )
        return f"IF({condition}, {refusal(message, Code.VALUES_DO_NOT_FIT)}, {otherwise})"

    if type_ == "string":
        is_broken = not_utf8(name).test(value) if is_spark_3 else f"NOT is_valid_utf8({value})"
        whole = refusing(is_broken, "text that is not UTF-8", value)
        return refusing(f"contains({value}, chr(0))", "text with the character NUL", whole)
    if type_ not in _DATE_TYPES:
        return value
    spelt = convert(value, source=type_, target="string").value
    return refusing(f"year({value}) NOT BETWEEN 1 AND 9999", "a year outside 1 to 9999", spelt)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        everything = full_text(error)
        if "ClassNotFoundException: org.postgresql" in everything:
            message = f"Spark lacks PostgreSQL's driver. Add the jar {POSTGRES_JDBC}."
            code = Code.TARGET_REFUSED
        elif "row is too big" in everything:
            message = (
                "A row has more columns with values than fit into PostgreSQL's page of 8 KB. No "
                "row was written. Leave some out with exclude_columns."
            )
            code = Code.VALUES_DO_NOT_FIT
        elif f"_{TASK_COLUMN}_idx" in everything:
            message = "Spark wrote a part of the rows twice, so none was kept. Run again."
            code = Code.PASSING_FAILURE
        else:
            raise
        raise TableError(message, code) from None
