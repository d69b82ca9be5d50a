"""Rows between Spark's executors and PostgreSQL. None passes through the driver."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from uuid import uuid4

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
from drift.target.postgres.server import Connection, connect, jdbc_options
from drift.target.postgres.sql import Place, text
from drift.target.postgres.types import StoredColumn, postgres_type

# A task that has committed may be run again. Its first row has its number, which is unique.
TASK = "_drift_task"
_CONNECTIONS, _BATCH_ROWS = 8, 8192
_MOMENTS = ("date", "timestamp_ntz", "timestamp")


def sent(number: int) -> str:
    """Numbered names keep users' own out of the SQL that Spark writes."""
    return f"_drift_c{number}"


def read(
    spark: SparkSession, output: Output, place: Place, columns: Sequence[StoredColumn]
) -> DataFrame:
    """With one query, so that the rows are of one moment."""
    selected, values = [], []
    for number, column in enumerate(columns):
        value, alias = column.read("t"), sent(number)
        arrived = f"CAST({alias} AS {column.type})"
        if column.type in _MOMENTS:  # The driver would build them in the JVM's zone and calendar.
            zone = "Z" * (column.type == "timestamp")
            value = f"({value} AT TIME ZONE 'UTC')" if zone else value
            is_known = f"{value} BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999'"
            value = f"CASE WHEN NOT {is_known} THEN '' ELSE {value}::text || '{zone}' END"
            odd = refusal(
                f"The target has a {column.name} outside the years 1 to 9999. Correct it."
            )
            arrived = f"IF({alias} = '', {odd}, {arrived})"
        selected.append(f"{value} AS {alias}")
        values.append(f"{arrived} AS {quote(column.name)}")
    query = f"(SELECT {', '.join(selected)} FROM {place} t) AS q"
    reader = spark.read.format("jdbc").options(**jdbc_options(output))
    with _explained():
        return reader.options(dbtable=query, fetchsize=_BATCH_ROWS).load().selectExpr(*values)


@contextmanager
def in_scratch(
    rows: DataFrame, output: Output, target: str, forms: Mapping[str, str]
) -> Iterator[Place]:
    """A new table with the rows, for the block to use up. `forms` are types for some columns."""
    place = Place.of(target).beside(scratch_prefix(target) + uuid4().hex[:12])
    types = (forms.get(name) or required_type(name, type_) for name, type_ in rows.dtypes)
    columns = "".join(f"{sent(number)} {type_}, " for number, type_ in enumerate(types))
    with connect(output, target) as db:
        drop_scratch(db, target)
        db.execute(
            f"CREATE TABLE {place} ({columns}{TASK} integer); "
            f"CREATE UNIQUE INDEX ON {place} ({TASK}) WHERE {TASK} IS NOT NULL"
        )
        db.commit()
    try:
        _write(rows, output, place)
        yield place
    except Exception:
        with suppress(DriftError), connect(output, target) as db:
            drop_scratch(db, target)
            db.commit()
        raise


def drop_scratch(db: Connection, target: str) -> None:
    """Those of a killed run too."""
    place = Place.of(target)
    for (name,) in db.execute(
        f"SELECT tablename FROM pg_tables WHERE schemaname = {text(place.schema)} "
        f"AND tablename LIKE '{scratch_prefix(target)}%'"
    ).fetchall():
        db.execute(f"DROP TABLE {place.beside(name)}")


def required_type(name: str, type_: str) -> str:
    if not (found := postgres_type(type_)):
        raise TableError(
            f"{name} is {type_}, which PostgreSQL has no type for. Nothing was written. Set "
            f"type_overrides: {{{name}: jsonb}}, or leave it out with exclude_columns.",
            Code.COLUMN_UNSUPPORTED,
        )
    return found


def _write(rows: DataFrame, output: Output, place: Place) -> None:
    is_old = rows.sparkSession.version.startswith("3.")
    values = (
        f"{_exact(quote(f.name), shown, f.dataType.simpleString(), is_old=is_old)} AS {sent(n)}"
        for n, f in enumerate(rows.schema)
        for shown in [f.metadata.get(SHOWN_AS, f.name)]
    )
    is_first = f"monotonically_increasing_id() % {1 << 33} = 0"
    rows = rows.selectExpr(*values, f"IF({is_first}, spark_partition_id(), NULL) AS {TASK}")
    writer = rows.write.format("jdbc").options(**jdbc_options(output)).mode("append")
    with _explained():
        writer.options(dbtable=str(place), batchsize=_BATCH_ROWS, numPartitions=_CONNECTIONS).save()


def _exact(value: str, name: str, type_: str, *, is_old: bool) -> str:
    """Spark SQL that fails on a value which would not arrive as it is."""

    def refusing(condition: str, what: str, otherwise: str) -> str:
        message = (
            f"{name} has {what}, which PostgreSQL cannot store. No row was written. Correct the "
            "value, leave the row out with where, or list the column in exclude_columns."
        )
        return f"IF({condition}, {refusal(message)}, {otherwise})"

    if type_ == "string":
        is_broken = not_utf8(value).condition if is_old else f"NOT is_valid_utf8({value})"
        whole = refusing(is_broken, "text that is not UTF-8", value)
        return refusing(f"contains({value}, chr(0))", "text with the character NUL", whole)
    if type_ not in _MOMENTS:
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
        elif "row is too big" in everything:
            message = (
                "A row has more columns with values than fit into PostgreSQL's page of 8 KB. No "
                "row was written. Leave some out with exclude_columns."
            )
        elif f"_{TASK}_idx" in everything:
            message = "Spark wrote a part of the rows twice, so none was kept. Run again."
        else:
            raise
        raise TableError(message, Code.VALUES_DO_NOT_FIT) from None
