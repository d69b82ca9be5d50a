"""What Delta and Iceberg tables do alike through Spark."""

import json
import shutil
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, Generic, TypeVar

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, DataFrameWriterV2, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from drift.codes import Code
from drift.config.locations import glob_escaped, is_path
from drift.errors import TableError
from drift.rows.keys import Key
from drift.rows.reshape import with_comments
from drift.schema.changes import Change, trace
from drift.schema.columns import OP, Field, named
from drift.schema.positions import Gap, Revision
from drift.spark.file_systems import shared_folder
from drift.spark.namespaces import check_namespace, create_namespace
from drift.spark.sql import as_view, literal, quote
from drift.target import statements
from drift.target.comments import comments_to_write
from drift.target.protocol import CLUSTER_PROPERTY, COMMENTS_PROPERTY, Description, Writer

_VERSION_GONE = (
    *("NotFoundException", "NoSuchKeyException", "FILE_NOT_EXIST", "DELTA_FILE_NOT_FOUND"),
    *("Cannot time travel Delta table", "DELTA_VERSION_NOT_FOUND"),
    *("DELTA_TRUNCATED_TRANSACTION_LOG", "DELTA_UNSUPPORTED_TIME_TRAVEL_BEYOND"),
    *("Cannot find matching snapshot", "Cannot find snapshot"),
)
_SIGNS = {"delta": "_delta_log/*.json", "iceberg": "metadata/*.metadata.json"}
_MERGE_COUNTS = {
    "insert": "num_inserted_rows",
    "update": "num_updated_rows",
    "delete": "num_deleted_rows",
}
_Described = TypeVar("_Described", bound=Description)


class SparkTable(Writer, Generic[_Described]):
    _format: ClassVar[str]  # as output.format has it

    def __init__(self, spark: SparkSession, name: str, schema_location: str | None) -> None:
        self._spark, self.name, self._folder = spark, name, shared_folder(spark, name)
        self._schema_location = schema_location
        self._seen: _Described | None = None  # until the next write
        self._merges = self._appends = 0  # that are known to have committed, since `after_writes`

    @property
    @abstractmethod
    def _table(self) -> str:
        """The table's name in SQL."""

    @abstractmethod
    def _describe(self) -> _Described | None: ...

    @abstractmethod
    def _gap(self, since: Revision, now: Revision, own_merges: int) -> Gap | None:
        """What others did between two revisions of the same table."""

    @abstractmethod
    def _append(self, rows: DataFrame, tag: str) -> None: ...

    @abstractmethod
    def _create(
        self,
        rows: DataFrame,
        properties: Mapping[str, str],
        partition_by: Sequence[str],
        tag: str,
        is_long: bool,
    ) -> None: ...

    @abstractmethod
    def _cluster(self, now: _Described, columns: Sequence[str]) -> None:
        """Keep rows together by these columns, or with none, no longer by any."""

    @abstractmethod
    def _drop(self) -> None:
        """With its files, as far as SQL can remove them."""

    @abstractmethod
    def _defaults(self, rows: DataFrame, partition_by: Sequence[str], tag: str) -> dict[str, str]:
        """A new table's own properties. Raises if the format cannot have such a table."""

    def describe(self) -> _Described | None:
        self._seen = self._describe()
        if not self._seen and self._folder:  # At a URI the look costs more, and waits for `create`.
            self._require_no_other_format()
        return self._seen

    def _require_no_other_format(self) -> None:
        """Two tables in one folder would each clean up the other's files."""
        for format_, files in _SIGNS.items():
            if format_ != self._format and self._has_files(files):
                raise self._refusal(
                    f"it holds a table in the format {format_}, and output.format is "
                    f"{self._format}",
                    "Put output.format back, or set another output.path.",
                )

    def _has_files(self, pattern: str) -> bool:
        if self._folder:
            return any(self._folder.glob(pattern))
        files = self._spark.read.format("binaryFile")
        try:
            # Spark Connect looks for the files only once it is asked for the schema.
            _ = files.load(f"{glob_escaped(self.name)}/{pattern}").schema
        except AnalysisException:
            return False
        return True

    def _existing(self) -> _Described:
        if (now := self.describe()) is None:
            raise TableError(
                f"There is no table {self.name}. Run the sync to create it.", Code.SYNC_FIRST
            )
        return now

    def revision(self) -> Revision | None:
        now = self.describe()
        return now.revision if now else None

    def _location(self) -> str | None:
        """None until a catalog has chosen it."""
        if is_path(self.name):
            return self.name
        return self._detail_named("Location")

    def _detail_named(self, label: str) -> str | None:
        if not (now := self._seen or self.describe()):
            return None
        rows = self._spark.sql(f"DESCRIBE TABLE EXTENDED {self._table}").collect()
        details = reversed(rows[len(now.fields) :])
        return next((text for name, text, *_ in details if name == label), None)

    def has_moved(self, revision: Revision, writer_id: str | None = None) -> bool:
        try:
            return not self._is_at(revision, writer_id)
        except Exception:
            return True  # A closer look then fails this table, and not the run.

    def _is_at(self, revision: Revision, writer_id: str | None) -> bool:
        return self.revision() == revision

    def interference(self, since: Revision) -> Gap | None:
        if self._folder and self.revision() == since:
            return None
        now = self.describe()
        return self._between(since, now.revision if now else None, own_merges=0)

    def after_writes(self, since: Revision | None) -> tuple[Revision | None, Gap | None]:
        merges, commits = self._merges, self._merges + self._appends
        self._merges = self._appends = 0
        if since and (now := self._if_only_ours(since, commits)):
            return now, None
        now = self.revision()
        return now, self._between(since, now, own_merges=merges) if since else None

    def _if_only_ours(self, since: Revision, commits: int) -> Revision | None:
        """The revision now, if it is cheap to tell that just so many commits have followed."""
        return None

    def _between(self, since: Revision, now: Revision | None, *, own_merges: int) -> Gap | None:
        if now is None:
            return Gap("the target was dropped")
        if now.table_id != since.table_id:
            return Gap("the target was replaced by another table")
        return None if now == since else self._gap(since, now, own_merges)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._seen = None

    def set_properties(self, properties: Mapping[str, str]) -> None:
        if not properties:
            return
        with self._writing():
            if properties.keys() & {CLUSTER_PROPERTY, COMMENTS_PROPERTY}:
                self._arrange(self._existing(), properties)
            self._spark.sql(statements.set_properties(self._table, properties))

    def _arrange(self, now: _Described, wanted: Mapping[str, str]) -> None:
        before = now.properties.get(CLUSTER_PROPERTY, "[]")
        if (columns := wanted.get(CLUSTER_PROPERTY, before)) != before:
            self._cluster(now, json.loads(columns))
        if COMMENTS_PROPERTY not in wanted:
            return
        present = {"": self._detail_named("Comment") or ""} | {f.name: "" for f in now.fields}
        present |= comments_of(self.read())
        for name, text in comments_to_write(present, now.properties, wanted).items():
            self._spark.sql(
                f"ALTER TABLE {self._table} ALTER COLUMN {quote(name)} COMMENT {literal(text)}"
                if name
                else statements.set_properties(self._table, {"comment": text})
            )

    def _unset_property(self, key: str) -> None:
        self._spark.sql(f"ALTER TABLE {self._table} UNSET TBLPROPERTIES ({literal(key)})")

    def append(self, rows: DataFrame, *, tag: str) -> None:
        schema = self._schema_with(rows.columns)
        given = {name.lower() for name in rows.columns}
        lacking = {
            f.name: F.lit(None).cast(f.dataType) for f in schema if f.name.lower() not in given
        }
        rows = rows.withColumns(lacking) if lacking else rows
        values = [f"{name} AS {name}" for name in map(quote, schema.names)]
        with self._writing():
            self._append(rows.selectExpr(*values), tag)
        self._appends += 1

    def merge(
        self,
        differences: DataFrame,
        *,
        key: Key,
        on: Callable[[str, str], str],
        columns: Sequence[str],
        operations: Collection[str],
    ) -> dict[str, int] | None:
        if not operations:
            return None
        if set(operations) == {"insert"}:
            inserts = differences.where(f"{OP} = 'insert'")
            self.append(inserts.select(*map(quote, columns)), tag="insert")
            return None
        stored = self._schema_with(columns).names
        with self._writing(), as_view(differences) as view:
            statement = statements.merge(self._table, view, on, stored, columns, operations)
            told = next((row.asDict() for row in self._spark.sql(statement).collect()), {})
        counts = {op: told[name] for op, name in _MERGE_COUNTS.items() if name in told}
        # Delta may commit nothing if no row changes. Iceberg tells nothing, and always commits.
        self._merges += any(counts.values()) or not counts
        if "upsert" not in operations or not (counts := counts or self._last_merge()):
            return None
        return {op: number for op, number in counts.items() if number}

    def _last_merge(self) -> dict[str, int]:
        """Its counts by operation, where the statement's result has none."""
        return {}

    def discard(self) -> None:
        with self._writing():
            if self._folder:
                shutil.rmtree(self._folder)
            else:
                self._drop()

    def _schema_with(self, columns: Sequence[str]) -> StructType:
        schema = self.read().schema
        if unknown := [name for name in columns if named(schema.fields, name) is None]:
            raise self._refusal(f"it has no column {', '.join(unknown)}", "Run the sync again.")
        return schema

    def check_restorable(self, version: str) -> None:
        self._existing()
        try:
            # This opens every file and decodes no column. A count would come from the metadata.
            numbered = self.read(version).selectExpr("monotonically_increasing_id() AS row")
            numbered.selectExpr("max(row)").collect()
        except Exception as error:
            if not any(sign in str(error) for sign in _VERSION_GONE):
                raise
            raise self._refusal(
                f"version {version} has expired, or its files are gone", "Reload the table instead."
            ) from error

    def check_creatable(self) -> None:
        check_namespace(self._spark, self.name, self._schema_location)

    def create(
        self,
        rows: DataFrame,
        properties: Mapping[str, str],
        partition_by: Sequence[str],
        tag: str,
        *,
        is_long: bool = False,
    ) -> None:
        if self.describe():
            raise self._refusal("the table exists already", "Run the sync again.")
        if is_path(self.name) and not self._folder:
            self._require_no_other_format()
        properties = {**self._defaults(rows, partition_by, tag), **properties}
        create_namespace(self._spark, self.name, self._schema_location)
        with self._writing():
            self._create(as_stored(rows, comments_of(rows)), properties, partition_by, tag, is_long)

    def _creator(
        self, rows: DataFrame, properties: Mapping[str, str], partition_by: Sequence[str]
    ) -> DataFrameWriterV2:
        writer = rows.writeTo(self._table).using(self._format)
        for key, value in properties.items():
            writer = writer.tableProperty(key, value)
        if partition_by:
            writer = writer.partitionedBy(*map(partition_column, partition_by))
        return writer

    def _inherited_comments(self, becomes: Mapping[str, Field]) -> dict[str, str]:
        comments = comments_of(self.read())
        return {field.name: comments[name] for name, field in becomes.items() if name in comments}

    def _require_support(self, changes: Sequence[Change]) -> None:
        refused = [f"{c.kind} {c.column}" for c in changes if not self.supports(c)]
        if refused:
            raise self._refusal(
                f"it cannot {', '.join(refused)} in place", "The table needs a rewrite."
            )

    def _refusal(self, reason: str, remedy: str) -> TableError:
        return TableError(
            f"Nothing was written to {self.name}: {reason}. {remedy}", Code.TARGET_REFUSED
        )

    def _written_meanwhile(self) -> TableError:
        return self._refusal(
            "someone else wrote to it while its rewrite was prepared",
            "Stop the other writer and run again.",
        )

    def _overwritten(self) -> TableError:
        return TableError(
            f"{self.name} was rewritten, but someone else committed to it meanwhile, and their "
            "change may be lost. Stop the other writer and run again.",
            Code.OTHER_WRITER,
        )


def fields_of(rows: DataFrame) -> tuple[Field, ...]:
    return tuple(Field(field.name, field.dataType.simpleString()) for field in rows.schema)


def comments_of(rows: DataFrame) -> dict[str, str]:
    return {f.name: f.metadata["comment"] for f in rows.schema if f.metadata.get("comment")}


def successors(
    fields: Sequence[Field], changes: Sequence[Change], rows: DataFrame
) -> dict[str, Field]:
    """What each stored column that survives a rewrite becomes in `rows`."""
    after = fields_of(rows)
    return {
        origin.name: found
        for field, origin in trace(fields, changes).items()
        if origin and (found := named(after, field.name))
    }


def partition_column(name: str) -> Column:
    """The writer parses a partition column's name twice, and quotes it again only for a dot."""
    return F.col(quote(quote(name)[1:-1] if "." in name else quote(name)))


def as_stored(rows: DataFrame, comments: Mapping[str, str]) -> DataFrame:
    """The rows with nullable columns, and comments as their only metadata.

    A JDBC frame's metadata would become length limits, and a Delta frame's would carry the
    physical names of other columns. An expression inherits none of it.
    """
    rows = rows.selectExpr(
        *(f"CASE WHEN true THEN {n} END AS {n}" for n in map(quote, rows.columns))
    )
    return with_comments(rows, comments)
